"""What a TorchRL env says about itself: how it resets, and its frame rate."""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from torchrl.envs import (
    AutoResetTransform,
    Compose,
    DMControlWrapper,
    FrameSkipTransform,
    GymLikeEnv,
    Transform,
    TransformedEnv,
    VecGymEnvTransform,
)
from torchrl.envs.batched_envs import BatchedEnvBase
from torchrl.record import PixelRenderTransform

from torchrec_video.simulators.families.isaac_lab import is_isaac_lab
from torchrec_video.simulators.layers import kinds_of, torchrls_inner_env
from torchrec_video.simulators.members import has_members, on_first_member, on_members
from torchrec_video.simulators.rate import rate_of
from torchrec_video.torchrl import internals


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


def simulator_of(base: Any) -> Any:
    """The other library's innermost env behind a base env, or else that env itself.

    TorchRL's own batches have none. They seem to have every attribute, and asking ends a worker.
    """
    if base is None or isinstance(base, BatchedEnvBase):
        return None
    inner = torchrls_inner_env(base)
    return base if inner is None else getattr(inner, "unwrapped", inner)


def autoreset_of(env: Any) -> Autoreset:
    layer = env
    while layer is not None:
        if internals.resets_natively(layer):
            return Autoreset.NATIVE
        layer = layer.base_env if isinstance(layer, TransformedEnv) else None
    if not _has_transform((VecGymEnvTransform, AutoResetTransform), env):
        return Autoreset.SAME_STEP if is_isaac_lab(simulator_of(base_of(env))) else Autoreset.NONE
    vector = torchrls_inner_env(base_of(env))
    mode = getattr(vector, "autoreset_mode", None)
    mode = mode or getattr(vector, "metadata", {}).get("autoreset_mode")
    return Autoreset.NEXT_STEP if getattr(mode, "name", "") == "NEXT_STEP" else Autoreset.SAME_STEP


def gives_terminal_pictures(env: Any) -> bool:
    """Whether a same-step env's terminal observation reaches the step, and can be the picture."""
    base = base_of(env)
    spec = base.observation_spec.get("observation", None)
    is_image = spec is not None and len(spec.shape) >= len(base.batch_size) + 2
    # The one leaves the next episode's picture in the step, and the other renders it.
    return is_image and not _has_transform((AutoResetTransform, PixelRenderTransform), env)


def is_dm_control(env: Any) -> bool:
    """Its envs have no `render`, but their physics does."""
    env = base_of(env)
    if has_members(env):
        return on_first_member(env, is_dm_control)
    return isinstance(env, DMControlWrapper) and not hasattr(env, "render")


def has_later_transforms(env: Any, is_recorder: Callable[[Any], bool]) -> bool:
    return env is not None and not is_recorder(_transforms(env)[-1])


def steps_a_second(env: Any, is_recorder: Callable[[Any], bool]) -> float | None:
    """The rate at which the steps that the recorder sees play in simulated time."""
    if (rate := _simulators_rate(env)) is None:
        return None
    return rate / _action_repeats(env, is_recorder)


def attribute(env: Any, name: str, default: Any) -> Any:
    """Read an attribute of the env, or of the first worker of a batched one."""
    env = base_of(env)
    if has_members(env):
        return on_first_member(env, functools.partial(attribute, name=name, default=default))
    return getattr(env if hasattr(env, name) else simulator_of(env), name, default)


def _simulators_rate(env: Any) -> float | None:
    if has_members(base := base_of(env)):
        return on_first_member(base, _simulators_rate)
    # TorchRL's MujocoEnv claims 30 frames a second, whatever its time step.
    ignored = "metadata" if "torchrl.MujocoEnv" in kinds_of(base) else None
    return rate_of(lambda name: None if name == ignored else attribute(base, name, None))


def _action_repeats(env: Any, is_recorder: Callable[[Any], bool] | None = None) -> int:
    """Count the simulator's steps that TorchRL takes for one that the recorder sees."""
    if isinstance(env, TransformedEnv):
        earlier = _transforms(env)
        if is_recorder:
            earlier = list(itertools.takewhile(lambda part: not is_recorder(part), earlier))
        own = math.prod(part.frame_skip for part in earlier if isinstance(part, FrameSkipTransform))
        return own * _action_repeats(env.base_env, is_recorder)
    if has_members(env):
        return on_first_member(env, _action_repeats)
    return env.frame_skip if isinstance(env, GymLikeEnv) else 1


def _transforms(env: TransformedEnv) -> list[Any]:
    return [
        part
        for part in env.transform.modules()
        if isinstance(part, Transform) and not isinstance(part, Compose)
    ]


def _has_transform(kinds: tuple[type, ...], env: Any) -> bool:
    if isinstance(env, TransformedEnv):
        has_own = any(isinstance(part, kinds) for part in _transforms(env))
        return has_own or _has_transform(kinds, env.base_env)
    return has_members(env) and any(on_members(env, functools.partial(_has_transform, kinds)))
