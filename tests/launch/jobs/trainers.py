"""Real trainers as their manuals have them, chosen by name. None knows of the recorder."""

import random
import runpy
import sys

import gymnasium
import numpy as np
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from process_state import digest
from witness import witness


def print_weights(network):
    print("weights", digest(*(x.detach() for x in network.parameters())))


def sb3_cartpole():
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.monitor import Monitor

    (evaluated := Monitor(gymnasium.make("CartPole-v1"))).reset(seed=1)
    options = {"n_steps": 500, "batch_size": 250, "n_epochs": 2, "tensorboard_log": "board"}
    model = PPO("MlpPolicy", "CartPole-v1", seed=0, **options)
    model.learn(4500, EvalCallback(evaluated, n_eval_episodes=2, eval_freq=2000, verbose=0))
    print_weights(model.policy)


def sb3_atari():
    from ale_py import AtariEnv
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    def games(count, seed):
        return VecFrameStack(make_atari_env("SpaceInvadersNoFrameskip-v4", count, seed), 4)

    witness(AtariEnv, lambda env: env.ale.getScreenRGB()[::3, ::2, 1])
    model = PPO("CnnPolicy", games(1, 0), n_steps=400, batch_size=400, n_epochs=1, seed=0)
    evaluations = EvalCallback(games(1, 1), n_eval_episodes=1, eval_freq=1200, verbose=0)
    model.learn(1600, evaluations)
    print_weights(model.policy)


def cleanrl():
    """Only the first env has a render mode, and the rewards are scaled outside the statistics."""
    from torch.utils.tensorboard import SummaryWriter

    def make(index):
        env = gymnasium.make("CartPole-v1", render_mode=None if index else "rgb_array")
        return gymnasium.wrappers.NormalizeReward(gymnasium.wrappers.RecordEpisodeStatistics(env))

    writer = SummaryWriter("board")
    envs = gymnasium.vector.SyncVectorEnv([lambda index=index: make(index) for index in range(4)])
    actor = torch.nn.Linear(4, 2)
    optimizer = torch.optim.Adam(actor.parameters(), 0.01)
    observation, _ = envs.reset(seed=0)
    for step in range(1, 401):
        choice = torch.distributions.Categorical(logits=actor(torch.tensor(observation)))
        action = choice.sample()
        observation, reward, *_, infos = envs.step(action.numpy())
        optimizer.zero_grad()
        (-choice.log_prob(action) * torch.tensor(reward)).mean().backward()
        optimizer.step()
        if "episode" in infos:
            writer.add_scalar("charts/episodic_return", infos["episode"]["r"].max(), 4 * step)
    envs.close(), writer.close()
    print_weights(actor)


def tianshou(batch="DummyVectorEnv"):
    import tianshou as ts
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.trainer import OffPolicyTrainerParams
    from tianshou.utils.net.common import Net

    def poles(count, seed):
        envs = getattr(ts.env, batch)([lambda: gymnasium.make("CartPole-v1")] * count)
        envs.seed(seed)
        return envs

    (space := gymnasium.spaces.Discrete(2)).seed(0)
    network = Net(state_shape=4, action_shape=2, hidden_sizes=[16])
    policy = DiscreteQLearningPolicy(model=network, action_space=space, eps_training=0.5)
    dqn = ts.algorithm.DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3))
    buffer = ts.data.VectorReplayBuffer(4000, 3)
    options = OffPolicyTrainerParams(
        training_collector=ts.data.Collector(dqn, poles(3, 0), buffer, exploration_noise=True),
        test_collector=ts.data.Collector(dqn, poles(2, 9)),
        max_epochs=3,
        epoch_num_steps=1500,
        collection_step_num_env_steps=30,
        update_step_num_gradient_steps_per_sample=0.05,
        test_step_num_episodes=2,
        verbose=False,
        show_progress=False,
    )
    dqn.run_training(options)
    print_weights(network)


def torchrl_vmas():
    from tensordict.nn import TensorDictModule
    from torchrl.collectors import Collector
    from torchrl.envs import VmasEnv
    from vmas.simulator.environment import Environment

    def teams(count, seed):
        return VmasEnv("balance", num_envs=count, max_steps=20, seed=seed, n_agents=2)

    def first_envs_reward(result):
        return sum(agents[0] for agents in result[1])

    witness(Environment, lambda env: env.render("rgb_array")[::4, ::4, 1], first_envs_reward)
    env, evaluated = teams(3, 0), teams(2, 1)
    size = env.observation_spec["agents", "observation"].shape[-1]
    actor = torch.nn.Sequential(torch.nn.Linear(size, 2), torch.nn.Tanh())
    policy = TensorDictModule(actor, [("agents", "observation")], [env.action_key])
    optimizer = torch.optim.SGD(actor.parameters(), 0.1)
    for batch in Collector(env, policy, frames_per_batch=90, total_frames=180):
        optimizer.zero_grad()
        actions = actor(batch["agents", "observation"])
        (actions * batch["next", "agents", "reward"]).mean().backward()
        optimizer.step()
        with torch.no_grad():
            evaluated.rollout(20, policy)
    print_weights(actor)


def skrl():
    from skrl.agents.torch.ppo import PPO
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.memories.torch import RandomMemory
    from skrl.trainers.torch import SequentialTrainer
    from skrl.utils import set_seed
    from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model

    set_seed(0)
    env = wrap_env(gymnasium.make("CartPole-v1"), verbose=False)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    network = [{"name": "net", "input": "OBSERVATIONS", "layers": [16], "activations": "tanh"}]
    models = {
        "policy": categorical_model(**spaces, network=network, output="ACTIONS"),
        "value": deterministic_model(**spaces, network=network, output="ONE"),
    }
    memory = RandomMemory(memory_size=100, num_envs=1)
    agent = PPO(models=models, memory=memory, cfg={"rollouts": 100}, **spaces)
    options = {"timesteps": 500, "headless": True, "disable_progressbar": True}
    SequentialTrainer(env=env, agents=agent, cfg=options).train()
    print_weights(models["policy"])


def rl_zoo3():
    from stable_baselines3 import PPO

    sys.argv[1:] = ["--algo=ppo", "--env=CartPole-v1", "--seed=0", "-n=6000", "--eval-freq=2000"]
    runpy.run_module("rl_zoo3.train", run_name="__main__")
    print_weights(PPO.load("logs/ppo/CartPole-v1_1/CartPole-v1.zip").policy)


witness(CartPoleEnv, lambda env: env.state)

if __name__ == "__main__":
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    globals()[sys.argv[1]](*sys.argv[2:])
