"""Going on where the same command stopped, when it is started again into the same folder."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import secrets
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path

from torchrec_video.deliver import names
from torchrec_video.launch import job
from torchrec_video.launch.role import Role
from torchrec_video.recording import Recording
from torchrec_video.stored.counts import read_counts
from torchrec_video.stored.recorder_files import COUNTS, parse_name
from torchrec_video.stored.sidecar import read_sidecar, sidecar_names
from torchrec_video.threads.shutdown import ExitHook

_LOCKS = ".jobs"
_SECONDS_BETWEEN_SAVES = 30.0


@functools.cache
def name_of_job(process: int) -> str:
    """Return a name that this process shares only with its earlier runs that have ended.

    It holds a lock on that name for as long as it lives, so the same command beside it gets
    another. Where there are no locks, the name is new.
    """
    command = repr((os.environ.get(job.COMMAND), sys.argv)).encode(errors="backslashreplace")
    digest = hashlib.blake2s(command, digest_size=5).hexdigest()
    with contextlib.suppress(ImportError, OSError):
        import fcntl

        (folder := Path(os.environ[job.FOLDER], _LOCKS)).mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            file = folder / _own_name(f"{digest}{number}", "lock")
            handle = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return f"{digest}{number}"
            except BlockingIOError:
                os.close(handle)
    return secrets.token_hex(6)


def _own_name(name: str, ending: str) -> str:
    """Add the process's place in its job."""
    parts = name, f"rank{names.rank() or 0}", names.worker()
    return f"{'-'.join(filter(None, parts))}.{ending}"


class StepsFile:
    """Keeps the steps of one batch, whose clips may be half an hour apart."""

    def __init__(self, batch_number: int, steps: Callable[[], int]) -> None:
        name = _own_name(name_of_job(os.getpid()), f"{batch_number}.steps")
        self._file, self._steps = Path(os.environ[job.FOLDER], _LOCKS, name), steps
        self._save_at = time.monotonic() + _SECONDS_BETWEEN_SAVES
        self._exit_hook = ExitHook(self._save)
        self._process = os.getpid()

    def read(self) -> int:
        try:
            return int(self._file.read_text())
        except (OSError, ValueError):
            return 0

    def save_if_due(self) -> None:
        if time.monotonic() > self._save_at:
            self._save()

    def close(self) -> None:
        self._save()
        self._exit_hook.cancel()

    def _save(self) -> None:
        self._save_at = time.monotonic() + _SECONDS_BETWEEN_SAVES
        if os.getpid() == self._process:  # and not a fork of it
            with contextlib.suppress(OSError):
                self._file.write_text(str(self._steps()))


def go_on_after_restart(
    recordings: list[Recording], batch_number: int, role: Role
) -> StepsFile | None:
    """Give those with `Keep(resume=True)` their earlier runs' steps, as they take their clips."""
    resuming = [x for x in recordings if x.settings.retention and x.settings.retention.resume]
    if not resuming:
        return None
    file = StepsFile(batch_number, lambda: role.steps)
    prefixes = {
        place / names.safe_path(recording.settings.tag)
        for recording in resuming
        for place in recording.settings.places
        if isinstance(place, Path) and recording.settings.step is None
    }
    # After a kill, the clips and the counts may reach further than the file.
    if steps := max(file.read(), _steps_shown(name_of_job(os.getpid()), prefixes)):
        role.go_on_from(steps)
        for recording in resuming:
            recording.restore(steps, [])
    return file


def _steps_shown(name: str, prefixes: Collection[Path]) -> int:
    """Count the steps that the job's earlier runs show, under these folders and tags."""
    steps = [0]
    for prefix in prefixes:
        files = os.listdir(prefix.parent) if prefix.parent.is_dir() else []
        for file in files:
            if (
                (parts := parse_name(file, COUNTS))
                and parts.tag == prefix.name
                and name in parts.id
            ):
                with contextlib.suppress(OSError, ValueError):  # what is damaged is left alone
                    steps += [line.last_step + 1 for line in read_counts(prefix.parent / file)]
        for file in sidecar_names([x for x in files if x.startswith(prefix.name)]):
            with contextlib.suppress(OSError, ValueError):
                sidecar = read_sidecar(str(prefix.parent / file), or_undrawn=True)
                if (
                    sidecar
                    and sidecar.job == name
                    and Path(sidecar.base_tag or "").name == prefix.name
                ):
                    clip = sidecar.clip
                    steps.append(clip.step + clip.num_frames - (clip.event_frame or 0))
    return max(steps)
