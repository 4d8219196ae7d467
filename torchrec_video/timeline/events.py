"""`Event`: a moment that is worth a clip."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from torchrec_video._checks import config_friendly, nested_key, whole
from torchrec_video.compose.camera import Key
from torchrec_video.steps.results import Results
from torchrec_video.threads.host_copy import Column

When = Key | Callable[[Any], object]  # names a flag for each env, or works one out
ENDED = "ended"  # the name of `run`'s event for a termination


@config_friendly
@dataclass(frozen=True)
class Event:
    """Watches every chosen env, and saves the frames around each moment that `when` turns true.

    >>> fell = Event(lambda step: step["height"] < 0.3, before=90, after=30, name="fell")
    >>> recorder = Recorder("videos", event_trigger=fell)  # doctest: +SKIP

    The newest pictures stay on their device as uint8, and only an event's clip is encoded.

    Args:
        when: The key of a flag, or a function from the step's results to a flag for each env.
            Those have every key that an overlay or `data=` can name. If it gives a
            mapping of flags, each name is a cause that is watched by itself. With `None`
            only the history is kept, for `start`, a request or a crash.
        before: The steps before the event that its clip shows, within the episode.
        after: The steps after the event that its clip shows, within the episode.
        name: What the event is called in `Clip.event`, the file's name and the logger's key.
        limit: The most clips in any `per` steps, across all envs, for each cause. The lowest envs
            come first, or with causes any.
        per: The steps that `limit` applies to. The default is `before + after`. Raise it for
            what happens all the time.

    Notes:
        A number of any dtype is a flag, which counts where it is not zero. Under `wrap`, a key is
        false where the env's info lacks it.

        `Clip.event_frame` is the index of the event's frame, and `Clip.step` its step. `skip` keeps
        that frame and an episode's last. `dump`, `close` and a pause cut an open clip short, and
        `flush` never does. A `Plot` begins at the clip's first frame.

        The history holds `before + 3` pictures an env, after `Camera(crop=, size=)`, and 3 more if
        they or the flags are on CUDA. Then it takes up to 31 more for a block of steps, as far as
        they fit in 256 MiB for each camera or entry, and in the free memory. A reset of some envs
        adds one picture for each of those. A history over half of the device's free memory is
        refused at the first reset, or with `render=` at the first picture.

        An event's frames are made in the background. The env waits only if the history is about to
        overwrite pictures that have yet to leave it. Frames that leave it together count as one
        among those that wait for the encoders.
    """

    when: When | None = None
    _: KW_ONLY
    before: int = 60
    after: int = 15
    name: str = "event"
    limit: int = 4
    per: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"An Event's name must be text such as 'fell', got {self.name!r}.")
        for name, minimum in (("before", 0), ("after", 0), ("limit", 1)):
            object.__setattr__(self, name, whole(name, getattr(self, name), minimum))
        if self.per is not None:
            object.__setattr__(self, "per", whole("per", self.per))
        if self.when is not None and not callable(self.when):
            key = nested_key("when, unless it is a function,", self.when)
            object.__setattr__(self, "when", key)


@dataclass(frozen=True)
class ClockedEvent(Event):
    """An event of the package's own, whose causes each wait by the clock after a clip.

    Attributes:
        seconds_to_wait: Says for how long, as a clip opens.
    """

    seconds_to_wait: Callable[[], float] = field(kw_only=True)


class ResultsFunction:
    """A `when` of the package's own. It gets a step's `Results` in every loop, and asks no term."""

    def __call__(self, results: Results) -> Mapping[str, Column]:
        raise NotImplementedError


class Cause(NamedTuple):
    """One flag of an event, and the key of its column in a row or a block."""

    event: int  # its place among the events
    name: str | None = None  # if `when` gives a mapping


def period_of(event: Event) -> int:
    """Return the number of steps in which at most `limit` clips are saved."""
    return event.per or max(1, event.before + event.after)
