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
from typing import TYPE_CHECKING, NamedTuple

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

if TYPE_CHECKING:
    from mujoco import MjData, MjModel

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
    """Holds the reader of an env, and where in that env its simulator is."""

    reader: Reader
    path: tuple[str, ...] = ()  # the attributes from the env to what the reader reads
    warnings: tuple[str, ...] = ()


# Both are by the env's id. An attribute would be copied and pickled with the env.
_FOUND: dict[int, _Found] = {}
_BEFORE_RESETS: dict[int, _BeforeResets] = {}


def read(env: object, step: int, before_resets: bool = False) -> Reading:
    """Read one env's simulator, which the first call looks for.

    With `before_resets`, the env is also read just before each of its resets from now on.
    """
    found = _FOUND.get(id(env))
    if found is None:
        found = _follow(env)
    reader, path, warnings = found
    simulator = _at(env, path) if path else env
    reading = reader.read(simulator, step)
    if before_resets:
        watch = _BEFORE_RESETS.get(id(env))
        if watch is None:
            watch = _BeforeResets(env)
        reading = reading._replace(before_reset=watch.reading)
    if warnings:
        reading = reading._replace(warnings=reading.warnings + warnings)
    return reading


def stop_reading_before_resets(env: object) -> None:
    if watch := _BEFORE_RESETS.pop(id(env), None):
        for undo in watch.hooks:
            undo()


class _BeforeResets:
    """Reads an env just before each reset, for a batch that resets its members within a step."""

    def __init__(self, env: object) -> None:
        self.reading: Reading | None = None  # from before the first reset since the last step
        _BEFORE_RESETS[id(env)] = self
        weakref.finalize(env, _BEFORE_RESETS.pop, id(env), None)
        self.hooks = call_before(env, "step", self._forget), call_before(env, "reset", self._read)

    def _forget(self, env: object) -> None:
        self.reading = None

    def _read(self, env: object) -> None:
        if self.reading is None:
            with contextlib.suppress(Exception):  # the next reading reports it
                self.reading = read(env, UNKNOWN_STEP)


def _follow(env: object) -> _Found:
    """Find the env's simulator, and remember that for as long as the env lives."""
    found = _find(env, _MAX_DEPTH)
    if found is None:
        raise TypeError(
            f"Replay.mujoco() finds no MuJoCo model in {type(env).__name__}, or more than one. Say "
            "where it is: Replay.mujoco(model, state=lambda env: env.data). For another simulator, "
            "pass Replay(draw, state=lambda env: env.state), where draw(state) returns one env's "
            "picture."
        )
    found = found._replace(warnings=_render_warnings(env, found))
    weakref.finalize(env, _FOUND.pop, id(env), None)
    _FOUND[id(env)] = found
    return found


def _render_warnings(env: object, found: _Found) -> tuple[str, ...]:
    """Return a warning for each way in which the env's own `render` may differ from the clips."""
    warnings = []
    for depth in range(len(found.path) + 1):
        kind = type(_at(env, found.path[:depth]))
        if names := _ADDS_TO_A_PICTURE.intersection(names_in_render(kind)):
            warnings.append(
                f"{kind.__name__}.render() uses {', '.join(sorted(names))}. Replay.mujoco does not "
                f"call it, so the clips lack whatever it adds to the picture. {OWN_STATE}"
            )
    if isinstance(found.reader, _PlainReader) and _has_own_render(type(env)):
        warnings.append(UNKNOWN_CAMERA)
    return tuple(warnings)


def _find(env: object, depth: int) -> _Found | None:
    """Return the one simulator that is the env or up to `depth` attributes inside it, if any."""
    for family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        if reader := importlib.import_module(family.name).reader_for(env):
            return _Found(reader)
    inside = _find_in_members(env, depth)
    own = _plain_reader(env)
    if own is None:
        return inside[0] if len(inside) == 1 else None
    # An env may only pass on the model of a member, which knows the camera too.
    for found in inside:
        member = _at(env, found.path)
        if isinstance(found.reader, MujocoReader):
            members_model, _ = found.reader.physics(member)
            own_model, _ = own.physics(env)
            if members_model is own_model:
                return found
    return _Found(own)


def _find_in_members(env: object, depth: int) -> list[_Found]:
    """Return the simulators in those of the env's attributes that have a `step`."""
    if depth == 0:
        return []
    inside = []
    for name, member in getattr(env, "__dict__", {}).items():
        if hasattr(type(member), "step") and (found := _find(member, depth - 1)):
            inside.append(found._replace(path=(name, *found.path)))
    return inside


def _at(env: object, path: tuple[str, ...]) -> object:
    """Return what these attributes lead to."""
    return functools.reduce(getattr, path, env)


class _PlainReader(MujocoReader):
    """Reads an env of no known family, which has its model and data in two attributes."""

    def __init__(self, names: tuple[str, str]) -> None:
        super().__init__()
        self._get = operator.attrgetter(*names)

    def physics(self, env: object) -> tuple[MjModel, MjData]:
        model, data = self._get(env)
        return getattr(model, "ptr", model), getattr(data, "ptr", data)  # dm_control wraps them


def _plain_reader(env: object) -> _PlainReader | None:
    """Return a reader if the env has a model and its data under one of the usual names."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        return None
    for names in _USUAL_NAMES:
        if all(hasattr(env, name) for name in names):
            reader = _PlainReader(names)
            model, data = reader.physics(env)
            if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData):
                return reader
    return None


def _has_own_render(kind: type) -> bool:
    """Say whether the class has a `render` other than Gymnasium's placeholder."""
    module = getattr(getattr(kind, "render", None), "__module__", None)
    return module not in (None, "gymnasium.core")


def names_in_render(kind: type) -> Iterator[str]:
    """Yield the names in the code of the class's `render`, and of the methods that it calls."""
    waiting = ["render"]
    seen = {"render", "_render_callback"}  # the env's reader runs that callback
    while waiting:
        method = waiting.pop()
        for parent in kind.__mro__:
            is_library = parent.__module__.startswith("dm_control.")  # it only takes a callback
            function = vars(parent).get(method)
            if inspect.isfunction(function) and not is_library:
                names = inspect.unwrap(function).__code__.co_names
                yield from names
                waiting += set(names) - seen
                seen.update(names)
