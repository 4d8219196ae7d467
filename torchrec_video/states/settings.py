"""What a `Replay` means for a recorder's settings."""

from __future__ import annotations

import warnings
from typing import Any

import cloudpickle

from torchrec_video._checks import picklable, switch
from torchrec_video.compose.camera import StateKey, parse_cameras
from torchrec_video.compose.layout import Grid
from torchrec_video.simulators.first_picture import FirstPicture
from torchrec_video.states.replay import Replay
from torchrec_video.timeline.settings import Settings


def parse_pictures(in_keys: Any, render: Any) -> dict[str, Any]:
    """The settings that say where the timeline gets its pictures, or its states."""
    cameras = parse_cameras(in_keys)
    if isinstance(render, FirstPicture):
        return {"cameras": cameras, "render": render}
    if not isinstance(render, Replay):
        render = picklable(render) if callable(render) else switch("render", render)
        return {"cameras": cameras, "render": render}
    is_key = not (callable(render.state) or render._reads_env)
    key = StateKey(render.state if is_key else "state", qpos_size=render._qpos_size)
    return {
        "replay": render,
        "drawn_cameras": cameras,
        "cameras": ((None, key),),
        "render": render.state if callable(render.state) else not is_key,
    }


def check_replay(settings: Settings) -> None:
    try:
        cloudpickle.dumps(settings.replay.draw)
    except Exception as error:
        raise TypeError(
            f"draw runs in another process, and cannot be sent there ({error}). Have it make "
            "its renderer at its first call, or pass draw=None and call redraw later."
        ) from error
    if settings.schedule.is_endless:
        warnings.warn(
            "This recorder writes one clip until dump() or close(), and only then draws it. "
            "Pass video_length=, a trigger or an Event.",
            stacklevel=3,
        )


def recipe_of(settings: Settings) -> dict[str, Any]:
    """What an undrawn clip remembers."""
    layout, encoding = settings.layout, settings.encoding
    return {
        "format": settings.format,
        "encoding": {"crf": encoding.crf, "lossless": encoding.lossless},
        "layout": vars(layout) if isinstance(layout, Grid) else layout,
        "max_size": settings.max_size,
        "per_camera": settings.per_camera,
        "cameras": [(name, vars(camera)) for name, camera in settings.drawn_cameras],
    }
