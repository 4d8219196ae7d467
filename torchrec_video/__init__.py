"""A streaming video recorder for TorchRL."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrec_video.compose.camera import Camera
    from torchrec_video.compose.layout import Grid
    from torchrec_video.compose.overlays.bars import Bars
    from torchrec_video.compose.overlays.draw import Draw
    from torchrec_video.compose.overlays.heatmap import Heatmap
    from torchrec_video.compose.overlays.label import Label
    from torchrec_video.compose.overlays.outcome import Outcome
    from torchrec_video.compose.overlays.plot import Plot
    from torchrec_video.compose.overlays.text import Text
    from torchrec_video.deliver.retention import Keep
    from torchrec_video.deliver.window import Window
    from torchrec_video.encode.encoding import Encoding
    from torchrec_video.functions import (
        compose_frame_grid,
        encode_gif,
        encode_video,
        normalize_frame,
        normalize_frame_output,
        write_png,
    )
    from torchrec_video.recorder import Recorder
    from torchrec_video.states.redrawing import redraw
    from torchrec_video.states.replay import Replay
    from torchrec_video.stored.clip import Clip
    from torchrec_video.stored.episode_rows import read_episodes
    from torchrec_video.stored.sidecar import read_clips
    from torchrec_video.timeline.events import Event
    from torchrec_video.timeline.triggers import capped_cubic
    from torchrec_video.torchrl.video_recorder import VideoRecorder

__all__ = [
    "Bars",
    "Camera",
    "Clip",
    "Draw",
    "Encoding",
    "Event",
    "Grid",
    "Heatmap",
    "Keep",
    "Label",
    "Outcome",
    "Plot",
    "Recorder",
    "Replay",
    "Text",
    "VideoRecorder",
    "Window",
    "capped_cubic",
    "compose_frame_grid",
    "encode_gif",
    "encode_video",
    "normalize_frame",
    "normalize_frame_output",
    "read_clips",
    "read_episodes",
    "redraw",
    "write_png",
]

# Each is imported on first use, so that the command line and `read_clips` start without torch.
_MODULES = {
    "stored.clip": ["Clip"],
    "compose.camera": ["Camera"],
    "compose.layout": ["Grid"],
    "compose.overlays.bars": ["Bars"],
    "compose.overlays.draw": ["Draw"],
    "compose.overlays.heatmap": ["Heatmap"],
    "compose.overlays.label": ["Label"],
    "compose.overlays.outcome": ["Outcome"],
    "compose.overlays.plot": ["Plot"],
    "compose.overlays.text": ["Text"],
    "deliver.retention": ["Keep"],
    "deliver.window": ["Window"],
    "encode.encoding": ["Encoding"],
    "functions": [
        "compose_frame_grid",
        "encode_gif",
        "encode_video",
        "normalize_frame",
        "normalize_frame_output",
        "write_png",
    ],
    "recorder": ["Recorder"],
    "states.redrawing": ["redraw"],
    "states.replay": ["Replay"],
    "stored.episode_rows": ["read_episodes"],
    "stored.sidecar": ["read_clips"],
    "timeline.events": ["Event"],
    "timeline.triggers": ["capped_cubic"],
    "torchrl.video_recorder": ["VideoRecorder"],
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
