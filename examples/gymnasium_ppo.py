"""A short PPO loop in the style of CleanRL, with no TorchRL. One line records it."""

import sys

import gymnasium
import torch
from torch import nn
from torch.distributions import Categorical

from torchrec_video import Label, Outcome, Recorder, capped_cubic

TOTAL_STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
ENVS, HORIZON = 4, 128

recorder = Recorder(
    "videos/ppo",
    envs=1,
    episode_trigger=capped_cubic,
    step=lambda: global_step,  # the same axis as the learning curves
    overlays=[Label("episode", "return"), Outcome()],
    max_size=300,
)
envs = recorder.wrap(gymnasium.make_vec("CartPole-v1", ENVS, "sync", render_mode="rgb_array"))

torch.manual_seed(0)
actor, critic = (nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, n)) for n in (2, 1))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=3e-3)
global_step, observation = 0, torch.tensor(envs.reset(seed=0)[0])

while global_step < TOTAL_STEPS:
    steps = []
    for _ in range(HORIZON):
        action = Categorical(logits=actor(observation)).sample()
        following, reward, terminated, truncated, _ = envs.step(action.numpy())
        steps.append(
            (observation, action, torch.tensor(reward), torch.tensor(terminated | truncated))
        )
        global_step, observation = global_step + ENVS, torch.tensor(following)
    observations, actions, rewards, dones = map(torch.stack, zip(*steps, strict=True))

    with torch.no_grad():
        values = critic(torch.cat([observations, observation[None]])).squeeze(-1)
        old = Categorical(logits=actor(observations)).log_prob(actions)
    advantages = torch.zeros(HORIZON + 1, ENVS)
    for t in reversed(range(HORIZON)):
        future = 0.98 * ~dones[t] * (values[t + 1] + 0.9 * advantages[t + 1])
        advantages[t] = rewards[t] + future - values[t]
    returns, advantages = (advantages + values)[:-1], advantages[:-1]
    advantages = (advantages - advantages.mean()) / advantages.std()

    for _ in range(10):
        ratio = (Categorical(logits=actor(observations)).log_prob(actions) - old).exp()
        gain = torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        optimizer.zero_grad()
        ((critic(observations).squeeze(-1) - returns).square().mean() - gain).backward()
        optimizer.step()

envs.close()
for clip in recorder.dump():
    print(f"step {clip.step:6}  return {clip.episode_return:4.0f}  {clip.path}")
