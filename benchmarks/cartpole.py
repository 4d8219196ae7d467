"""A script that trains on CartPole and knows nothing of the recorder. It prints its seconds."""

import sys
import time

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor


def ppo(steps: int) -> None:
    """Stable-Baselines3's defaults, with its evaluations."""
    evaluations = EvalCallback(Monitor(gymnasium.make("CartPole-v1")), verbose=0)
    PPO("MlpPolicy", "CartPole-v1", seed=0).learn(steps, evaluations)


def reinforce(steps: int) -> None:
    """One env and a small network, with one update for each episode: about the cheapest step."""
    env, _ = gymnasium.make("CartPole-v1"), torch.manual_seed(0)
    policy = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2))
    optimizer = torch.optim.Adam(policy.parameters(), 3e-3)
    observation, scores = env.reset(seed=0)[0], []
    for _ in range(steps):
        choice = torch.distributions.Categorical(logits=policy(torch.from_numpy(observation)))
        scores.append(choice.log_prob(action := choice.sample()))
        observation, _, terminated, truncated, _ = env.step(action.item())
        if terminated or truncated:
            to_go = (1 - 0.99 ** torch.arange(len(scores), 0, -1)) / 0.01
            optimizer.zero_grad()
            (-torch.stack(scores) * (to_go - to_go.mean()) / to_go.std()).mean().backward()
            optimizer.step()
            observation, scores = env.reset()[0], []


if __name__ == "__main__":
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # which loads much of torch
    began = time.perf_counter()
    globals()[sys.argv[1]](int(sys.argv[2]))
    print(time.perf_counter() - began)
