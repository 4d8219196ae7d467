"""Going on where the same command stopped, when it is started again into the same folder."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import secrets
import sys
from collections.abc import Collection
from pathlib import Path

from torchrec_video.counts import read_counts, tag_of_counts
from torchrec_video.deliver import names
from torchrec_video.launch import job
from torchrec_video.sidecar import read_sidecar, sidecar_names

_LOCKS = ".jobs"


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
            file = folder / f"{digest}{number}-{names.rank()}-{names.worker()}"
            handle = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return f"{digest}{number}"
            except BlockingIOError:
                os.close(handle)
    return secrets.token_hex(6)


def steps_so_far(name: str, prefixes: Collection[Path]) -> int:
    """Count the steps that the job's earlier runs show, under these folders and tags."""
    steps = [0]
    for prefix in prefixes:
        files = os.listdir(prefix.parent) if prefix.parent.is_dir() else []
        for file in files:
            if tag_of_counts(file) == prefix.name and name in file:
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
