"""Where the pictures and entries of the rows lie, for as long as an event can reach them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.camera import Source
from torchrec_video.compose.canvas import Picture, is_interleaved, paint_into
from torchrec_video.compose.colours import Palette
from torchrec_video.compose.groups import CanvasGroup, Palettes, plan_groups
from torchrec_video.compose.shapes import to_device
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.threads.streams import Streams
from torchrec_video.timeline.blocks import block
from torchrec_video.timeline.past_rows import PastRows
from torchrec_video.timeline.ring import Ring, check_memory
from torchrec_video.timeline.row import OfReset, OwnColumns, RingName, Row, RowEntries
from torchrec_video.timeline.rows import LATE_STEPS, Rows
from torchrec_video.timeline.settings import Settings

MAX_GRID_ENVS = 64
Paint = Callable[[list[Source], list[Tensor]], list[Picture]]
HostEntries = dict[Hashable, np.ndarray]  # one row's entries, for the envs of a clip


class Place(NamedTuple):
    """Where one env's picture lies."""

    row: Row  # the one that stored it
    env: int


class Stored(NamedTuple):
    """How a camera's pictures lie in the ring: uint8, at their final size, in their own order."""

    shape: tuple[int, ...]  # one env's
    is_interleaved: bool
    blend: bool
    dtype: torch.dtype = torch.uint8  # states keep their own

    def as_views(self, column: Tensor) -> Tensor:
        """Return a view of the column with the channels before the height and the width."""
        return column.movedim(-1, -3) if self.is_interleaved else column


