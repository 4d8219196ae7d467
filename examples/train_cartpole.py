"""Train CartPole with PPO for about a minute, and film its values and action probabilities."""

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.envs import GymEnv
from torchrl.modules import MLP, OneHotCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from torchrec_video import Bars, Label, Outcome, Plot, Recorder, capped_cubic

torch.manual_seed(0)
recorder = Recorder(
    "videos/cartpole",
    render=True,
    episode_trigger=capped_cubic,  # episodes 0, 1, 8, 27, 64 and so on
    overlays=[
        Label("episode", "return", "action"),
        Outcome(),
        Plot("value"),
        Bars("probs", labels=["left", "right"]),
    ],
)
env = GymEnv("CartPole-v1", render_mode="rgb_array", max_episode_steps=200)
env = env.append_transform(recorder)
env.set_seed(0)

network = torch.nn.Sequential(MLP(4, 2, num_cells=[64, 64]), torch.nn.Softmax(-1))
probs = TensorDictModule(network, ["observation"], ["probs"])
actor = ProbabilisticActor(
    probs, ["probs"], distribution_class=OneHotCategorical, return_log_prob=True
)
critic = ValueOperator(MLP(4, 1, num_cells=[64, 64]), ["observation"])
advantage = GAE(gamma=0.98, lmbda=0.9, value_network=critic, average_gae=True)
loss = ClipPPOLoss(actor, critic, entropy_bonus=False)
optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)

# The recorder sees what the policy writes, so the critic runs in it. GAE owns "state_value".
policy = TensorDictSequential(actor, TensorDictModule(critic.module, ["observation"], ["value"]))
collector = Collector(
    env, policy, frames_per_batch=500, total_frames=30_000, auto_register_policy_transforms=False
)
for batch in collector:
    with torch.no_grad():
        advantage(batch)
    for _ in range(10):
        terms = loss(batch)
        optimizer.zero_grad()
        (terms["loss_objective"] + terms["loss_critic"]).backward()
        optimizer.step()
collector.shutdown()

for clip in recorder.dump():
    print(f"episode {clip.episode:4}  return {clip.episode_return:4.0f}  {clip.path}")
