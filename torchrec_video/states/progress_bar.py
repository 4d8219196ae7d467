"""How far a long drawing is, on a terminal."""

from __future__ import annotations

import threading

from tqdm import tqdm

_QUIET_SECONDS = 0.5


class ProgressBar(tqdm):
    """A bar of frames that leaves no trace in the job."""

    monitor_interval = 0  # or tqdm starts a thread that never ends
    _lock = threading.RLock()  # tqdm's own is multiprocessing's, which fixes the start method

    def __init__(self, total: int) -> None:
        super().__init__(
            desc="Drawing",
            total=total,
            unit=" frames",
            delay=_QUIET_SECONDS,
            leave=False,
            disable=None,
        )
