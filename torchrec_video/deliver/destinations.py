"""Telling from what the user passed as `to=` which destination it is."""

from __future__ import annotations

import inspect
import os
import re
from pathlib import Path
from typing import Any

from torchrec_video.deliver.folder import Folder
from torchrec_video.deliver.loggers.base import (
    LoggerDestination,
    ProcessDestination,
    ServiceDestination,
)
from torchrec_video.deliver.loggers.comet import CometDestination
from torchrec_video.deliver.loggers.csv import CsvDestination
from torchrec_video.deliver.loggers.mlflow import MlflowDestination
from torchrec_video.deliver.loggers.swanlab import SwanlabDestination
from torchrec_video.deliver.loggers.tensorboard import TensorboardDestination
from torchrec_video.deliver.loggers.trackio import TrackioDestination
from torchrec_video.deliver.loggers.wandb import WandbDestination
from torchrec_video.deliver.protocol import Destination, Place
from torchrec_video.deliver.window import Window, WindowDestination
from torchrec_video.encode.encoding import USER_FORMATS

# TorchRL's classes of loggers in another process: any such client, and one on this machine.
SERVICE_CLIENT, PROCESS_CLIENT = "_LoggerClient", "_ProcessLoggerClient"
_VIDEO_ENDINGS = (*USER_FORMATS, "mov", "mkv", "avi", "m4v", "mpg", "mpeg", "ogv", "wmv")

# By package and class name, so that no backend is imported to rule it out.
_ROUTES: dict[tuple[str, str], type[LoggerDestination]] = {
    ("torchrl", "WandbLogger"): WandbDestination,
    ("wandb", "Run"): WandbDestination,
    ("torchrl", "TensorboardLogger"): TensorboardDestination,
    ("torch", "SummaryWriter"): TensorboardDestination,
    ("tensorboardX", "SummaryWriter"): TensorboardDestination,
    ("torchrl", "CSVLogger"): CsvDestination,
    ("torchrl", "MLFlowLogger"): MlflowDestination,
    ("torchrl", "TrackioLogger"): TrackioDestination,
    ("comet_ml", "CometExperiment"): CometDestination,
    ("swanlab", "Run"): SwanlabDestination,
    ("torchrl", PROCESS_CLIENT): ProcessDestination,
    ("torchrl", SERVICE_CLIENT): ServiceDestination,
}


def as_folder(place: str | os.PathLike[str]) -> Path:
    """An absolute path, so that neither `chdir` nor a worker process changes its meaning."""
    text = os.fspath(place)
    # Path turns s3://bucket into s3:/bucket. One letter is a Windows drive.
    if not text or "://" in text or re.match(r"[A-Za-z][\w+.-]+:[/\\]", text):
        raise ValueError(f"to must be a local folder such as 'videos', got {text!r}.")
    path = Path(text).expanduser().absolute()
    if (ending := path.suffix.lower()[1:]) in _VIDEO_ENDINGS and not path.is_dir():
        format = ending if ending in USER_FORMATS else "mp4"
        raise ValueError(
            f"to names a folder, not a file. For {text!r} pass "
            f"to={os.path.dirname(text) or '.'!r}, "
            f"tag={path.stem!r} and format={format!r}."
        )
    return path


def make_destination(place: Any, tag: str, format: str, prefix: str = "") -> Destination:
    if isinstance(place, Path):
        return Folder(place, tag, format)
    if isinstance(place, Window):
        return WindowDestination(place, tag)
    if isinstance(place, Place):
        return place.make_destination(format)
    for parent in type(place).__mro__:
        name = parent.__module__.partition(".")[0], parent.__name__
        if name == ("torchrl", "PrefixLogger"):
            return make_destination(place._logger, tag, format, place.prefix)
        if name == ("stable_baselines3", "Logger"):
            return make_destination(_writer_of_sb3(place), tag, format, prefix)
        if name in _ROUTES:
            return _ROUTES[name](place, prefix, format)
        if "log_video" in vars(parent):  # a subclass's own method wins over our route
            break
    if not callable(getattr(place, "log_video", None)):
        client = place.client() if callable(getattr(place, "client", None)) else None
        if hasattr(client, "log_video"):
            return make_destination(client, tag, format, prefix)
        raise TypeError(
            "to must be a folder, a TorchRL logger, a wandb run, a SummaryWriter, a Comet "
            "experiment, a SwanLab run, Stable-Baselines3's Logger, an object with log_video, a "
            f"Window or a list of these, got {place!r}."
        )
    _check_log_video(place)
    return LoggerDestination(place, prefix, format)


def _writer_of_sb3(logger: Any) -> object:
    """Return the `SummaryWriter` of Stable-Baselines3's logger, its only output for videos."""
    for output in logger.output_formats:
        if type(output).__name__ == "TensorBoardOutputFormat":
            return output.writer
    raise TypeError(
        "This Stable-Baselines3 Logger has no output that takes videos. Make it with "
        "configure(folder, ['stdout', 'tensorboard']), or record to a folder."
    )


def _check_log_video(logger: Any) -> None:
    try:
        # A decorator may take other arguments than the function that it wraps, or pass all on.
        signature = inspect.signature(logger.log_video, follow_wrapped=False)
        if all(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in signature.parameters.values()):
            signature = inspect.signature(logger.log_video)
    except (TypeError, ValueError):  # it is compiled
        return
    try:
        signature.bind(name=None, video=None, step=None, fps=None)
    except TypeError as error:
        raise TypeError(
            f"{type(logger).__name__}.log_video cannot be called with name=, video=, step= and "
            f"fps= ({error}). Pass an object whose log_video takes those, with a uint8 tensor "
            "[1, T, 3, H, W], or record to a folder and log the paths of the clips from dump()."
        ) from None
