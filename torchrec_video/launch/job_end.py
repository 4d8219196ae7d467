"""A small process that outlives the job, for a command that is no Python or that is killed."""

from __future__ import annotations

import contextlib
import os
import shutil
import time

import psutil

from torchrec_video.launch import job


def main() -> None:
    command = psutil.Process(int(os.environ[job.PROCESS]))
    if os.fork():
        os._exit(0)
    with contextlib.suppress(psutil.Error):
        while command.is_running() and command.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    job.say_if_nothing_was_found()
    shutil.rmtree(os.environ[job.NOTES], ignore_errors=True)


if __name__ == "__main__":
    main()
