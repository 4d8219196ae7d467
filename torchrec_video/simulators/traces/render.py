"""Rendering an env so that neither it nor its process shows a trace of that."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from torchrec_video.simulators.layers import kinds_of, layers_of
from torchrec_video.simulators.traces.random_states import (
    Path,
    find_generators,
    keeping_global_random_states,
    keeping_random_states,
)
from torchrec_video.simulators.traces.renderer import keeping_it_picklable
from torchrec_video.simulators.traces.signals import keeping_signal_handlers

# Or SDL would swallow a SIGTERM until its handler is undone, and pygame would print a greeting.
_QUIET_START = {"SDL_NO_SIGNAL_HANDLERS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
_WITHOUT_SCREEN = {"SDL_VIDEODRIVER": "dummy"}  # or its search for one prints an error


class _Rendered:
    """Holds how often one env has been rendered, and where its random generators are."""

    def __init__(self) -> None:
        self.count = 0
        self.generators: list[Path] = []


_rendered: dict[int, _Rendered] = {}  # by the env's id
_thread = threading.local()


@contextlib.contextmanager
def keeping_process() -> Iterator[None]:
    """Keep the signal handlers and the global random states. Once around a batch is enough."""
    if getattr(_thread, "keeps_process", False):
        yield
        return
    try:
        _thread.keeps_process = True
        with keeping_signal_handlers(), keeping_global_random_states():
            yield
    finally:
        _thread.keeps_process = False


@contextlib.contextmanager
def leaving_no_trace(env: object) -> Iterator[None]:
    """Keep the process as it is, and the innermost env's random states and pickles."""
    *_, base = layers_of(env)
    rendered = _rendered_of(base)
    rendered.count += 1
    if rendered.count.bit_count() == 1:  # ever more seldom, as a search takes a millisecond
        rendered.generators = find_generators(base)
    variables = _variables_of_first_render() if rendered.count == 1 else {}
    with (
        keeping_process(),
        _setting_variables(variables),
        keeping_random_states(base, rendered.generators),
        keeping_it_picklable(base),
    ):
        yield


def render(env: object, **options: object) -> Any:
    """Call the env's `render`, and leave no trace."""
    with leaving_no_trace(env):
        return inside_collection(env).render(**options)


def render_mode_of(env: object) -> str | None:
    """Return the mode of the env that `render` calls."""
    return getattr(inside_collection(env), "render_mode", None)


def inside_collection(env: object) -> Any:
    """Return the env inside Gymnasium's `RenderCollection`, or `env` if it has no such wrapper.

    That wrapper's `render` would empty the env's own list.
    """
    for layer in layers_of(env):
        if "gymnasium.RenderCollection" in kinds_of(layer):
            return layer.env
    return env


def _rendered_of(env: object) -> _Rendered:
    """Return what is known of the env, which is kept for as long as it lives."""
    if id(env) not in _rendered:
        try:
            weakref.finalize(env, _rendered.pop, id(env)).atexit = False
        except TypeError:  # it has no weak references
            return _Rendered()
        _rendered[id(env)] = _Rendered()
    return _rendered[id(env)]


def _variables_of_first_render() -> dict[str, str]:
    has_screen = sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY")))
    return _QUIET_START if has_screen else _QUIET_START | _WITHOUT_SCREEN


@contextlib.contextmanager
def _setting_variables(variables: dict[str, str]) -> Iterator[None]:
    """Set those of the environment variables that are not set, for the block."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    try:
        os.environ.update(added)
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
