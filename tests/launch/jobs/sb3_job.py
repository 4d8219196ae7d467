"""Stable-Baselines3's PPO on Hoppers, which knows nothing of the recorder and never closes them."""

import hashlib
import sys

from stable_baselines3 import PPO
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_vec_env

if __name__ == "__main__":
    envs = make_vec_env("Hopper-v5", 2, seed=0, vec_env_cls=getattr(vec_env, sys.argv[1]))
    envs = vec_env.VecNormalize(envs)
    model = PPO("MlpPolicy", envs, n_steps=32, batch_size=32, n_epochs=2, seed=0).learn(128)
    model.save("model")
    envs.save("normalize.pkl")
    print("weights", hashlib.sha1(model.policy.parameters_to_vector()).hexdigest())
