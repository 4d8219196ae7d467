"""What a TorchRL env says about itself: how it resets, and its frame rate."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

from torchrl.envs import (
    AutoResetTransform,
    Compose,
    DMControlWrapper,
    FrameSkipTransform,
    GymLikeEnv,
    ParallelEnv,
    SerialEnv,
    Transform,
    TransformedEnv,
    VecGymEnvTransform,
)
from torchrl.envs.batched_envs import BatchedEnvBase
from torchrl.record import PixelRenderTransform

from torchrec_video.adapters.simulators.families.isaac_lab import is_isaac_lab
from torchrec_video.torchrl import internals

_TIMESTEP_NAMES = "control_timestep", "step_dt", "dt"  # dm_control, Isaac Lab, Brax and others
# Wrappers forward these attributes without listing them.
_FORWARDED_BY = {
    "metadata": ("GymEnv", "GymWrapper"),
    "render_mode": ("GymEnv", "GymWrapper"),
    "control_timestep": ("DMControlEnv", "DMControlWrapper"),
}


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
    inner = internals.wrapped_env(base)
    return base if inner is None else getattr(inner, "unwrapped", inner)


def autoreset_of(env: Any) -> Autoreset:
    layer = env
    while layer is not None:
        if internals.resets_natively(layer):
            return Autoreset.NATIVE
        layer = layer.base_env if isinstance(layer, TransformedEnv) else None
    if not _has_transform(env, VecGymEnvTransform, AutoResetTransform):
        return Autoreset.SAME_STEP if is_isaac_lab(simulator_of(base_of(env))) else Autoreset.NONE
    vector = internals.wrapped_env(base_of(env))
    mode = getattr(vector, "autoreset_mode", None)
    mode = mode or getattr(vector, "metadata", {}).get("autoreset_mode")
    return Autoreset.NEXT_STEP if getattr(mode, "name", "") == "NEXT_STEP" else Autoreset.SAME_STEP


def gives_terminal_pictures(env: Any) -> bool:
    """Whether a same-step env's terminal observation reaches the step, and can be the picture."""
    base = base_of(env)
    spec = base.observation_spec.get("observation", None)
    is_image = spec is not None and len(spec.shape) >= len(base.batch_size) + 2
    # The one leaves the next episode's picture in the step, and the other renders it.
    return is_image and not _has_transform(env, AutoResetTransform, PixelRenderTransform)


def is_dm_control(env: Any) -> bool:
    """Its envs have no `render`, but their physics does."""
    env = base_of(env)
    if isinstance(env, SerialEnv):
        return is_dm_control(internals.serial_workers(env)[0])
    if isinstance(env, ParallelEnv):
        names = _FORWARDED_BY["control_timestep"]
        return internals.worker_classes_include(env, *names) and internals.workers_follow_paths(env)
    return isinstance(env, DMControlWrapper) and not hasattr(env, "render")


def has_later_transforms(env: Any, is_recorder: Callable[[Any], bool]) -> bool:
    return env is not None and not is_recorder(_transforms(env)[-1])


def steps_a_second(env: Any, is_recorder: Callable[[Any], bool]) -> float | None:
    """The rate at which the steps that the recorder sees play in simulated time."""
    # TorchRL's MujocoEnv claims 30 frames a second, whatever its time step.
    ignored = "metadata" if attribute(env, "backend_name", None) else None
    rate = rate_of(lambda name: None if name == ignored else attribute(env, name, None))
    return rate and rate / _action_repeats(env, is_recorder)


def rate_of(attribute: Callable[[str], Any]) -> float | None:
    """A simulator's steps a second, from its attributes. A missing one is `None`."""
    metadata = attribute("metadata")
    rate = metadata.get("render_fps") if isinstance(metadata, dict) else None
    for name in _TIMESTEP_NAMES:
        if not rate:
            seconds = attribute(name)
            seconds = seconds() if callable(seconds) else seconds
            seconds = seconds.item() if getattr(seconds, "ndim", None) == 0 else seconds
            rate = 1 / float(seconds) if isinstance(seconds, Real) and float(seconds) > 0 else None
    return float(rate) if rate else None


def attribute(env: Any, name: str, default: Any) -> Any:
    """An attribute of the env, or of the first worker of a batched one."""
    env = base_of(env)
    if isinstance(env, SerialEnv):
        return attribute(internals.serial_workers(env)[0], name, default)
    if not isinstance(env, ParallelEnv):
        return getattr(env if hasattr(env, name) else simulator_of(env), name, default)
    if internals.worker_classes_include(env, *_FORWARDED_BY.get(name, ()), only_first=True):
        return internals.ask_first_worker(env, name)
    *_, (path, names) = _worker_layers(env)
    return internals.ask_first_worker(env, *path, name) if name in names else default


def _action_repeats(env: Any, is_recorder: Callable[[Any], bool]) -> int:
    """How many of the simulator's steps TorchRL takes for one that the recorder sees."""
    if isinstance(env, TransformedEnv):
        earlier = itertools.takewhile(lambda part: not is_recorder(part), _transforms(env))
        own = math.prod(part.frame_skip for part in earlier if isinstance(part, FrameSkipTransform))
        return own * _action_repeats(env.base_env, is_recorder)
    if isinstance(env, SerialEnv):
        return _action_repeats(internals.serial_workers(env)[0], is_recorder)
    if not isinstance(env, ParallelEnv):
        return env.frame_skip if isinstance(env, GymLikeEnv) else 1
    repeats = 1
    for path, names in _worker_layers(env):
        if "read_obs" in names:  # a GymLikeEnv
            repeats *= internals.ask_first_worker(env, *path, "frame_skip")
        elif "base_env" in names and internals.workers_follow_paths(env):
            repeats *= _worker_frame_skip(env, (*path, "transform"))
    return repeats


def _worker_frame_skip(env: ParallelEnv, path: tuple[str, ...]) -> int:
    names = internals.ask_first_worker(env, *path, "__dir__")
    if "transforms" not in names:
        return internals.ask_first_worker(env, *path, "frame_skip") if "frame_skip" in names else 1
    count = internals.ask_first_worker(env, *path, "__len__")
    return math.prod(_worker_frame_skip(env, (*path, "transforms", str(n))) for n in range(count))


def _worker_layers(env: ParallelEnv) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """The path to the first worker's env and to each one inside it, with their attributes."""
    path: tuple[str, ...] = ()
    while True:
        yield path, (names := internals.ask_first_worker(env, *path, "__dir__"))
        if "base_env" not in names or not internals.workers_follow_paths(env):
            return
        path += ("base_env",)


def _transforms(env: TransformedEnv) -> list[Any]:
    return [
        part
        for part in env.transform.modules()
        if isinstance(part, Transform) and not isinstance(part, Compose)
    ]


def _has_transform(env: Any, *kinds: type) -> bool:
    if isinstance(env, TransformedEnv):
        has_own = any(isinstance(part, kinds) for part in _transforms(env))
        return has_own or _has_transform(env.base_env, *kinds)
    if isinstance(env, SerialEnv):
        return any(_has_transform(worker, *kinds) for worker in internals.serial_workers(env))
    names = (kind.__name__ for kind in kinds)
    return isinstance(env, ParallelEnv) and internals.worker_classes_include(env, *names)
