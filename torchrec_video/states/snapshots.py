"""The job's side of Live: saving its newest steps for as long as a page looks."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import secrets
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchrec_video.deliver import names
from torchrec_video.deliver.delivery import Ending
from torchrec_video.deliver.protocol import Destination
from torchrec_video.render.gltf_maker import ClipRequest
from torchrec_video.states.folder import StatesFolder
from torchrec_video.states.gltf_stage import GltfStage
from torchrec_video.states.process import DrawFailed, Stopped
from torchrec_video.states.saving import StatesFiles
from torchrec_video.stored import gltf
from torchrec_video.stored.snapshots import (
    ENDING,
    FOLDER,
    SECONDS_BETWEEN,
    WATCH,
    Header,
    Snapshot,
    remove_all,
    write_snapshot,
)
from torchrec_video.stored.whole_files import write_whole

_PATIENCE_SECONDS = 8.0  # for a renewal. After that the server is gone, and cannot clean up
_EARLY_SECONDS = 0.25  # as the job looks only twice a second


class _Renewal(NamedTuple):
    modified_ns: int
    seen_at: float  # by this process's clock, as a file server's may differ


class Snapshots:
    """Hears of a page in a recorder's folders, and answers it."""

    def __init__(
        self, destinations: Sequence[Destination], tag: str, stage: GltfStage | None
    ) -> None:
        """`stage` is `None` for a recorder that has no history of MuJoCo's states."""
        self._folders = {folder: to for to in destinations for folder in to.folders()}
        self._header = Header(tag, socket.gethostname(), os.getpid())
        self._stage = stage
        self._name = secrets.token_hex(6) + ENDING
        self._renewals: dict[Path, _Renewal] = {}
        self._watched: Path | None = None  # the folder that it has answered in last
        self._due = 0.0
        self._frames_so_far = 0
        self._is_saving = False
        self._own_models: list[set[Path]] = []  # those that only the newest snapshots show

    def is_due(self, frames_so_far: int) -> bool:
        """Say whether a snapshot must be taken now. Call it on the env's thread."""
        now = time.monotonic()
        if now < self._due or self._is_saving:
            return False
        watched = [folder for folder in self._folders if self._is_watched(folder, now)]
        if not watched or names.rank():
            return False
        self._watched, self._due = watched[0], now + SECONDS_BETWEEN - _EARLY_SECONDS
        self._frames_so_far = frames_so_far
        if self._stage is None:
            with contextlib.suppress(OSError):  # the page may have closed just now
                write_snapshot(watched[0] / FOLDER / self._name, Snapshot(self._header))
        return self._stage is not None

    def save(self, files: StatesFiles, ending: Ending) -> None:
        """Queue a snapshot whose frames have all been added."""
        assert self._stage is not None
        self._is_saving = True
        self._stage.worker.submit(self._save_quietly, files, ending, self._frames_so_far)

    def close(self) -> None:
        """Take the answer away, which tells the page that the job has ended."""
        if self._watched:
            with contextlib.suppress(OSError):
                (self._watched / FOLDER / self._name).unlink()
            self._watched = None

    def _is_watched(self, folder: Path, now: float) -> bool:
        try:
            modified_ns = os.stat(f"{folder}/{FOLDER}/{WATCH}").st_mtime_ns
        except OSError:
            return False
        known = self._renewals.get(folder)
        if known is None or known.modified_ns != modified_ns:
            known = self._renewals[folder] = _Renewal(modified_ns, now)
        if is_abandoned := now > known.seen_at + _PATIENCE_SECONDS:
            remove_all(folder)
        return not is_abandoned

    def _save_quietly(self, files: StatesFiles, ending: Ending, frames_so_far: int) -> None:
        """Live must never trouble the job. What fails here fails for its clips too, which warn."""
        watched = self._watched
        try:
            with contextlib.suppress(OSError, Stopped):
                if watched:
                    self._save_or_say_so(watched, files, ending, frames_so_far)
        finally:
            self._is_saving = False

    def _save_or_say_so(
        self, watched: Path, files: StatesFiles, ending: Ending, frames_so_far: int
    ) -> None:
        try:
            snapshot = self._snapshot(watched, files, ending, frames_so_far)
        except DrawFailed:
            if not (watched / FOLDER / self._name).with_suffix(".npz").exists():
                return  # the page has closed
            snapshot = Snapshot(dataclasses.replace(self._header, has_failed=True))
        write_snapshot(watched / FOLDER / self._name, snapshot)

    def _snapshot(
        self, watched: Path, files: StatesFiles, ending: Ending, frames_so_far: int
    ) -> Snapshot:
        folder, hidden, clip = self._folders[watched], watched / FOLDER, files.so_far
        assert self._stage is not None
        assert isinstance(folder, StatesFolder)
        numbers = (hidden / self._name).with_suffix(".npz")
        for error in files.numbers.write([numbers]).values():
            raise error
        recipe = folder.models.described(files.scenes) | {"paths": files.paths()}
        models = self._models_of(files, folder, hidden)
        envs = ending.envs or [0]
        request = ClipRequest(numbers, recipe, models, envs, clip.num_frames, clip.fps)
        self._stage.saver.save_scenes(request)
        poses = self._stage.saver.make(request)
        header = dataclasses.replace(
            self._header,
            frames=clip.num_frames,
            fps=clip.fps,
            step=clip.step,
            frames_so_far=frames_so_far,
            envs=envs,
            scenes=[os.path.relpath(gltf.scene_of(model), hidden) for model in models],
            labels=ending.labels,
        )
        return Snapshot(header, numbers.read_bytes(), poses)

    def _models_of(self, files: StatesFiles, folder: StatesFolder, hidden: Path) -> list[Path]:
        """Return the file of each scene. One that no clip has saved goes into the hidden folder."""
        models = []
        for scene, _ in files.scenes.used:
            model = folder.prefix.parent / folder.models.name_of(scene)
            if not model.exists() and not (model := hidden / model.name).exists():
                write_whole(model, files.scenes.model_of(scene))
            models.append(model)
        self._own_models.append({model for model in models if model.parent == hidden})
        if len(self._own_models) > 2:
            for old in self._own_models.pop(0).difference(*self._own_models):
                old.unlink(missing_ok=True)
                gltf.scene_of(old).unlink(missing_ok=True)
        return models
