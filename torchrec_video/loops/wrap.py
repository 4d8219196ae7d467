"""`Recorder.wrap`: choosing the wrapper's class, without importing a library to rule it out."""

from __future__ import annotations

from typing import Any

from torchrec_video.loops.wrapper import RecordedSimulator
from torchrec_video.simulators.layers import kinds_of


def wrap(env: Any, recorder: Any) -> Any:
    """Return the env in a wrapper that records it.

    Where a library has a class for wrappers, its users expect one of those.
    """
    kinds = kinds_of(env)
    if "torchrl.EnvBase" in kinds:
        if recorder.parent is not None:  # a transform can be in only one env
            recorder = recorder.clone()
        return env.append_transform(recorder)
    if "stable_baselines3.VecEnv" in kinds:
        from torchrec_video.loops.sb3 import RecordedVecEnv

        return RecordedVecEnv(env, recorder)
    if kinds & {"gymnasium.Env", "gymnasium.VectorEnv"} and not kinds & {"ray", "envpool"}:
        from torchrec_video.loops import gym

        if isinstance(env, gym.gymnasium.vector.VectorEnv):
            return gym.RecordedVectorEnv(env, recorder)
        if "gymnasium.VectorEnv" not in kinds:  # as Gymnasium 0.29's experimental ones are
            return gym.RecordedEnv(env, recorder)
    return RecordedSimulator(env, recorder)
