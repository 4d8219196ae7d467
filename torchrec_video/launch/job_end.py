"""A small process that outlives the job, for a command that is no Python or that is killed."""

from __future__ import annotations

import contextlib
import os
import shutil
import time

import psutil

from torchrec_video.launch import job

_SECONDS_TO_IMPORT_A_LIBRARY = 20
_SECONDS_TO_BUILD_AN_ENV = 600  # a simulator may first compile for minutes


def main() -> None:
    command = psutil.Process(int(os.environ[job.PROCESS]))
    if os.fork():
        os._exit(0)
    began = time.monotonic()
    with contextlib.suppress(psutil.Error):
        while command.is_running() and command.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
            _say_if_nothing_comes(time.monotonic() - began)
    job.say_if_nothing_was_found()
    shutil.rmtree(os.environ[job.NOTES], ignore_errors=True)


def _say_if_nothing_comes(seconds: float) -> None:
    """Tell early of a job that is not recorded, as its end may be days away."""
    if seconds < _SECONDS_TO_IMPORT_A_LIBRARY or not os.environ[job.NOTES]:
        return
    is_starting = seconds < _SECONDS_TO_BUILD_AN_ENV and job.has_note(job.KNOWN_LIBRARY)
    if not (is_starting or job.has_note(job.OUTCOME)):
        job.say_once(f"has found no env so far, and goes on looking. {job.KNOWN_ENVS}", "so far")


if __name__ == "__main__":
    main()
