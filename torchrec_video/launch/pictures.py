"""Choosing where an env's pictures come from, for `run`'s default."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torchrec_video.compose.camera import Camera, Key, key_parts
from torchrec_video.simulators.batches import read_each
from torchrec_video.simulators.first_picture import CannotRender, FirstPicture, stacks_frames
from torchrec_video.simulators.layers import kinds_of
from torchrec_video.simulators.reader import UNKNOWN_STEP
from torchrec_video.states.replay import Replay

_SHORTEST_SIDE = 32  # a smaller array is a grid of codes, and a shorter axis has channels
_NAMES_OF_PICTURES = "pixel", "image", "rgb"


class Pictures(NamedTuple):
    """The source of an env's pictures. With neither option, it has none."""

    description: str  # or the reason why it has none
    render: Replay | FirstPicture | bool = False
    in_keys: Camera | None = None

    @property
    def exist(self) -> bool:
        return bool(self.render or self.in_keys)


class _Entry(NamedTuple):
    """An entry of one env's observation that holds pictures."""

    key: Key
    shape: tuple[int, ...]


def pictures_of(env: Any) -> Pictures:
    """Return the first that it has of states, a colour observation, a render and a gray one."""
    try:
        read_each(env, UNKNOWN_STEP, {}, False)
        return Pictures("its MuJoCo states", Replay.mujoco(size=(240, 320)))
    except TypeError:  # it has no simulator that `Replay.mujoco` knows
        entries = list(_entries_of(env))
    for entry in entries:
        if _is_colour(entry, env):
            return _from_observation(Camera(entry.key))
    try:
        FirstPicture()(env)
        return Pictures("its render()", FirstPicture())
    except CannotRender as error:
        reason = str(error)
    except Exception as error:
        first_line = str(error).partition("\n")[0].rstrip(".")
        reason = f"its render() raised {type(error).__name__}: {first_line}"
    return _from_observation(_newest_frame(entries[0])) if entries else Pictures(reason)


def _is_colour(entry: _Entry, env: object) -> bool:
    if len(entry.shape) != 3:
        return False
    return entry.shape[2] == 3 or (entry.shape[0] == 3 and not stacks_frames(env))


def _from_observation(camera: Camera) -> Pictures:
    name = "" if camera.key == "observation" else f" {'/'.join(key_parts(camera.key))!r}"
    return Pictures(f"its observation{name}", in_keys=camera)


def _newest_frame(entry: _Entry) -> Camera:
    """Return the camera for a gray picture, or for a stack of frames."""
    key, shape = entry
    if len(shape) == 2:
        return Camera(key)
    if len(shape) == 4:
        return Camera(key, stack=shape[0])
    channels = min(shape[0], shape[2])
    is_colour = channels > 3 and channels % 3 == 0
    stack = channels // 3 if is_colour else channels
    return Camera(key, channels="first" if shape[0] == channels else "last", stack=stack)


def _entries_of(env: Any) -> Iterator[_Entry]:
    if "torchrl.EnvBase" in kinds_of(env):
        for key, spec in env.observation_spec.items(True, True):
            yield from _pictures_in(key, spec, len(env.batch_size))
    elif space := getattr(env, "single_observation_space", None):
        yield from _pictures_in((), space, 0)
    else:  # Stable-Baselines3's describes one env, and other batches' all
        is_whole_batch = hasattr(env, "num_envs") and "VecEnv" not in kinds_of(env)
        yield from _pictures_in((), getattr(env, "observation_space", None), int(is_whole_batch))


def _pictures_in(key: Key, space: Any, batch_dimensions: int) -> Iterator[_Entry]:
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        for name, part in parts.items():
            yield from _pictures_in((*key_parts(key), name), part, batch_dimensions)
        return
    shape = tuple(getattr(space, "shape", None) or ())[batch_dimensions:]
    is_named = any(name in str(key) for name in _NAMES_OF_PICTURES)
    sides = [length for length in shape if length >= _SHORTEST_SIDE]
    has_bytes = str(getattr(space, "dtype", "")).endswith("uint8")
    if len(sides) == 2 and len(shape) <= 4 and (has_bytes or is_named):
        yield _Entry(key or "observation", shape)
