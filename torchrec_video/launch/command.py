"""Becoming the user's command, with the variables that make its Pythons record."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from torchrec_video.launch import job
from torchrec_video.threads.processes import command_for

_STARTUP = Path(__file__).with_name("startup")


def variables(
    to: str | None, recorder: str | None, wandb: bool, tensorboard: bool
) -> dict[str, str]:
    """Paths are absolute, as the job may change its folder."""
    own = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"
    folder = Path("videos", own) if to is None else Path(to).expanduser()
    if to == "" or "://" in (to or "") or (folder.exists() and not folder.is_dir()):
        raise ValueError(f"--to must be a local folder, got {to!r}.")
    paths = [str(_STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "PYTHONPATH": os.pathsep.join(paths),
        job.FOLDER: str(folder.absolute()),
        job.RECORDER: "" if recorder is None else _checked_function(recorder),
        job.WANDB: "1" if wandb else "",
        job.TENSORBOARD: "1" if tensorboard else "",
        job.PROCESS: str(os.getpid()),
    }


def become(command: Sequence[str], added: dict[str, str]) -> None:
    """The command keeps this process, so its input, output, signals and exit code are its own."""
    if shutil.which(command[0]) is None:
        hint = f" To start a script, write `python {command[0]}`." * command[0].endswith(".py")
        raise FileNotFoundError(f"{command[0]!r} is no command that can be run.{hint}")
    digest = hashlib.blake2s(os.fsencode(repr((os.getcwd(), *command)))).hexdigest()
    environment = os.environ | added | {job.NOTES: _new_notes(), job.COMMAND: digest}
    if sys.platform == "win32":  # which cannot replace a process
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command, env=environment))
    # It forks and returns at once, so that the job has no child that it does not know.
    subprocess.run(
        command_for(Path(__file__).with_name("job_end.py")),
        env=environment | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and the job would too
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environment)


def _new_notes() -> str:
    try:
        return tempfile.mkdtemp(prefix="torchrec_video_")
    except OSError:  # a full disk must not stop the job
        return ""


def _checked_function(given: str) -> str:
    """It is not imported here, as it may need the job's own Python."""
    path, _, name = given.rpartition(":")
    file = Path(path).expanduser().absolute()
    if not (path and name.isidentifier()):
        raise ValueError(f"--recorder must be FILE.py:FUNCTION, got {given!r}.")
    if not file.is_file():
        raise ValueError(f"--recorder names the file {file}, which does not exist.")
    if name.encode() not in file.read_bytes():
        raise ValueError(f"--recorder names the function {name}, which {file} does not have.")
    return f"{file}:{name}"
