"""A recorder's rates between two times that they are logged."""

from __future__ import annotations

import time
from collections import Counter

from torchrec_video.deliver.loggers.keys import file_key
from torchrec_video.recording import Recording
from torchrec_video.stored.counts import Sums

_SHORTEST_SECONDS = 1.0
_SHARE_OF_THE_RUN = 0.005  # so that a week has some two thousand points


class RatesSince:
    """Gives the rates of the steps that were counted since it last gave any."""

    def __init__(self, recording: Recording) -> None:
        self._tag, self._counts = recording.settings.tag, recording.progress.counts
        self._sums, self._events = Sums(), Counter[str]()
        self._began = self._due = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def take(self) -> dict[str, float]:
        """Return each event's rate, and the ended episodes' means, by their keys."""
        total = self._counts.total
        sums = Sums(*(new - old for new, old in zip(total.sums, self._sums, strict=True)))  # type: ignore[arg-type]
        if not sums.env_steps:
            return {}
        events = self._counts.by_name(total)
        rates = {
            f"{name}/per_1000_steps": 1000 * (count - self._events[name]) / sums.env_steps
            for name, count in events.items()
        }
        if sums.returns:
            rates["mean_return"] = sums.return_sum / sums.returns
            rates["mean_length"] = sums.length_sum / sums.returns
        now = time.monotonic()
        self._sums, self._events = total.sums, events
        self._due = now + max(_SHORTEST_SECONDS, _SHARE_OF_THE_RUN * (now - self._began))
        return {file_key(f"{self._tag}/{name}"): rate for name, rate in rates.items()}