class History:
    """Stores the rows' pictures and entries, and takes out those that a clip needs.

    Steps and full resets go into the ring. A masked reset keeps just its own envs' columns.
    """

    def __init__(
        self,
        settings: Settings,
        sources: list[Source],
        views: list[Tensor],
        envs: int,
        paint: Paint,
        linger_steps: int,
        rows: Rows,
        streams: Streams,
    ) -> None:
        if len(views[0]) != envs:
            raise ValueError(
                "The env gives one image for the whole batch, so events cannot have clips of "
                "their own envs. Pass envs=1, or give an image for each env."
            )
        self.late_steps = LATE_STEPS.get(views[0].device.type, 0)
        self._holds_states = settings.replay is not None
        spare = block.BLOCK_STEPS - 1 if self.late_steps else 0
        self.ring = Ring(_needed_slots(settings, views[0].device), spare, streams)
        if self._holds_states:
            self._stored = [Stored(view.shape[1:], False, False, view.dtype) for view in views]
        else:
            self._stored = plan_history(settings, sources, views, paint(sources, views), envs)
        for camera, (stored, view) in enumerate(zip(self._stored, views, strict=True)):
            shape = envs, *stored.shape
            self.ring.allocate(camera, shape, stored.dtype, view.device, stored.as_views)
        self.frame_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in self._stored)
        self.past = PastRows(settings.longest_before, linger_steps)
        self._settings = settings
        self._sources = sources
        self._envs = envs
        self._rows = rows
        self._pictures_of = paint
        self._shapes = [view.shape[1:] for view in views]
        # The shape and dtype of each camera's views, if those are known to need no painting.
        self._plain_forms: list[tuple[torch.Size, torch.dtype]] = []
        self._groups: dict[tuple[int, bool], list[CanvasGroup]] = {}

    @property
    def newest_serial(self) -> int:
        """The serial number of the newest row, whether or not it was stored."""
        return self._rows.newest.serial

    def expect_late_rows(self, newest_serial: int) -> None:
        """Make room for the steps that go by while a GPU's flags are on their way to the host."""
        late_steps = LATE_STEPS["cuda"]
        self.ring.lengthen(self.ring.needed + late_steps, block.BLOCK_STEPS - 1, newest_serial)
        self.late_steps = self._rows.late_steps = late_steps

    def store(self, row: Row, views: list[Tensor], copies: Copies) -> None:
        """Write a step's or a full reset's pictures. With no `views`, it repeats those before."""
        if not views:
            views = [self.ring.slot(n, row.serial - 1) for n in range(len(self._stored))]
        elif not self.takes_as_they_are(views):
            self._widen_states(views)
            self._paint([self.ring.slot(n, row.serial) for n in range(len(views))], views)
            views = []
        self.ring.write(row.serial, dict(enumerate(views)), copies)
        row.has_slot_pictures = True

    def takes_as_they_are(self, views: list[Tensor]) -> bool:
        """Say whether these views can be copied into the ring with no painting."""
        return [(view.shape, view.dtype) for view in views] == self._plain_forms

    def store_entries(self, row: Row, entries: RowEntries, copies: Copies) -> None:
        """Write a row's entries into the ring, and note their columns' names in the row.

        An automatic reset shares its step's slot, so its entries have columns of their own.
        """
        columns: dict[RingName, Tensor] = {}
        for entry, tensor in entries.items():
            key = OfReset(entry) if row.kind == "automatic reset" else entry
            name = key, tensor.shape, tensor.dtype, tensor.device
            columns[name] = tensor
            row.names = {**row.names, entry: name}
            if name not in self.ring.columns:
                self._allocate_entry(name)
        self.ring.write(row.serial, columns, copies)

    def store_some(
        self, row: Row, envs: np.ndarray | None, views: list[Tensor], entries: RowEntries
    ) -> None:
        """Write a masked reset. The views are of `envs`, or of all while its mask is not known."""
        own: dict[Hashable, Tensor] = {
            entry: tensor.clone() if envs is None else _take(tensor, envs)
            for entry, tensor in entries.items()
        }
        if views:
            self._widen_states(views)
            copies = [
                view.new_empty(len(view), *stored.shape, dtype=stored.dtype)
                for view, stored in zip(views, self._stored, strict=True)
            ]
            self._paint(list(map(Stored.as_views, self._stored, copies)), views)
            own.update(enumerate(copies))
        row.own = OwnColumns(envs, own)

    def add(self, row: Row) -> None:
        """Add a row that the host has read to the past rows."""
        if row.own and row.own.envs is None:  # its mask is known now
            envs = row.restarted_envs()
            columns = {name: _take(column, envs) for name, column in row.own.columns.items()}
            row.own = OwnColumns(envs, columns)
        self.past.add(row)

    def places(self, rows: Sequence[Row], envs: range) -> list[Place]:
        """Return where the pictures of these frames lie, frame by frame."""
        return [Place(self.past.showing(row, env), env) for row in rows for env in envs]

    def gather(self, places: Sequence[Place]) -> HostCopy:
        """Take these pictures out of the ring, in one op for each camera."""
        taken = []
        for camera in range(len(self._stored)):
            column = self.ring.columns[camera]
            slots, envs = column.shape[:2]
            index = [row.serial % slots * envs + env for row, env in places]
            taken.append(_take(column.flatten(0, 1), index))
        for at, (row, env) in enumerate(places):
            if not row.has_slot_pictures and row.own:
                assert row.own.envs is not None  # `add` has filled them in
                among_own = int(np.searchsorted(row.own.envs, env))
                for camera, pictures in enumerate(taken):
                    pictures[at] = row.own.columns[camera][among_own]
        return HostCopy(dict(enumerate(taken)), is_private=True)

    def pictures(self, gathered: HostCopy, part: slice) -> list[Picture]:
        """Return the pictures in one frame's `part` of a gather, on a background thread."""
        taken = gathered.get(in_background=True)
        pictures = []
        for camera, stored in enumerate(self._stored):
            views = stored.as_views(torch.from_numpy(taken[camera][part]))
            for images in views.unbind(1):
                pictures.append(Picture(images, Palette(), stored.blend))
        return pictures

    def groups(self, cells: int, is_grid: bool) -> Sequence[CanvasGroup | tuple[Source, ...]]:
        """Return the canvas of each of a clip's files. States have one file, and no canvas."""
        if self._holds_states:
            return [tuple(self._sources)]
        if (cells, is_grid) not in self._groups:
            views = [self.ring.slot(camera, 0) for camera in range(len(self._stored))]
            sources = [  # the stored pictures have their final size already
                source._replace(camera=dataclasses.replace(source.camera, size=None))
                for source in self._sources
            ]
            arrangement = self._settings.arrangement
            self._groups[cells, is_grid] = plan_groups(arrangement, sources, views, cells, is_grid)
        return self._groups[cells, is_grid]

    def entries(self, rows: Sequence[Row], envs: range) -> Iterator[HostEntries]:
        """Take these rows' entries out at once. Iterating, on any thread, gives each row's."""
        names = {name for row in rows for name in row.names.values() if name in self.ring.columns}
        taken: dict[Hashable, Tensor] = {}
        for name in names:
            column = self.ring.columns[name][:, envs.start : envs.stop]
            slots = len(column)
            taken[name] = _take(column, [row.serial % slots for row in rows])
        for row in rows:
            if row.own and row.own.envs is not None and len(row.own.envs):
                # An env that the row did not reset gets another's entries, which are never shown.
                at = np.searchsorted(row.own.envs, envs).clip(max=len(row.own.envs) - 1)
                for entry in row.entries:
                    taken[row, entry] = _take(row.own.columns[entry], at)
        return _each_rows_entries(rows, HostCopy(taken, is_private=True))

    def _allocate_entry(self, name: RingName) -> None:
        """Add a column for an entry, and free any that it had with another shape."""
        key, shape, dtype, device = name
        for other in list(self.ring.columns):
            if isinstance(other, tuple):  # a camera's name is its index
                other_key, other_shape, *_ = other
                if other_key == key and other_shape != shape:
                    self.ring.free(other)
        self.ring.allocate(name, shape, dtype, device)

    def _widen_states(self, views: list[Tensor]) -> None:
        """Widen the ring's dtype where needed, as an env may go from integers to floats."""
        if not self._holds_states:
            return
        for camera, view in enumerate(views):
            stored = self._stored[camera]
            if view.dtype != stored.dtype:
                dtype = torch.promote_types(stored.dtype, view.dtype)
                self.ring.convert(camera, dtype)
                self._stored[camera] = stored._replace(dtype=dtype)

    def _paint(self, outs: list[Tensor], views: list[Tensor]) -> None:
        """Write the views to `outs` in their stored form, and note if a plain copy would do."""
        if self._holds_states:
            torch._foreach_copy_(outs, views)
            if len(views[0]) == self._envs:
                self._plain_forms = [(view.shape, view.dtype) for view in views]
            return
        if (shapes := [view.shape[1:] for view in views]) != self._shapes:
            raise ValueError(
                f"The pictures changed from {[list(s[-2:]) for s in self._shapes]} to "
                f"{[list(s[-2:]) for s in shapes]}, and the history has one size. Call close() "
                "before they change."
            )
        places = (place for out in outs for place in out.unbind(1))
        pairs = list(zip(places, self._pictures_of(self._sources, views), strict=True))
        for out, picture in pairs:
            paint_into(out, picture)
        if len(views[0]) != self._envs:
            return
        for out, picture in pairs:
            is_unchanged = type(picture.palette) is Palette and not picture.flip
            if not is_unchanged or picture.images.shape != out.shape:
                return
        self._plain_forms = [(view.shape, view.dtype) for view in views]


