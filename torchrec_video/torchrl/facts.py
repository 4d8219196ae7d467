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
    EnvBase,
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
from torchrec_video.simulators.rate import atari_frames_a_step, rate_of
from torchrec_video.torchrl import internals

IsRecorder = Callable[[Transform], bool]  # says whether a transform is this recorder or a clone


class Autoreset(enum.Enum):
    """Where the terminal picture and the next episode's first one show up."""

    NONE = "the step shows the terminal picture, and the reset the first"
    SAME_STEP = "the step is blank, and the reset shows the first picture"
    NEXT_STEP = "the step is blank, the reset shows the terminal picture, the next step the first"
    NATIVE = "the step shows the first picture, and no reset follows"


def base_of(env: EnvBase) -> EnvBase:
    """Return the env under all transforms, which every clone and re-wrapping has in common."""
    while isinstance(env, TransformedEnv):
        env = env.base_env
    return env


def simulator_of(base: EnvBase | None) -> Any:
    """Return the other library's innermost env behind a base env, or else that env itself.

    TorchRL's own batches have none. They seem to have every attribute, and asking ends a worker.
    """
    if base is None or isinstance(base, BatchedEnvBase):
        return None
    inner = torchrls_inner_env(base)
    if inner is None:
        return base
    return getattr(inner, "unwrapped", inner)


def autoreset_of(env: EnvBase) -> Autoreset:
    """Return how the env begins a new episode after an end."""
    if _resets_natively(env):
        return Autoreset.NATIVE
    base = base_of(env)
    if not _has_transform((VecGymEnvTransform, AutoResetTransform), env):
        if is_isaac_lab(simulator_of(base)):
            return Autoreset.SAME_STEP
        return Autoreset.NONE
    vector_env = torchrls_inner_env(base)
    mode = getattr(vector_env, "autoreset_mode", None)
    if not mode:
        mode = getattr(vector_env, "metadata", {}).get("autoreset_mode")
    if getattr(mode, "name", "") == "NEXT_STEP":
        return Autoreset.NEXT_STEP
    return Autoreset.SAME_STEP


def gives_terminal_pictures(env: EnvBase) -> bool:
    """Say whether a same-step env's terminal observation reaches the step as a picture."""
    base = base_of(env)
    spec = base.observation_spec.get("observation", None)
    is_image = spec is not None and len(spec.shape) >= len(base.batch_size) + 2
    # The one leaves the next episode's picture in the step, and the other renders it.
    return is_image and not _has_transform((AutoResetTransform, PixelRenderTransform), env)


def is_dm_control(env: EnvBase) -> bool:
    """Say whether it is an env of dm_control, which has no `render`, though its physics does."""
    env = base_of(env)
    if has_members(env):
        return on_first_member(env, is_dm_control)
    return isinstance(env, DMControlWrapper) and not hasattr(env, "render")


def has_later_transforms(env: EnvBase | None, is_recorder: IsRecorder) -> bool:
    """Say whether another transform comes after the recorder."""
    return env is not None and not is_recorder(_transforms(env)[-1])


def steps_a_second(env: EnvBase, is_recorder: IsRecorder) -> float | None:
    """Return how many steps the recorder sees in a simulated second, if the env tells."""
    if (rate := _simulators_rate(env)) is None:
        return None
    return rate / _action_repeats(env, is_recorder)


def attribute(env: EnvBase, name: str, default: object) -> Any:
    """Read an attribute of the env, or of the first worker of a batched one."""
    env = base_of(env)
    if has_members(env):
        return on_first_member(env, functools.partial(attribute, name=name, default=default))
    owner = env if hasattr(env, name) else simulator_of(env)
    return getattr(owner, name, default)


def _resets_natively(env: EnvBase | None) -> bool:
    """Say whether the env or one inside its transforms is marked as resetting itself."""
    if env is None:
        return False
    if internals.resets_natively(env):
        return True
    return isinstance(env, TransformedEnv) and _resets_natively(env.base_env)


def _simulators_rate(env: EnvBase) -> float | None:
    base = base_of(env)
    if has_members(base):
        return on_first_member(base, _simulators_rate)
    # TorchRL's MujocoEnv claims 30 frames a second, whatever its time step.
    has_wrong_metadata = "torchrl.MujocoEnv" in kinds_of(base)

    def read(name: str) -> object:
        if name == "metadata" and has_wrong_metadata:
            return None
        return attribute(base, name, None)

    return rate_of(read)


def _action_repeats(env: EnvBase, is_recorder: IsRecorder | None = None) -> int:
    """Count the simulator's steps that TorchRL takes for one that the recorder sees."""
    if isinstance(env, TransformedEnv):
        earlier = _transforms(env)
        if is_recorder:
            earlier = list(itertools.takewhile(lambda part: not is_recorder(part), earlier))
        own = math.prod(part.frame_skip for part in earlier if isinstance(part, FrameSkipTransform))
        return own * _action_repeats(env.base_env, is_recorder)
    if has_members(env):
        return on_first_member(env, _action_repeats)
    if isinstance(env, GymLikeEnv):
        # Atari takes `frame_skip` as its own option, so that its rate has it already.
        is_atari = atari_frames_a_step(lambda name: attribute(env, name, None)) is not None
        return env.wrapper_frame_skip if is_atari else env.frame_skip
    return 1


def _transforms(env: TransformedEnv) -> list[Transform]:
    """Return the env's own transforms in their order, with each `Compose` opened."""
    return [
        part
        for part in env.transform.modules()
        if isinstance(part, Transform) and not isinstance(part, Compose)
    ]


def _has_transform(kinds: tuple[type, ...], env: EnvBase) -> bool:
    """Say whether the env, or any env inside it, has a transform of one of these kinds."""
    if isinstance(env, TransformedEnv):
        has_own = any(isinstance(part, kinds) for part in _transforms(env))
        return has_own or _has_transform(kinds, env.base_env)
    return has_members(env) and any(on_members(env, functools.partial(_has_transform, kinds)))
