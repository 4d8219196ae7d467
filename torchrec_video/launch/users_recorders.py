"""The recorders of the function that `--recorder` names."""

from __future__ import annotations

import functools
import os
import runpy
import sys
import traceback
from typing import Any

from torchrec_video.launch import job
from torchrec_video.recorder import Recorder


class _UsersMistake(Exception):
    """In the function that `--recorder` names."""


def users_recorders(env: Any) -> list[Recorder] | None:
    """Return those for this env, or `None` if the default is to be used."""
    if not (function := os.environ.get(job.RECORDER)):
        return None
    try:
        return _call(function, env)
    except _UsersMistake as mistake:
        job.say_once(f"{mistake} The job goes on, with the default in its place.", "mistake")
        return None


def _call(function: str, env: Any) -> list[Recorder]:
    file, _, name = function.rpartition(":")
    try:
        own = _names_in(file).get(name)
        given = own(env) if callable(own) else None
    except Exception as error:
        places = traceback.extract_tb(error.__traceback__)
        line = "".join([f", in line {x.lineno}" for x in places if x.filename == file][-1:])
        kind = type(error).__name__
        raise _UsersMistake(
            f"--recorder {function} raised {kind}{line}: {str(error).rstrip('.')}."
        ) from None
    if not callable(own):
        raise _UsersMistake(f"--recorder names the function {name}, which {file} does not have.")
    recorders: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(recorder, Recorder) for recorder in recorders):
        raise _UsersMistake(
            f"--recorder {function} must return a Recorder or a list of them, got {given!r:.80}."
        )
    return recorders


@functools.cache
def _names_in(file: str) -> dict[str, Any]:
    """It may import the files beside it, as a script may."""
    sys.path.append(os.path.dirname(file))
    return runpy.run_path(file)
