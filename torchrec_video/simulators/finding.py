"""Finding the simulator inside an env, and the `Reader` that follows it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import operator
import pkgutil
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchrec_video.simulators import families
from torchrec_video.simulators.fields import MODEL_FIELDS, MOVING_FIELDS
from torchrec_video.simulators.hooks import call_before
from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.reader import (
    OWN_STATE,
    UNKNOWN_CAMERA,
    UNKNOWN_STEP,
    Reader,
    Reading,
)

_MAX_DEPTH = 3
_USUAL_NAMES = ("model", "data"), ("mj_model", "mj_data"), ("_model", "_data")
# A `render` whose code has one of these names may show more than the model and the state.
_ADDS_TO_A_PICTURE = {
    *MODEL_FIELDS,
    *MOVING_FIELDS,
    *("site_xpos", "geom_xpos", "body", "geom", "site", "add_marker", "add_overlay", "putText"),
    *("mjv_initGeom", "mjv_connector", "mjv_addGeoms", "scene_callback", "ImageDraw"),
}


class _Found(NamedTuple):
    reader: Reader
    path: tuple[str, ...] = ()  # the attributes from the env to what the reader reads
    warnings: tuple[str, ...] = ()


_FOUND: dict[int, _Found] = {}  # by the env's id. An attribute would be copied and pickled with it
_BEFORE_RESETS: dict[int, _BeforeResets] = {}  # likewise


def read(env: Any, step: int, before_resets: bool = False) -> Reading:
    """With `before_resets`, the env is read at each of its resets too from now on."""
    if (found := _FOUND.get(id(env))) is None:
        found = _follow(env)
    reader, path, warnings = found
    reading = reader.read(_at(env, path) if path else env, step)
    if before_resets:
        watch = _BEFORE_RESETS.get(id(env)) or _BeforeResets(env)
        reading = reading._replace(before_reset=watch.reading)
    return reading._replace(warnings=reading.warnings + warnings) if warnings else reading


def stop_reading_before_resets(env: Any) -> None:
    if watch := _BEFORE_RESETS.pop(id(env), None):
        for undo in watch.hooks:
            undo()


class _BeforeResets:
    """For a member of a batch that resets it within a step."""

    def __init__(self, env: Any) -> None:
        self.reading: Reading | None = None  # from before the first reset since the last step
        _BEFORE_RESETS[id(env)] = self
        weakref.finalize(env, _BEFORE_RESETS.pop, id(env), None)
        self.hooks = call_before(env, "step", self._forget), call_before(env, "reset", self._read)

    def _forget(self, env: Any) -> None:
        self.reading = None

    def _read(self, env: Any) -> None:
        with contextlib.suppress(Exception):  # the next reading reports it
            self.reading = self.reading or read(env, UNKNOWN_STEP)


def _follow(env: Any) -> _Found:
    if (found := _find(env, _MAX_DEPTH)) is None:
        raise TypeError(
            f"Replay.mujoco() finds no MuJoCo model in {type(env).__name__}, or more than one. Say "
            "where it is: Replay.mujoco(model, state=lambda env: env.data). For another simulator, "
            "pass Replay(draw, state=lambda env: env.state), where draw(state) returns one env's "
            "picture."
        )
    warnings = [
        f"{type(owner).__name__}.render() uses {', '.join(sorted(names))}. Replay.mujoco does not "
        f"call it, so the clips lack whatever it adds to the picture. {OWN_STATE}"
        for owner in (_at(env, found.path[:depth]) for depth in range(len(found.path) + 1))
        if (names := _ADDS_TO_A_PICTURE.intersection(_names_in_render(type(owner))))
    ]
    if isinstance(found.reader, _PlainReader) and _has_own_render(type(env)):
        warnings.append(UNKNOWN_CAMERA)
    weakref.finalize(env, _FOUND.pop, id(env), None)
    _FOUND[id(env)] = found = found._replace(warnings=tuple(warnings))
    return found


def _find(env: Any, depth: int) -> _Found | None:
    for family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        if reader := importlib.import_module(family.name).reader_for(env):
            return _Found(reader)
    members = getattr(env, "__dict__", {}).items() if depth else ()
    inside = [
        found._replace(path=(name, *found.path))
        for name, member in members
        if hasattr(type(member), "step") and (found := _find(member, depth - 1))
    ]
    own = _plain_reader(env)
    if own is None:
        return inside[0] if len(inside) == 1 else None
    # An env may only pass on the model of a member, which knows the camera too.
    for found in inside:
        reader, member = found.reader, _at(env, found.path)
        if isinstance(reader, MujocoReader) and reader.physics(member)[0] is own.physics(env)[0]:
            return found
    return _Found(own)


def _at(env: Any, path: tuple[str, ...]) -> Any:
    return functools.reduce(getattr, path, env)


class _PlainReader(MujocoReader):
    """For an env of no known family, with its model and data in two attributes."""

    def __init__(self, names: tuple[str, str]) -> None:
        super().__init__()
        self._get = operator.attrgetter(*names)

    def physics(self, env: Any) -> tuple[Any, Any]:
        model, data = self._get(env)
        return getattr(model, "ptr", model), getattr(data, "ptr", data)  # dm_control's


def _plain_reader(env: Any) -> _PlainReader | None:
    mujoco = sys.modules.get("mujoco")
    for names in _USUAL_NAMES:
        if mujoco and all(hasattr(env, name) for name in names):
            model, data = (reader := _PlainReader(names)).physics(env)
            if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData):
                return reader
    return None


def _has_own_render(kind: type) -> bool:
    return getattr(getattr(kind, "render", None), "__module__", None) not in (
        None,
        "gymnasium.core",
    )


def _names_in_render(kind: type) -> Iterator[str]:
    """Also those in the methods that it calls, except for a callback that its reader runs."""
    waiting, seen = ["render"], {"render", "_render_callback"}
    while waiting:
        method = waiting.pop()
        for parent in kind.__mro__:
            is_library = parent.__module__.startswith("dm_control.")  # it only takes a callback
            if inspect.isfunction(function := vars(parent).get(method)) and not is_library:
                names = inspect.unwrap(function).__code__.co_names
                yield from names
                waiting += set(names) - seen
                seen.update(names)
