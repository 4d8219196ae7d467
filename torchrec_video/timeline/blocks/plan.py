"""Where a step's columns lay, so that the next steps of its form need no search."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import torch

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.step import Restarts
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import Column, as_column
from torchrec_video.timeline.blocks.arrays import Form, View
from torchrec_video.timeline.blocks.block import Buffers
from torchrec_video.timeline.flags import Asker
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.slots import Slots


class Copy:
    """Copies a view of one of a step's `Arrays` into that step's slot."""

    __slots__ = "array", "on_host", "prefers_numpy", "slots", "target", "view"

    def __init__(self, view: View, slots: Slots, prefers_numpy: bool = False) -> None:
        """Prepare the copy. NumPy is the quicker for a step that has no other op to join."""
        self.array = view.array
        self.prefers_numpy = prefers_numpy
        # Slots in the array's own shape save an op on every step.
        reshaped = None if view.whole is None else slots.reshaped(view.whole)
        self.view = view if reshaped is None else None
        slots = reshaped or slots
        self.target = target = slots.column
        self.slots = slots.views
        has_array = target.is_cpu and target.dtype != torch.bfloat16
        self.on_host = target.numpy() if has_array else None

    def add_steps(self, rollout: list[Column], steps: range, slot: int, copies: Copies) -> None:
        """Add the copies of a rollout's `steps`, which may go round the end of the slots once."""
        source, view = as_tensor(rollout[self.array])[steps.start : steps.stop], self.view
        if view is not None:
            shape, strides = (len(steps), *view.shape), (source.stride(0), *view.strides)
            source = source.as_strided(shape, strides, source.storage_offset() + view.offset)
        slot %= len(self.slots)
        fitting = min(len(steps), len(self.slots) - slot)
        copies.add(self.target[slot : slot + fitting], source[:fitting])
        if fitting < len(steps):
            copies.add(self.target[: len(steps) - fitting], source[fitting:])


def add_step(plan: list[Copy], values: list[Column], slot: int, copies: Copies) -> None:
    """Copy one step's `values`: with NumPy at once, or else by adding them to `copies`."""
    for copy in plan:
        source, view = values[copy.array], copy.view
        if view is not None:
            source = as_tensor(source)
            source = source.as_strided(
                view.shape, view.strides, source.storage_offset() + view.offset
            )
        is_array = type(source) is np.ndarray
        if copy.on_host is not None and (is_array or copy.prefers_numpy):
            copy.on_host[slot % len(copy.slots)] = source if is_array else as_column(source)
        else:
            copies.targets.append(copy.slots[slot % len(copy.slots)])
            copies.sources.append(torch.from_numpy(source) if is_array else source)


class Plan:
    """The copies that write a step into the block and the ring.

    It holds for as long as the steps have its `form`, and nothing else writes the ring.

    Attributes:
        asked: The askers whose flags are no views, and must be read on each step.
        asked_names: The names of their columns, and of the factors'.
        has_factors: Whether `info=` names any.
        has_pictures: Whether the pictures are among the copies `to_ring`.
    """

    def __init__(self, form: Form, rows: list[Row], buffers: Buffers, restarts: Restarts) -> None:
        self.form = form
        self.buffers = buffers
        self.restarts = restarts
        self._rows = rows
        self.to_block: list[Copy] = []
        self.to_ring: list[Copy] = []
        self.asked: list[Asker] = []
        self.asked_names: list[Hashable] = []
        self.has_factors = False
        self.has_pictures = False

    def rows_after(self, newest: Row, number: int) -> list[Row]:
        """Make the rows of the step with this number, like those that the plan was made from."""
        rows, serial = [], newest.serial + 1
        for place, like in enumerate(self._rows):
            row = Row(like.kind, newest.index + 1 + place, serial, number + place)
            row.entries, row.names = like.entries, like.names
            row.ended_observations = like.ended_observations
            row.is_watched, row.has_slot_pictures = like.is_watched, self.has_pictures
            rows.append(row)
        return rows
