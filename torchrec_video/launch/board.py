"""The steps of the envs that a process and its workers follow, in memory that they share."""

from __future__ import annotations

import contextlib
import functools
import mmap
import multiprocessing
import os
import sys
from collections.abc import Iterator

import psutil

from torchrec_video.launch import job

_SLOTS = 32
_FIELDS = 6
_BYTES = _SLOTS * _FIELDS * 8


class Board:
    """Has a slot for each followed env. Only that env's process writes to it.

    Attributes:
        steps: Of each slot, since its env was first followed. They stay when it is freed.
        first_steps: Those of the job's earlier runs.
        weights: What decides which env is the training: its steps times its size.
        claims: What counts before the weight. The newest claim is the largest, and 0 is none.
    """

    def __init__(self, file: str | None) -> None:
        """Open the board in this file, or without one a board of this process's own."""
        self._file = file
        memory: mmap.mmap | bytearray = bytearray(_BYTES)
        if file:
            with self.locked() as handle:
                # Written out, as a page that a full disk cannot hold would kill the process.
                if os.write(handle, bytes(_BYTES - os.fstat(handle).st_size)) >= 0:
                    memory = mmap.mmap(handle, _BYTES)
        numbers = memoryview(memory).cast("q")
        fields = (numbers[at * _SLOTS : (at + 1) * _SLOTS] for at in range(_FIELDS))
        self.steps, self.first_steps, self.weights, self.claims, *own = fields
        self._processes, self._is_single = own

    @contextlib.contextmanager
    def locked(self) -> Iterator[int]:
        """Keep the other processes from taking a slot."""
        if self._file is None:
            yield -1
            return
        import fcntl

        handle = os.open(self._file, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield handle
        finally:
            fcntl.flock(handle, fcntl.LOCK_UN)  # the map keeps the file open
            os.close(handle)

    def take(self, is_single: bool) -> int | None:
        """Return a slot for an env of this process, if one is free. Hold the lock."""
        used = self.open_slots()
        free = [slot for slot in range(_SLOTS) if slot not in used]
        # An evaluation may still read the slot of a training that has ended.
        if (slot := min(free, key=self.weights.__getitem__, default=None)) is not None:
            self.steps[slot] = self.first_steps[slot] = self.weights[slot] = self.claims[slot] = 0
            self._processes[slot], self._is_single[slot] = os.getpid(), is_single
        return slot

    def free(self, slot: int) -> None:
        self._processes[slot] = 0

    def is_free(self, slot: int) -> bool:
        return not self._processes[slot]

    def open_slots(self, only_own: bool = False) -> list[int]:
        """Return those of the living processes, or only those of this one."""
        own = os.getpid()
        return [
            slot
            for slot, process in enumerate(self._processes)
            if process == own or (process and not only_own and psutil.pid_exists(process))
        ]

    def single_envs(self) -> list[int]:
        return [slot for slot in self.open_slots() if self._is_single[slot]]


def board() -> Board:
    """Return the one of this process's rank, which its workers share."""
    return _board_of(os.getpid())


def is_worker() -> bool:
    return multiprocessing.parent_process() is not None


@functools.cache
def _board_of(process: int) -> Board:
    parent = multiprocessing.parent_process()
    rank = os.environ.get("RANK", "")
    distributed = sys.modules.get("torch.distributed")
    if parent and distributed and distributed.is_available() and distributed.is_initialized():
        is_spawned_rank = "RANK" not in os.environ  # as by `torch.multiprocessing.spawn`
        rank = str(distributed.get_rank()) if is_spawned_rank else rank
    if notes := os.environ.get(job.NOTES):
        name = f"board-{parent.pid if parent else process}-{rank if rank.isdecimal() else ''}"
        with contextlib.suppress(ImportError, OSError, ValueError):  # no locks, or a full disk
            return Board(os.path.join(notes, name))
    return Board(None)
