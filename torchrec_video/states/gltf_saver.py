"""Saving scenes and poses for 3D, which a process of their own makes."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchrec_video.render.gltf_maker import ClipRequest, GltfMaker, SceneRequest
from torchrec_video.states.process import START_SECONDS, DrawFailed, DrawingProcess, ProcessLost
from torchrec_video.stored import gltf
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.states import scenes_in
from torchrec_video.stored.whole_files import write_whole

_SECONDS_A_POSE = 1.0  # after which the process is taken to hang
_MAX_LOSSES = 3


def request_for(
    clip: Clip, numbers: Path, recipe: dict[str, Any], envs: list[int] | None
) -> ClipRequest:
    """Describe a stored clip. `envs` are those of a grid's cells."""
    models = gltf.models_in(numbers.parent, recipe)
    return ClipRequest(numbers, recipe, models, envs or [clip.env or 0], clip.num_frames, clip.fps)


class GltfSaver:
    """Writes the files, for one thread. Its process runs from its first use until `close`."""

    def __init__(self, is_unwanted: Callable[[], bool]) -> None:
        self._process = DrawingProcess(pickle.dumps(GltfMaker()), is_unwanted, is_for_3d=True)
        self._checked: set[Path] = set()
        self._losses = 0

    def close(self) -> None:
        self._process.close()
        self._checked.clear()

    def save_clip(self, request: ClipRequest) -> None:
        """Save whichever of its scenes and its poses are missing or damaged."""
        self.save_scenes(request)
        if not gltf.is_whole(poses := gltf.poses_of(request.numbers)):
            _write_beside(request.numbers, poses, self.make(request))

    def save_scenes(self, request: ClipRequest) -> None:
        for model, described in zip(request.models, scenes_in(request.recipe), strict=True):
            scene = gltf.scene_of(model)
            if not (scene.exists() if scene in self._checked else gltf.is_whole(scene)):
                _write_beside(model, scene, self._ask(SceneRequest(model, described), 0))
            self._checked.add(scene)

    def make(self, request: ClipRequest) -> bytes:
        """Return a clip's poses, or the whole file that the request asks for."""
        return self._ask(request, request.frames * len(request.envs))

    def _ask(self, request: SceneRequest | ClipRequest, poses: int) -> bytes:
        if self._losses >= _MAX_LOSSES:
            raise DrawFailed(f"The process for 3D has crashed {_MAX_LOSSES} times in a row.")
        try:
            answer = self._process(request, START_SECONDS + poses * _SECONDS_A_POSE)
        except ProcessLost:
            self._losses += 1
            raise
        self._losses = 0
        return answer.tobytes()


def _write_beside(source: Path, file: Path, data: bytes) -> None:
    """Write a file that must not outlast its source, which `Keep` may delete at any time."""
    write_whole(file, data)
    if not source.exists():
        file.unlink(missing_ok=True)
