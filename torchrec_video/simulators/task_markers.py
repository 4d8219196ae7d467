"""What a simulator's own picture shows of a task's commands, as numbers that are drawn later.

Its own drawing reads the live state and waits for the device, so it cannot serve.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from torchrec_video.simulators.reader import OWN_STATE
from torchrec_video.simulators.scene import MarkerView

if TYPE_CHECKING:  # any env's worker imports this file, and may have no other need for torch
    from torch import Tensor

Read = Callable[[Any, Any], "Tensor"]  # takes the env and the command's term


class Marker(NamedTuple):
    """Holds how a marker looks, and how to read the arrays that place it."""

    view: MarkerView  # without its `arrays`
    reads: dict[str, Read]  # by the name of the marker's part


# For the name of a command's class, the function that gives the markers of such a term.
Kinds = Mapping[str, Callable[[Any], list[Marker]]]


class _Source(NamedTuple):
    """Says where one array of a state's `task` comes from."""

    command: str
    read: Read


class TaskMarkers:
    """Describes and reads the markers of the commands that have `debug_vis`.

    A command is of the kind of the class that it has its `drawing_method` from.

    Attributes:
        described: For the scene's view. Each names the arrays of `read` that place it.
    """

    def __init__(self, env: Any, drawing_method: str, kinds: Kinds) -> None:
        self._drawing_method = drawing_method
        self._kinds = kinds
        self.described: list[MarkerView] = []
        self._sources: dict[str, _Source] = {}  # by the array's name
        self._warnings: list[str] = []
        manager: Any = getattr(env, "command_manager", None)
        for name in getattr(manager, "active_terms", ()):
            try:
                term = manager.get_term(name)
                if term.cfg.debug_vis:
                    self._add(env, name, term)
            except Exception as error:
                self._warnings.append(
                    f"Replay.mujoco cannot draw the markers of the command {name!r} ({error}). "
                    f"Give them with markers=. {OWN_STATE}"
                )

    def read(self, env: Any, warn: Callable[[str], None]) -> dict[str, Tensor]:
        """Return a state's `task`. The first call warns of the commands that cannot be drawn."""
        while self._warnings:
            warn(self._warnings.pop())
        return {
            name: read(env, env.command_manager.get_term(command))
            for name, (command, read) in self._sources.items()
        }

    def _add(self, env: Any, command: str, term: Any) -> None:
        """Add the markers of one command, or raise if they are of no known kind."""
        drawing = (kind for kind in type(term).__mro__ if self._drawing_method in vars(kind))
        kind = next(drawing).__name__
        if kind == "CommandTerm":  # which draws nothing
            return
        if kind not in self._kinds:
            raise ValueError(f"{kind} draws them itself")
        for marker in self._kinds[kind](term):
            for read in marker.reads.values():
                read(env, term)  # so that another version fails here, and not in a step
            prefix = f"{command}.{marker.view['kind']}{len(self.described)}"
            arrays = {}
            for part, read in marker.reads.items():
                name = f"{prefix}.{part}"
                arrays[part] = name
                self._sources[name] = _Source(command, read)
            self.described.append(marker.view | {"arrays": arrays})


def sphere(radius: float, colour: Iterable[float], read: Read) -> Marker:
    """Return a marker that is a ball at the position that `read` gives."""
    view: MarkerView = {"kind": "sphere", "radius": radius, "colour": list(map(float, colour))}
    return Marker(view, {"at": read})
