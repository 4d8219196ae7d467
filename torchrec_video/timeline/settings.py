"""A recorder's arguments, checked and in one form."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from torchrec_video.compose.camera import NamedCameras, Source
from torchrec_video.compose.groups import Arrangement, plan_groups
from torchrec_video.compose.layout import MAX_SIDE, Grid
from torchrec_video.compose.overlays.bars import Bars
from torchrec_video.compose.overlays.heatmap import Heatmap
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.compose.overlays.plot import Plot
from torchrec_video.compose.overlays.text import Text
from torchrec_video.deliver.destinations import make_destination
from torchrec_video.deliver.folder import Folder
from torchrec_video.deliver.protocol import Destination
from torchrec_video.deliver.retention import Keep
from torchrec_video.deliver.window import Window
from torchrec_video.encode.codec_check import working_encoding
from torchrec_video.encode.encoding import VIDEO_FORMATS, Encoding
from torchrec_video.stored.clip import Clip, Labels
from torchrec_video.timeline.events import ENDED, Event, When, period_of
from torchrec_video.timeline.info import InfoSpec
from torchrec_video.timeline.triggers import Schedule

MAX_EVENT_CLIPS = 256


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `Recorder`. Building them checks that the destinations can work."""

    places: tuple[object, ...]  # folders, loggers and windows
    tag: str
    cameras: NamedCameras
    schedule: Schedule
    max_size: int
    format: str
    fps: float | None
    render: bool | Callable[[Any], Any] = False
    envs: int | tuple[int, ...] | None = None
    layout: str | Grid = "grid"
    overlays: tuple[Overlay, ...] = ()
    per_camera: bool = False
    keep: tuple[Callable[[Clip], bool], ...] = ()
    retention: Keep | None = None
    step: str | Callable[[], int] | None = None
    info: InfoSpec = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    data: tuple[str, ...] = ()
    success: When | None = None
    values: Callable[[Any], object] | None = None  # it gets the base env
    labels: Labels = field(default_factory=dict)
    filename: str | None = None
    job: str | None = None  # under `run`
    only_counts: bool = False  # it has no clips, and counts each termination as the event `ENDED`
    most_requested_envs: int | None = None  # in a grid from the history, if fewer than usual
    replay: Any = None  # a `Replay`, which this layer may not import
    drawn_cameras: NamedCameras = ()  # the user's, for what a `Replay` draws
    uses_loggers_fps: bool = True
    encoding: Encoding = field(default_factory=Encoding)
    encodings: dict[str, Encoding] = field(default_factory=dict)  # what works for each format

    def __post_init__(self) -> None:
        if not isinstance(self.tag, str) or not self.tag.strip("/"):
            raise ValueError(f"tag must be a name such as 'eval/video', got {self.tag!r}.")
        if self.max_size > MAX_SIDE:
            raise ValueError(f"max_size must be at most {MAX_SIDE}, got {self.max_size}.")
        if not isinstance(self.encoding, Encoding):
            raise TypeError(f"encoding must be like Encoding(crf=23), got {self.encoding!r}.")
        if isinstance(self.envs, tuple):
            self.check_batch(len(self.envs))
        if self.retention:
            self._check_retention(self.retention)
        destinations = self.destinations()
        if not any(isinstance(place, Folder) for place in destinations):
            options = {"data=": self.data, "filename=": self.filename, "A Replay": self.replay}
            for name, option in options.items():
                if option:
                    raise ValueError(f"{name} is for files in a folder. Add a folder to to=.")
        if self.replay and any(isinstance(place, Window) for place in self.places):
            raise ValueError("A Replay draws clips later, so it takes no Window. Leave that out.")
        for destination in destinations:
            destination.check()
        for format in {*VIDEO_FORMATS} & {destination.format for destination in destinations}:
            self.encodings[format] = working_encoding(format, self.encoding)

    def __deepcopy__(self, memo: dict[int, object]) -> Settings:
        return self  # they never change, and loggers cannot be copied

    @functools.cached_property
    def counts_episodes(self) -> bool:
        """Whether anything needs the steps' rewards and flags on the host."""
        has_counts = self.only_counts or bool(self.events)
        return self.schedule.follows_episodes or self.has_values or has_counts

    @functools.cached_property
    def event_names(self) -> list[str]:
        return [ENDED] if self.only_counts else [event.name for event in self.events]

    @functools.cached_property
    def saves_numbers(self) -> bool:
        """Whether each clip has an `.npz`."""
        return bool(self.data or self.replay)

    @functools.cached_property
    def has_values(self) -> bool:
        """Whether a frame is more than its pictures."""
        return bool(self.overlays) or self.saves_numbers

    @functools.cached_property
    def saves_episodes(self) -> bool:
        """Whether its folders get the counts and the table of episodes."""
        has_folder = any(isinstance(place, Path) for place in self.places)
        return has_folder and self.counts_episodes and bool(self.event_names or self.success)

    @functools.cached_property
    def clips_call_functions(self) -> bool:
        """Whether a clip calls a function of the user's as it opens or ends."""
        return any(map(callable, (self.step, *self.info.values())))

    @functools.cached_property
    def reads_results(self) -> bool:
        """Whether any option names or asks for a step's results."""
        return self.has_values or bool(self.events or self.success or self.info)

    @functools.cached_property
    def looks_back(self) -> bool:
        """Whether a clip can show or say something of the steps before it opens."""
        wants_earlier_steps = self.events or self.success or self.overlays or self.info
        return bool(wants_earlier_steps) or self.schedule.follows_episodes

    @functools.cached_property
    def longest_before(self) -> int:
        """The most steps that any event's clip reaches back."""
        return max(event.before for event in self.events)

    @functools.cached_property
    def arrangement(self) -> Arrangement:
        return arrangement_of(self.max_size, self.layout, self.per_camera, self.overlays)

    def destinations(self) -> list[Destination]:
        """Make a new destination for each of the places."""
        destinations = [make_destination(place, self.tag, self.format) for place in self.places]
        for destination in destinations:
            if not self.uses_loggers_fps:
                destination.fps = None
            if isinstance(destination, Folder):
                destination.filename = self.filename
                destination.saves_numbers = self.saves_numbers
                destination.job = self.job
        return destinations

    def tag_with(self, suffix: str | None) -> str:
        return f"{self.tag}_{suffix}" if suffix else self.tag

    def check_pictures(self, sources: Sequence[Source], views: Sequence[Tensor], envs: int) -> None:
        """Raise now whatever the first frame would, as a trigger may not fire for hours."""
        if self.replay:
            return
        cells = 1 if self.schedule.only_events else envs
        plan_groups(self.arrangement, sources, views, cells, is_grid=not self.schedule.per_episode)

    def check_batch(self, envs: int) -> None:
        """Raise if this many envs could keep too many clips open at once."""
        live_clips = envs if self.schedule.per_episode else 1
        self.arrangement.check_open_clips(live_clips, len(self.cameras))
        clips = 0
        for event in self.events:
            if event.when is not None:
                periods_open = math.ceil(max(1, event.after) / period_of(event))
                clips += min(event.limit * periods_open, envs)
        if clips > MAX_EVENT_CLIPS:
            raise ValueError(
                f"The events could keep {clips} clips open at once, and the limit is "
                f"{MAX_EVENT_CLIPS}. Lower Event(limit=), or raise Event(per=)."
            )

    def _check_retention(self, keep: Keep) -> None:
        if keep.best or keep.worst:
            self._check_ranking(keep.by)
        if keep.per and self.step == "dump":
            raise ValueError(
                "Keep(per=) needs each clip's step as it ends, and step='dump' gives it later. "
                "Pass a function as step=, or leave per= out."
            )
        if keep.max_bytes and self.schedule.is_endless:
            warnings.warn(
                "Keep(max_bytes=) deletes whole clips, and this recorder writes one clip until "
                "dump() or close(). Pass video_length= or a trigger to hold the budget.",
                stacklevel=5,
            )

    def _check_ranking(self, by: str) -> None:
        """Raise if `Keep` ranks by a field that these clips never have."""
        names = ["step", "num_frames", "fps", "height", "width", "complete", *self.info]
        has_events = any(event.when is not None for event in self.events)
        if self.schedule.follows_episodes or has_events:
            names += ["episode", "episode_return", "episode_length", "terminated", "truncated"]
            names.append("seed")
            if self.success:
                names.append("success")
        if self.schedule.per_episode or has_events:
            names.append("env")
        if has_events:
            names.append("event_frame")
        if by not in names:
            raise ValueError(
                f"Keep ranks by {by!r}, which these clips never have. Choose from {names}, add it "
                "to info=, or for an episode's fields pass per_episode=True or episode_trigger=."
            )


def arrangement_of(
    max_size: int, layout: str | Grid, per_camera: bool, overlays: Sequence[Overlay]
) -> Arrangement:
    """Gather the options and the overlays that decide a frame's layout."""
    heatmaps = tuple(overlay for overlay in overlays if isinstance(overlay, Heatmap))
    texts = tuple(overlay for overlay in overlays if isinstance(overlay, Text))
    places = tuple(overlay.where for overlay in overlays if isinstance(overlay, Plot | Bars))
    return Arrangement(max_size, layout, per_camera, heatmaps, texts, places)
