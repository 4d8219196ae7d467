"""What the processes of one job share: its variables, and the messages that it has had."""

from __future__ import annotations

import contextlib
import os
import sys

FOLDER = "TORCHREC_VIDEO_TO"
RECORDER = "TORCHREC_VIDEO_RECORDER"
WANDB = "TORCHREC_VIDEO_WANDB"
TENSORBOARD = "TORCHREC_VIDEO_TENSORBOARD"
COMMAND = "TORCHREC_VIDEO_COMMAND"  # a digest of its words and its folder
PROCESS = "TORCHREC_VIDEO_PROCESS"  # the id of the command's own
NOTES = "TORCHREC_VIDEO_NOTES"  # a temporary folder, with an empty file for each message so far
OUTCOME = "outcome"  # the note that the job has been told what is recorded, or why nothing is
KNOWN_LIBRARY = "known library"  # the note that a process has imported one whose envs are heard
KNOWN_ENVS = (
    "It knows the envs of Gymnasium and dm_control, mjlab, Isaac Lab, Stable-Baselines3's VecEnv "
    "and TorchRL's collectors. For any other, put a Gymnasium env around it, or use "
    "Recorder(...).wrap(env) in the script."
)

_said: set[str] = set()


def say(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # it may be a closed file, or on a full disk
        print(f"torchrec-video: {message}\n", end="", file=sys.stderr, flush=True)


def say_once(message: str, key: str | None = None) -> None:
    """Among all ranks and workers. Messages with one `key` count as one."""
    import hashlib

    if is_first(key or hashlib.blake2s(message.encode(errors="replace")).hexdigest()):
        say(message)


def has_note(key: str) -> bool:
    return os.path.exists(os.path.join(os.environ[NOTES], key))


def ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first(key: str) -> bool:
    if key in _said:
        return False
    _said.add(key)
    try:
        if notes := os.environ.get(NOTES):
            os.close(os.open(os.path.join(notes, key), os.O_CREAT | os.O_EXCL))
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def say_if_nothing_was_found() -> None:
    if os.environ.get(NOTES):  # without them, there is no telling
        say_once(
            f"found no env that took a step on this machine, so it recorded nothing. {KNOWN_ENVS}",
            OUTCOME,
        )
