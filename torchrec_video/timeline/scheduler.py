"""Which rows belong to which clip: the rules for `skip`, lengths and ends, whatever opened it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torchrec_video.stored.record import TERMINATED, TRUNCATED
from torchrec_video.stored.sidecar import Counted
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.row import Episode

Frame = TypeVar("Frame")
EpisodeOf = Callable[[int], Episode]  # gives the current episode of the env at a place


@dataclass(eq=False)
class OpenClip:
    """A clip that is being recorded. With `per_camera` it becomes a file for each camera."""

    place: int  # among the chosen envs: its env's, or that of a grid's first
    env: int | None  # `None` for a grid
    episode: Episode | None  # the one that it opened in
    ends_with_episode: bool
    span: float = math.inf  # the most frames from its opening on, with those that `skip` leaves out
    most_frames: float = math.inf  # it takes no more, though it stays open
    seen: int = 0  # the frames that have gone by so far, kept or skipped
    step: int | None = None  # if it is not that of its first frame
    suffix: str | None = None
    seed: int | None = None
    episode_id: str | None = None  # with `success=`
    event: str | None = None
    cause: str | None = None
    counted: Counted | None = None
    factors: Mapping[str, object] | None = None  # of its event
    event_frame: int | None = None
    is_requested: bool = False
    is_snapshot: bool = False  # the newest steps for Live, which go to no destination
    is_split: bool = False  # a requested clip took over from it
    stays_whole: bool = False  # a full reset opened it, so it takes a request instead
    is_endless: bool = False  # so a cut is its proper end
    complete: bool = True
    info: StepInfo | None = None  # of its newest step
    skipped_newest: bool = False  # that frame is still needed if it proves the episode's last
    is_from_history: bool = False
    # Only a clip from the history has these.
    places: range = range(0)  # the envs that it shows
    newest_row: int = -1  # that row's index, once its first frames are queued

    def fields(self) -> dict[str, Any]:
        """Return the fields of its `Clip` that it knows."""
        fields: dict[str, Any] = {"step": self.step, "env": self.env, "complete": self.complete}
        fields |= {"event": self.event, "cause": self.cause, "event_frame": self.event_frame}
        if self.episode is None:
            return fields
        return fields | {
            "episode": self.episode.number,
            "seed": self.seed,
            "success": self.episode.success,
            "episode_return": self.episode.total,
            "episode_length": self.episode.length,
            "terminated": bool(self.episode.outcome & TERMINATED),
            "truncated": bool(self.episode.outcome & TRUNCATED),
        }


class Scheduler(Generic[Frame]):
    """Takes open clips to their ends. A frame is whatever `write` can get the pictures from."""

    def __init__(
        self,
        skip: int,
        write: Callable[[list[OpenClip], Frame], None],
        close: Callable[[list[OpenClip]], None],
        in_order_of_envs: bool = False,
    ) -> None:
        self.clips: dict[Any, OpenClip] = {}  # at most one for each key
        self._skip = skip
        self._write = write
        self._close = close
        self._in_order_of_envs = in_order_of_envs

    def span_of(self, frames: float) -> float:
        """Return how many frames go by until a clip has kept this many."""
        return (frames - 1) * self._skip + 1

    def open(self, key: Hashable, clip: OpenClip) -> None:
        """Add a clip, and close any that had its key."""
        if old := self.clips.get(key):
            old.is_split = clip.is_requested
            self.close([key])
        self.clips[key] = clip
        if self._in_order_of_envs:
            self.clips = dict(sorted(self.clips.items()))

    def offer(self, clips: Sequence[OpenClip], frame: Frame) -> None:
        """Write the frame to those of the clips that do not skip it."""
        for clip in clips:
            # One assignment, so that an interrupt cannot come between the two.
            clip.skipped_newest, clip.seen = clip.seen % self._skip != 0, clip.seen + 1
            if clip.seen > clip.most_frames:
                clip.complete = False
        if keeping := [x for x in clips if not x.skipped_newest and x.seen <= x.most_frames]:
            self._write(keeping, frame)

    def close_left_behind(self, episode_of: EpisodeOf, last: Frame | None) -> None:
        """Close the clips whose env has gone on to another episode, with no end in between."""
        left = []
        for key, clip in self.clips.items():
            old = clip.episode
            if clip.ends_with_episode and old and old.number != episode_of(clip.place).number:
                if old.length and not old.outcome:
                    clip.episode = old._replace(outcome=TRUNCATED)
                left.append(key)
        self._write_last(left, last)
        self.close(left)

    def close_finished(self, episode_of: EpisodeOf | None, last: Frame | None) -> None:
        """Close the clips that are full, and those whose episode has ended on the `last` frame.

        Without `episode_of`, only the full ones close.
        """
        ended = []
        for key, clip in self.clips.items():
            old = clip.episode
            if episode_of is None or old is None:
                continue
            new = episode_of(clip.place)
            if new.number == old.number:
                clip.episode = new
                if clip.ends_with_episode and new.outcome and not old.outcome:
                    ended.append(key)
        self._write_last(ended, last)
        done = [key for key, clip in self.clips.items() if key in ended or clip.seen >= clip.span]
        self.close(done)

    def cut(self) -> None:
        """Close every clip now. Only an endless one is then complete."""
        for clip in self.clips.values():
            if not clip.is_endless:
                clip.complete = False
        self.close(list(self.clips))

    def close(self, keys: Sequence[Hashable]) -> None:
        if keys:
            self._close([self.clips.pop(key) for key in keys])

    def _write_last(self, keys: Sequence[Hashable], last: Frame | None) -> None:
        """Write an episode's last frame to those of these clips that had skipped it."""
        clips = [self.clips[key] for key in keys if self.clips[key].skipped_newest]
        if clips and last is not None:
            self._write(clips, last)
