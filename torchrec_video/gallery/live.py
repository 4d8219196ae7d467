"""The server's side of Live: asking a job for its newest steps, and passing them on."""

from __future__ import annotations

import base64
import contextlib
import socket
import threading
import time
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from torchrec_video.gallery import UsageError, arrays
from torchrec_video.gallery.catalog import Catalog, SceneFile, short_id
from torchrec_video.stored import snapshots
from torchrec_video.stored.snapshots import Snapshot, read_snapshot

_SECONDS_WITHOUT_A_PAGE = 3.0  # then the hidden folders go, which stops the jobs
_SECONDS_TO_A_PAUSE = 5.0
_SECONDS_BETWEEN_RENEWALS = 1.0


class _Answer(NamedTuple):
    """The newest that one recorder has written."""

    folder: Path
    version: str
    seen_at: float
    snapshot: Snapshot


class Live:
    """Renews the jobs' file for as long as a page asks. Any thread may call it.

    Attributes:
        scenes: Those of the snapshots, by their ids.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.scenes: dict[str, SceneFile] = {}
        self._catalog = catalog
        self._lock = threading.Lock()
        self._renewed: dict[Path, float] = {}  # when, for each folder that is watched
        self._answers: dict[str, _Answer] = {}  # by their source, which is a recorder
        self._unwatched: dict[str, _Answer] = {}  # the last ones, whose files we have removed
        self._timer: threading.Timer | None = None

    def look(self, run: str | None, source: str | None, version: str | None) -> dict[str, Any]:
        """Return the state of the job, and its snapshot if that is newer than `version`.

        A page begins with no `source`, and then stays with the one that it was given.
        """
        with self._lock:
            followed = self._answers.get(source or "") or self._unwatched.get(source or "")
            folders = [followed.folder] if followed else self._catalog.recorder_folders(run)
            self._renew(folders)
            found = {name: x for folder in folders for name, x in self._read(folder).items()}
            frames = {name: x.snapshot.header.frames_so_far for name, x in found.items()}
            with_states = [name for name in sorted(found) if found[name].snapshot.header.frames]
            source = source or max(with_states, key=frames.__getitem__, default=None)
            if source is None and any(x.snapshot.header.has_failed for x in found.values()):
                return {"state": "failed"}
            if source is None:
                return {"state": "no states" if found else "no answer"}
            if source not in found:
                waits = source in self._unwatched and _may_run(self._unwatched[source])
                return {"state": "paused" if waits else "ended"}
            self._unwatched.pop(source, None)
            if (answer := found[source]).snapshot.header.has_failed:
                return {"state": "failed"}
            is_paused = time.monotonic() > answer.seen_at + _SECONDS_TO_A_PAUSE
            state = {"state": "paused" if is_paused else "running", "source": source}
            return state if answer.version == version else state | {"clip": self._row(answer)}

    def stop(self) -> None:
        """Remove all that Live has put into the folders."""
        self._remove_unwatched(0)

    def _renew(self, folders: list[Path]) -> None:
        now, failure = time.monotonic(), "There is no such run."
        for folder in folders:
            try:
                if now > self._renewed.get(folder, 0) + _SECONDS_BETWEEN_RENEWALS:
                    (folder / snapshots.FOLDER).mkdir(exist_ok=True)
                    (folder / snapshots.FOLDER / snapshots.WATCH).touch()
                    self._renewed[folder] = now
            except OSError as error:  # an archived run may be read-only
                failure = (
                    f"Cannot write {error.filename}: {error.strerror}. Serve as the job's user."
                )
        self._start_timer()
        if self._renewed.keys().isdisjoint(folders):
            raise UsageError(failure)

    def _start_timer(self) -> None:
        if self._timer is None and self._renewed:
            self._timer = threading.Timer(1, self._remove_unwatched, [_SECONDS_WITHOUT_A_PAGE])
            self._timer.daemon = True
            self._timer.start()

    def _remove_unwatched(self, seconds: float) -> None:
        with self._lock:
            for folder, renewed in list(self._renewed.items()):
                if time.monotonic() >= renewed + seconds:
                    snapshots.remove_all(folder)
                    if not (folder / snapshots.FOLDER / snapshots.WATCH).exists():
                        del self._renewed[folder]
            for source, answer in list(self._answers.items()):
                if answer.folder not in self._renewed:
                    header = self._answers.pop(source).snapshot.header
                    self._unwatched[source] = answer._replace(snapshot=Snapshot(header))
            self._timer = None
            self._start_timer()

    def _read(self, folder: Path) -> dict[str, _Answer]:
        """Return the answers there, without those of a job that was killed."""
        found = {}
        for file in (folder / snapshots.FOLDER).glob(f"*{snapshots.ENDING}"):
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile):
                version, answer = str(file.stat().st_mtime_ns), self._answers.get(file.stem)
                if answer is None or answer.version != version:
                    answer = _Answer(folder, version, time.monotonic(), read_snapshot(file))
                    self._answers[file.stem] = answer
                if _may_run(answer):
                    found[file.stem] = answer
        return found

    def _row(self, answer: _Answer) -> dict[str, Any]:
        """Describe a snapshot as the page has a clip, with its numbers and poses inside."""
        header, numbers, poses = answer.snapshot
        roots = dict(zip(self._catalog.roots, self._catalog.names, strict=True))
        root = next(root for root in roots if answer.folder.is_relative_to(root))
        paths = [(answer.folder / snapshots.FOLDER / x).resolve() for x in header.scenes]
        ids = [short_id(Path(roots[root], path.relative_to(root)).as_posix()) for path in paths]
        self.scenes |= {id: SceneFile(id, root, path) for id, path in zip(ids, paths, strict=True)}
        described = arrays.describe_snapshot(numbers, header.labels)
        return {
            "id": answer.version,
            "run": Path(roots[root], answer.folder.relative_to(root)).as_posix(),
            "tag": header.tag,
            "file": header.tag,
            "step": header.step,
            "fps": header.fps,
            "num_frames": header.frames,
            "framesSoFar": header.frames_so_far,
            "info": {},
            "scenes": ids,
            "numbers": {"arrays": described, "envs": header.envs},
            "poses": base64.b64encode(poses).decode(),
            **dict.fromkeys(("isLive", "undrawn", "hasNumbers"), True),
        }


def _may_run(answer: _Answer) -> bool:
    """Say whether its job is running, or is on another machine."""
    header = answer.snapshot.header
    if header.host != socket.gethostname():
        return True
    try:
        return psutil.Process(header.process).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
