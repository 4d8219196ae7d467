"""Rendering the first env of any batch from its base env, with or without a `render_mode`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from torchrec_video.simulators.finding import names_in_render
from torchrec_video.simulators.hooks import call_before
from torchrec_video.simulators.layers import kinds_of, layers_of, torchrls_inner_env
from torchrec_video.simulators.members import has_members, on_first_member
from torchrec_video.simulators.rate import metadata_of
from torchrec_video.simulators.traces.render import leaving_no_trace

_MODE = "rgb_array"
# A `render` that offers no modes, and whose code has one of these names, is not just a picture.
_SIDE_EFFECTS = frozenset(
    (
        *("print", "pprint", "write", "info", "input", "sleep", "save", "savefig", "imwrite"),
        *("show", "imshow", "pause", "ion", "waitKey", "set_mode", "Tk", "launch_passive"),
    )
)


class CannotRender(Exception):
    """Says why an env has no picture."""


class FirstPicture:
    """A `render=` function that serves only a batch's first env, or a single env."""

    def __call__(self, env: object) -> object:
        return _first_picture(env, at_end=False)

    def at_end(self, env: object) -> object:
        """Return the picture from before any reset within the last step.

        That is kept only if the step before it was rendered.
        """
        return _first_picture(env, at_end=True)


class _LastPicture:
    """Renders an env just before its next reset, once."""

    def __init__(self, base: object) -> None:
        self.picture: object = None  # or the error that took its place
        self.has_reset = False
        self._undo = call_before(base, "reset", self._keep)

    def _keep(self, base: object) -> None:
        self._undo()
        self.has_reset = True
        try:
            picture = _render(base)
            self.picture = picture.copy() if hasattr(picture, "copy") else picture
        except Exception as error:  # raised where the picture is asked for
            self.picture = error


_last_pictures: dict[int, _LastPicture] = {}  # by the base env's id


def _first_picture(env: Any, at_end: bool, is_member: bool = False) -> object:
    base = _base_of(env)
    if has_members(base):
        is_torchrl = "EnvBase" in kinds_of(base)  # whose members are reset only when told to
        ask = functools.partial(_first_picture, at_end=at_end, is_member=not is_torchrl)
        # One item for each env says that this is no viewport. Only the first is ever read.
        picture = on_first_member(base, ask)
        if isinstance(picture, list | tuple):
            picture = picture[0]
        return [picture] * math.prod(base.batch_size if is_torchrl else [base.num_envs])
    last = _last_pictures.get(id(base))
    if at_end and last and last.has_reset:
        if isinstance(last.picture, Exception):
            raise last.picture
        return last.picture
    if is_member and (last is None or last.has_reset):
        if last is None:
            weakref.finalize(base, _last_pictures.pop, id(base), None).atexit = False
        _last_pictures[id(base)] = _LastPicture(base)
    picture = _render(base)
    if "env_index" in _parameters_of(type(base).render):  # VMAS, which shows the first
        return [picture] * base.num_envs
    return picture


def stacks_frames(env: object) -> bool:
    """Say whether a wrapper gives its observations a first axis of frames."""
    layers = list(layers_of(env))
    if any(kind.startswith("FrameStack") for layer in layers for kind in kinds_of(layer)):
        return True
    return has_members(layers[-1]) and on_first_member(layers[-1], stacks_frames)


def _base_of(env: Any) -> Any:
    """Return the env inside all wrappers and transforms, or the batch that has members."""
    if "torchrl.EnvBase" in kinds_of(env):
        while "TransformedEnv" in kinds_of(env):
            env = env.base_env
        if has_members(env) or (inner := torchrls_inner_env(env)) is None:
            return env
        env = inner
    return getattr(env, "unwrapped", env)


def _render(base: Any) -> Any:
    render = getattr(type(base), "render", None)
    if render is None or render.__module__.startswith("gymnasium.core"):
        raise CannotRender("it has no render()")
    mode = getattr(base, "render_mode", None)
    if mode == "human":
        raise CannotRender("its render_mode is 'human'")
    metadata = metadata_of(base)
    offered = metadata.get("render_modes") or metadata.get("render.modes") or ()
    kind: type = type(base)
    if mode != _MODE and _MODE not in offered and (offered or _has_side_effects(kind)):
        raise CannotRender(f"it does not offer the render mode {_MODE!r}")
    options = {"mode": _MODE} if "mode" in _parameters_of(render) else {}
    with leaving_no_trace(base), _in_mode(base, _MODE if _MODE in offered else mode):
        picture = base.render(**options)
    if picture is None or isinstance(picture, str):
        raise CannotRender("its render() gives no image")
    return picture


@functools.lru_cache(64)
def _parameters_of(method: Callable[..., object]) -> frozenset[str]:
    return frozenset(inspect.signature(method).parameters)


@functools.lru_cache(64)
def _has_side_effects(kind: type) -> bool:
    return not _SIDE_EFFECTS.isdisjoint(names_in_render(kind))


@contextlib.contextmanager
def _in_mode(base: object, mode: str | None) -> Iterator[None]:
    """Give the env this `render_mode` for the block, and then the one that it had."""
    if getattr(base, "render_mode", None) == mode:
        yield
        return
    attributes = vars(base)
    own = {name: x for name, x in attributes.items() if name == "render_mode"}
    try:
        attributes["render_mode"] = mode
        yield
    finally:
        if own:
            attributes.update(own)
        else:
            del attributes["render_mode"]
