"""What the recorder has to know about an env, and what TorchRL has no public way to ask."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torchrl.data import Bounded
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv, TransformedEnv

from torchrec_video.capture.camera import Key

_AUTORESET_TRANSFORMS = ("VecGymEnvTransform", "AutoResetTransform")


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
    if any(vars(layer).get("_torchrl_native_autoreset") for layer in _layers(env)):
        return Autoreset.NATIVE
    names = []
    for layer in _layers(env):
        if isinstance(layer, TransformedEnv):
            names += [type(transform).__name__ for transform in layer.transform.modules()]
        elif isinstance(layer, SerialEnv | ParallelEnv):
            names.append(repr(layer))  # its workers show nowhere else
    if not any(marker in name for marker in _AUTORESET_TRANSFORMS for name in names):
        return Autoreset.NONE
    vector = vars(base_of(env)).get("_env")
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
        return attribute(env._envs[0], name, default)
    if not isinstance(env, ParallelEnv):
        return getattr(env, name, default)
    # Asking for a missing attribute kills a worker. Gym wrappers forward ones that dir omits.
    if "GymEnv(" in repr(env) or "GymWrapper(" in repr(env) or name in ask(env, [0], "__dir__")[0]:
        return ask(env, [0], name)[0]
    return default


def ask(env: Any, workers: Sequence[int], name: str) -> list[Any]:
    """Call a method or read an attribute in some of a ParallelEnv's workers, all at once."""
    channels = [env.parent_channels[worker] for worker in workers]
    for channel in channels:
        channel.send((name, ((), {})))
    return [channel.recv()[1] for channel in channels]


def hidden_step_mask() -> Tensor | None:
    """The mask of the partial step in progress, for an env that is not batch-locked.

    TorchRL hands transforms only the stepped rows then, and keeps the mask in a local variable.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in ("step", "_step"):
            mask = frame.f_locals.get("partial_steps")
            if isinstance(mask, Tensor) and isinstance(frame.f_locals.get("self"), EnvBase):
                return mask
        frame = frame.f_back
    return None


def spec_bounds(observation_spec: Any, key: Key) -> tuple[float, float] | None:
    """An entry's bounds, unless they are only the limits of its dtype."""
    spec = None if observation_spec is None else observation_spec.get(key, None)
    if not isinstance(spec, Bounded) or spec.dtype in (torch.uint8, torch.bool):
        return None
    low, high = float(spec.low.float().min()), float(spec.high.float().max())
    limits = torch.finfo if spec.dtype.is_floating_point else torch.iinfo
    useless = min(1e30, float(limits(spec.dtype).max))
    return (low, high) if -useless < low < high < useless else None


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, TransformedEnv):
        yield from _layers(env.base_env)
