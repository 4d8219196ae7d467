"""What a TorchRL env says about itself: how it resets, and its frame rate."""

from __future__ import annotations

import enum
from typing import Any

from torchrl.envs import (
    AutoResetTransform,
    ParallelEnv,
    SerialEnv,
    TransformedEnv,
    VecGymEnvTransform,
)

from torchrec_video.adapters import torchrl_internals as internals

_AUTORESET_TRANSFORMS = VecGymEnvTransform, AutoResetTransform


class Autoreset(enum.Enum):
    """Where the terminal picture and the next episode's first one show up."""

    NONE = "the step shows the terminal picture, and the reset the first"
    SAME_STEP = "the step is blank, and the reset shows the first picture"
    NEXT_STEP = "the step is blank, the reset shows the terminal picture, the next step the first"
    NATIVE = "the step shows the first picture, and no reset follows"


def base_of(env: Any) -> Any:
    """The env under all transforms, which every clone and re-wrapping has in common."""
    while isinstance(env, TransformedEnv):
        env = env.base_env
    return env


def autoreset_of(env: Any) -> Autoreset:
    if env is None:
        return Autoreset.NONE
    if internals.resets_natively(env):
        return Autoreset.NATIVE
    if isinstance(env, TransformedEnv):
        if (inner := autoreset_of(env.base_env)) is not Autoreset.NONE:
            return inner
        found = any(isinstance(part, _AUTORESET_TRANSFORMS) for part in env.transform.modules())
    elif isinstance(env, SerialEnv):
        found = any(autoreset_of(w) is not Autoreset.NONE for w in internals.serial_workers(env))
    else:
        names = (transform.__name__ for transform in _AUTORESET_TRANSFORMS)
        found = isinstance(env, ParallelEnv) and internals.worker_classes_include(env, *names)
    if not found:
        return Autoreset.NONE
    vector = internals.wrapped_env(base_of(env))
    mode = getattr(vector, "autoreset_mode", None)
    mode = mode or getattr(vector, "metadata", {}).get("autoreset_mode")
    return Autoreset.NEXT_STEP if getattr(mode, "name", "") == "NEXT_STEP" else Autoreset.SAME_STEP


def render_fps(env: Any) -> float | None:
    metadata = attribute(env, "metadata", None)
    fps = metadata.get("render_fps") if isinstance(metadata, dict) else None
    return float(fps) if fps else None


def attribute(env: Any, name: str, default: Any) -> Any:
    """An attribute of the env, or of the first worker of a batched one."""
    env = base_of(env)
    if isinstance(env, SerialEnv):
        return attribute(internals.serial_workers(env)[0], name, default)
    if not isinstance(env, ParallelEnv):
        return getattr(env, name, default)
    first = env[[0]]
    # Gym wrappers forward attributes that they do not list.
    is_gym = internals.worker_classes_include(first, "GymEnv", "GymWrapper")
    return getattr(first, name)()[0] if is_gym or internals.first_worker_has(env, name) else default
