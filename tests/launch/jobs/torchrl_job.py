"""A TorchRL collector on Hoppers, which knows nothing of the recorder."""

import hashlib
import sys

import torch
from tensordict.nn import TensorDictModule
from torchrl import collectors
from torchrl.envs import DoubleToFloat, GymEnv, ParallelEnv, SerialEnv, StepCounter


def hopper():
    return GymEnv("Hopper-v5")


def make_env():
    if sys.argv[1] == "own":
        from torchrl.envs import HopperEnv

        return HopperEnv(backend="mujoco", num_envs=2, parallel=False)
    env = (ParallelEnv if sys.argv[1] == "parallel" else SerialEnv)(2, hopper)
    return env.append_transform(DoubleToFloat()).append_transform(StepCounter())


def collector_class(*names):
    """TorchRL 0.11 renamed them."""
    return next(getattr(collectors, name) for name in names if hasattr(collectors, name))


def train(mode):
    torch.manual_seed(0)
    policy = TensorDictModule(torch.nn.Linear(11, 3), ["observation"], ["action"])
    options = {"frames_per_batch": 80, "total_frames": 240}
    if mode == "workers":
        kind = collector_class("MultiSyncCollector", "MultiSyncDataCollector")
        collector = kind([make_env] * 2, policy, **options)
    else:
        collector = collector_class("Collector", "SyncDataCollector")(make_env, policy, **options)
    collector.set_seed(0)
    collector.reset()
    for batch in collector:
        policy.zero_grad()
        (policy.module(batch["observation"]) * batch["next", "reward"]).mean().backward()
        for weights in policy.parameters():
            weights.data += 1e-2 * (weights.grad + torch.rand(()))
        collector.update_policy_weights_()
    checkpoint = collector.state_dict()
    collector.load_state_dict(checkpoint)
    collector.shutdown()
    learned = torch.nn.utils.parameters_to_vector(policy.parameters()).detach().numpy()
    print("weights", hashlib.sha1(learned).hexdigest(), sorted(map(str, batch.keys(True, True))))
    print("weights saved with", list(checkpoint.get("env_state_dict", checkpoint)))


if __name__ == "__main__":
    train(sys.argv[1])
