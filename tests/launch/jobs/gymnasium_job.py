"""A policy gradient on Hoppers, which knows nothing of the recorder. Ranks share its weights."""

import hashlib
import os
import random
import sys

import gymnasium
import numpy as np
import torch


def train(mode):
    rank = int(os.environ.get("RANK", 0))
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    policy = torch.nn.Linear(11, 3)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        policy = torch.nn.parallel.DistributedDataParallel(policy)
    envs = gymnasium.make_vec("Hopper-v5", 2, mode)
    kind = type(envs)
    envs = gymnasium.wrappers.vector.NormalizeReward(envs)
    observation, _ = envs.reset(seed=rank)
    for _ in range(60):
        mean = policy(torch.tensor(observation, dtype=torch.float32))
        action = (mean + torch.randn(2, 3) + np.random.rand() - random.random()).detach()
        observation, reward, *_ = envs.step(action.numpy())
        policy.zero_grad()
        ((action - mean).square().sum(1) @ torch.tensor(reward).float().clamp(-1, 1)).backward()
        for weights in policy.parameters():
            weights.data -= 1e-3 * weights.grad
    assert type(envs.unwrapped) is kind
    envs.close()
    learned = torch.nn.utils.parameters_to_vector(policy.parameters()).detach().numpy()
    print(f"weights {rank} {hashlib.sha1(learned).hexdigest()}\n", end="")


if __name__ == "__main__":
    train(sys.argv[1])
    if torch.distributed.is_initialized():  # Gloo's threads can abort an exit that leaves them
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
