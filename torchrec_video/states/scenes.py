"""The scenes of a clip: how its sidecar describes them, and their models' files."""

from __future__ import annotations

import contextlib
import os
import secrets
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchrec_video.simulators.scene import Scene, View
from torchrec_video.stored.clip import Labels
from torchrec_video.stored.whole_files import write_whole

_SPOOL_BYTES = 2**22
Shapes = dict[str, tuple[int, ...]]


class _Used(NamedTuple):
    scene: Scene
    shapes: Shapes | None  # of its states, which a clip of several scenes fills up to one size


class ClipScenes:
    """Those that a clip's frames have shown so far.

    A long clip may have a model for each episode, so all but the first wait in a nameless file.
    """

    def __init__(self, folder: Path) -> None:
        self.used: list[_Used] = []
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._spooled: dict[str, tuple[int, int]] = {}  # by digest: its start and its size

    def model_of(self, scene: Scene) -> bytes:
        if scene.digest not in self._spooled:
            return scene.model
        start, size = self._spooled[scene.digest]
        self._spool.seek(start)
        return self._spool.read(size)

    def add(self, scene: Scene, choices: View, shapes: Shapes | None = None) -> int:
        """Returns its index."""
        scene = scene.seen_with(choices)
        for index in reversed(range(len(self.used))):
            other, other_shapes = self.used[index]
            if (other.digest, other_shapes, other.view) == (scene.digest, shapes, scene.view):
                return index
        if self.used and scene.digest != self.used[0].scene.digest:
            with contextlib.suppress(OSError):  # with no room it stays in memory
                scene = self._without_model(scene)
        self.used.append(_Used(scene, shapes))
        return len(self.used) - 1

    def _without_model(self, scene: Scene) -> Scene:
        if scene.digest not in self._spooled:
            start = self._spool.seek(0, os.SEEK_END)
            self._spool.write(scene.model)
            self._spool.flush()
            self._spooled[scene.digest] = start, len(scene.model)
        return scene._replace(model=b"")


class ModelFiles:
    """One recorder's in one folder.

    The first is named by its content alone, so that runs share it, and it is never deleted. Further
    ones go with this recorder's last clip that names them, so their names are this recorder's own.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._first: str | None = None
        self._own_word = secrets.token_hex(4)

    def name_of(self, scene: Scene) -> str:
        self._first = self._first or scene.digest
        words = [scene.digest] if scene.digest == self._first else [scene.digest, self._own_word]
        return f"mujoco_{'_'.join(words)}.{'shapes' if scene.is_shapes else 'mjb'}"

    def further(self, scenes: ClipScenes) -> list[str]:
        names = {scene.digest: self.name_of(scene) for scene, _ in scenes.used}
        return [name for digest, name in names.items() if digest != self._first]

    def described(self, scenes: ClipScenes) -> dict[str, Any]:
        """For the sidecar's `replay`."""
        described = [
            {"model": self.name_of(scene), "version": scene.version}
            | {"camera_names": scene.camera_names, "view": scene.view}
            | ({"shapes": shapes} if shapes else {})
            for scene, shapes in scenes.used
        ]
        fields: dict[str, Any] = {"mujoco": described[0]} if described else {}
        return fields | ({"more_scenes": described[1:]} if described[1:] else {})

    def save(self, scenes: ClipScenes) -> None:
        for scene, _ in scenes.used:
            file = self._folder / self.name_of(scene)
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                write_whole(file, scenes.model_of(scene))


def shared_labels(scenes: Sequence[Scene]) -> Labels:
    """Those that all these scenes agree on."""
    first = scenes[0].labels if scenes else {}
    return {key: x for key, x in first.items() if all(s.labels.get(key) == x for s in scenes)}