def check_history_size(
    settings: Settings, sources: list[Source], views: list[Tensor], envs: int
) -> None:
    """Raise if a history of such pictures would not fit in the memory."""
    pictures = Palettes(lambda message: None).pictures(sources, views, lambda key: None)
    plan_history(settings, sources, views, pictures, envs)


def plan_history(
    settings: Settings,
    sources: Sequence[Source],
    views: Sequence[Tensor],
    pictures: Sequence[Picture],
    envs: int,
) -> list[Stored]:
    """Return how each camera's pictures are stored, or raise if they do not fit in the memory."""
    device = views[0].device
    groups = plan_groups(settings.arrangement, sources, views, 1, is_grid=False)
    places = [place for group in groups for place in group.layout.places]
    stored = []
    first = 0  # the index of the camera's first view among the pictures
    for view in views:
        channels = pictures[first].palette.paint(view[:1, 0, :, :1, :1]).shape[1]
        size = places[first].height, places[first].width
        has_channels_last = is_interleaved([view[:, 0]])
        shape = (*size, channels) if has_channels_last else (channels, *size)
        stored.append(Stored((view.shape[1], *shape), has_channels_last, pictures[first].blend))
        first += view.shape[1]
    slot_bytes = envs * sum(math.prod(each.shape) for each in stored)
    check_memory(_needed_slots(settings, device) * slot_bytes, device)
    return stored


def _needed_slots(settings: Settings, device: torch.device) -> int:
    # Beyond `before`: the event's frame, the one that a withheld picture repeats, the next step.
    return settings.longest_before + 3 + LATE_STEPS.get(device.type, 0)


def _take(tensor: Tensor, index: Any) -> Tensor:
    return tensor.index_select(0, to_device(index, tensor.device))


def _each_rows_entries(rows: Sequence[Row], copy: HostCopy) -> Iterator[HostEntries]:
    """Yield each row's part of what `History.entries` took out."""
    taken = copy.get(in_background=True)
    for at, row in enumerate(rows):
        entries: HostEntries = {}
        for entry, name in row.names.items():
            if name in taken:
                entries[entry] = taken[name][at]
        for entry in row.entries:
            if (row, entry) in taken:
                entries[entry] = taken[row, entry]
        yield entries
