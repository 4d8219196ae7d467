"""When clips open and how long they last."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from torchrec_video.timeline.counts import Counts
from torchrec_video.timeline.episode_table import EpisodeTable

Trigger = Callable[[int], bool]


def capped_cubic(episode: int) -> bool:
    """Choose the cubes below 1,000, then every 1,000th episode: often at first, rarely later.

    >>> [episode for episode in range(2001) if capped_cubic(episode)]
    [0, 1, 8, 27, 64, 125, 216, 343, 512, 729, 1000, 2000]
    """
    if episode >= 1000:
        return episode % 1000 == 0
    return round(abs(episode) ** (1 / 3)) ** 3 == episode


@dataclass(frozen=True)
class Schedule:
    """The arguments that decide which frames go into which clip."""

    episode_trigger: Trigger | None = None
    step_trigger: Trigger | None = None
    continuous: bool = True  # no trigger was given, not even False
    video_length: int | None = None
    per_episode: bool = False
    skip: int = 1
    has_history: bool = False  # events keep past pictures, which then also serve `start`
    opens_at_full_reset: bool = False  # episode_trigger="reset"
    most_frames: float = math.inf  # after these a clip stays open, to get its episode's return

    @functools.cached_property
    def only_events(self) -> bool:
        """Whether every clip comes from the history."""
        return self.has_history and self.episode_trigger is None and self.step_trigger is None

    @property
    def has_live_grid(self) -> bool:
        """Whether triggers open clips that show all chosen envs."""
        return not (self.only_events or self.per_episode)

    @property
    def is_endless(self) -> bool:
        """Whether only `dump` or `close` ends a clip."""
        return self.continuous and not (self.per_episode or self.video_length)

    @functools.cached_property
    def ends_with_episode(self) -> bool:
        """Whether a live clip ends when the episode that it opened in does."""
        is_open_ended = not self.continuous and self.video_length is None
        return self.per_episode or (is_open_ended and not self.only_events)

    @functools.cached_property
    def follows_episodes(self) -> bool:
        """Whether episodes decide any cut. If not, the host never looks at a done flag."""
        return self.ends_with_episode or self.episode_trigger is not None


@dataclass(eq=False)
class StartRequest:
    """One call of `start`. With `per_episode`, each env opens one clip for it."""

    suffix: str | None
    length: int | None = None
    limit: float = math.inf  # the most frames, if the schedule's rules end the clip
    served: bool = False  # a clip has taken it up


@dataclass
class Progress:
    """What outlasts an env: the counters that a checkpoint holds, and the user's switches."""

    counts: Counts
    table: EpisodeTable | None = None  # of a recorder that saves one
    steps: int = 0
    episodes: list[int] = field(default_factory=list)  # the number of each env's next episode
    enabled: bool = True
    events: int = 0  # the clips that events have opened
    # What the episode trigger said of the episodes that it was asked about early.
    answers: dict[int, bool] = field(default_factory=dict)
    start: StartRequest = field(default_factory=lambda: StartRequest(None, served=True))
