"""Choosing a batch's recorders: the user's, or the default for what can be read of it."""

from __future__ import annotations

import dataclasses
import functools
import os
import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchrec_video.deliver.destinations import as_folder
from torchrec_video.deliver.loggers.wandb import CurrentWandbRun
from torchrec_video.handle import Handle
from torchrec_video.launch import default, job
from torchrec_video.launch.restart import name_of_job
from torchrec_video.recorder import Recorder
from torchrec_video.recording import Recording
from torchrec_video.simulators.batches import read_each
from torchrec_video.simulators.layers import kinds_of
from torchrec_video.simulators.members import has_members, on_first_member
from torchrec_video.simulators.reader import UNKNOWN_STEP
from torchrec_video.simulators.traces.render import render_mode_of


class _UsersMistake(Exception):
    """In the function that `--recorder` names."""


def recorders_for(env: Any, number: int) -> list[Recorder]:
    """`number` counts the process's batches from 1."""
    function = os.environ.get(job.RECORDER)
    try:
        recorders = _users(function, env) if function else _default(env)
    except _UsersMistake as mistake:
        job.say_once(f"{mistake} The job goes on, with the default in its place.", "mistake")
        recorders = _default(env)
    for recorder in recorders:
        _adjust(recorder, number)
    return recorders


def _users(function: str, env: Any) -> list[Recorder]:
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


def _default(env: Any) -> list[Recorder]:
    try:
        read_each(env, UNKNOWN_STEP, {}, False)
    except TypeError:  # it has no simulator that `Replay.mujoco` knows
        if pictures := _pictures_of(env):
            return [default.grid(**pictures)]
        job.say_once(
            f"{type(env).__name__} has no MuJoCo states and no pictures, so it is not recorded. "
            "Build it with render_mode='rgb_array', or pass --recorder with a Replay of your own."
        )
        return []
    return default.recorders(env)


def _pictures_of(env: Any) -> dict[str, Any]:
    """A recorder's options for them. Those of the observation come first, as they cost nothing."""
    if "torchrl.EnvBase" in kinds_of(env):
        from torchrec_video.torchrl.facts import attribute

        if "pixels" in env.observation_spec.keys():  # noqa: SIM118
            return {"in_keys": "pixels"}
        return {"render": True} if attribute(env, "render_mode", None) == "rgb_array" else {}
    space = getattr(env, "single_observation_space", None) or env.observation_space
    for key, own in (space if isinstance(space, Mapping) else {"observation": space}).items():
        if _is_picture(own):
            return {"in_keys": key}
    mode = getattr(env, "render_mode", None)
    if mode is None and has_members(env):  # before Gymnasium 1.0
        mode = on_first_member(env, render_mode_of)
    return {"render": True} if mode == "rgb_array" else {}


def _is_picture(space: Any) -> bool:
    """Not a stack of frames, or a small grid of codes."""
    shape: Any = getattr(space, "shape", None) or ()
    is_colour = len(shape) == 3 and 3 in (shape[0], shape[2]) and shape[1] >= 32
    return is_colour and space.dtype == "uint8"


def _adjust(recorder: Recorder, number: int) -> None:
    """In place, as the user's function may have kept it."""
    settings = recorder._recording.settings
    places = [
        Path(os.environ[job.FOLDER]) if place == as_folder("videos") else place
        for place in settings.places
    ]
    places += [CurrentWandbRun()] if os.environ.get(job.WANDB) else []
    tag = settings.tag_with(str(number) if number > 1 else None)
    name = name_of_job(os.getpid())
    settings = dataclasses.replace(settings, places=tuple(places), tag=tag, job=name)
    recorder._use(Handle(Recording(settings, recorder.enabled)))
