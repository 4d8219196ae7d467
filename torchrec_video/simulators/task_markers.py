"""What a simulator's own picture shows of a task's commands, as numbers that are drawn later.

Its own drawing reads the live state and waits for the device, so it cannot serve.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torchrec_video.simulators.reader import OWN_STATE

Described = dict[str, Any]  # a marker in a scene's view
Read = Callable[[Any, Any], Any]  # takes the env and the command's term
Marker = tuple[Described, dict[str, Read]]  # with what reads each of its arrays
Kinds = Mapping[str, Callable[[Any], list[Marker]]]  # by the name of a command's class


class TaskMarkers:
    """The markers of the commands that have `debug_vis`.

    Attributes:
        described: For the scene's view. Each names the arrays of `read` that place it.
    """

    def __init__(self, env: Any, drawing_method: str, kinds: Kinds) -> None:
        """A command is of the kind of the class that it has its `drawing_method` from."""
        self._drawing_method, self._kinds = drawing_method, kinds
        self.described: list[Described] = []
        self._reads: dict[str, tuple[str, Read]] = {}  # by the array's name, with its command's
        self._warnings: list[str] = []
        manager: Any = getattr(env, "command_manager", None)
        for name in getattr(manager, "active_terms", ()):
            try:
                if (term := manager.get_term(name)).cfg.debug_vis:
                    self._add(env, name, term)
            except Exception as error:
                self._warnings.append(
                    f"Replay.mujoco cannot draw the markers of the command {name!r} ({error}). "
                    f"Give them with markers=. {OWN_STATE}"
                )

    def read(self, env: Any, warn: Callable[[str], None]) -> dict[str, Any]:
        while self._warnings:
            warn(self._warnings.pop())
        return {
            name: read(env, env.command_manager.get_term(command))
            for name, (command, read) in self._reads.items()
        }

    def _add(self, env: Any, command: str, term: Any) -> None:
        drawing = (kind for kind in type(term).__mro__ if self._drawing_method in vars(kind))
        kind = next(drawing).__name__
        if kind == "CommandTerm":  # which draws nothing
            return
        if kind not in self._kinds:
            raise ValueError(f"{kind} draws them itself")
        for marker, reads in self._kinds[kind](term):
            for read in reads.values():
                read(env, term)  # so that another version fails here, and not in a step
            names = {
                part: f"{command}.{marker['kind']}{len(self.described)}.{part}" for part in reads
            }
            self._reads |= {names[part]: (command, read) for part, read in reads.items()}
            self.described.append(marker | {"arrays": names})


def sphere(radius: float, colour: Any, read: Read) -> Marker:
    return {"kind": "sphere", "radius": radius, "colour": list(map(float, colour))}, {"at": read}
