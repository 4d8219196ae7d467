"""Each chosen env's picture at one moment, read only if a frame needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.camera import Source
from torchrec_video.compose.shapes import to_device
from torchrec_video.steps.images import join
from torchrec_video.threads.host_copy import Column

_MAX_UNREAD = 6  # the longest chain of earlier pictures that wait to be merged


class ExistingPictures:
    """Pixels that the env has produced anyway. Until they are fetched, only references are held.

    Args:
        sources: What the pictures show.
        read: Gives each source's `[rows, views, C, H, W]` values.
        previous: The pictures before these, which the rows outside `changed` keep.
        changed: The rows that have a new picture, or `None` for all.
        is_full_step: Whether they are from a step of the whole batch.
    """

    is_rendered = False

    def __init__(
        self,
        sources: list[Source],
        read: Callable[[], list[Tensor]],
        previous: ExistingPictures | None,
        changed: Column | None,
        is_full_step: bool,
    ) -> None:
        self.sources = sources
        self._read = read
        self._previous = None if changed is None else previous
        self._changed = changed
        self._is_full_step = is_full_step
        self._views: list[Tensor] = []
        self._is_copy = False
        # Between clips nothing is fetched, so the chain is kept short: a step from two or more
        # updates ago stands in for all that came before it.
        older = self._previous
        age = 1
        while older is not None:
            if older._is_full_step and age > 1:
                older._previous = None
            elif age == _MAX_UNREAD:
                older.fetch()
            older = older._previous
            age += 1

    def fetch(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        if not self._views:
            self._views = self._read()
            if self._previous is not None and self._changed is not None:
                pairs = zip(self._views, self._previous.fetch(), strict=True)
                self._views = [_merge(self._changed, new, old) for new, old in pairs]
                self._is_copy = True
            self._previous = None
        return _rows_of(self._views, rows)

    def fetch_new(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        return _rows_of(self._read(), rows)

    def hold(self, rows: Sequence[int] | None = None) -> None:
        views = self.fetch()
        if not self._is_copy:
            self._views = [view.clone() for view in views]
            self._is_copy = True


# Where one row's picture is: the views of a whole render, and the row's place in them. It is a
# plain tuple because a step may make thousands.
RenderedRow = tuple[list[Tensor], int]
RenderedRows = dict[int, RenderedRow]


class _StandIns(NamedTuple):
    """Earlier pictures, for the rows that must not show a new render."""

    changed: Column  # the other rows
    views: list[Tensor]  # of all rows


class Renderer:
    """The maker of one env's `RenderedPictures`, which keeps each row's newest render.

    Args:
        render: Takes some rows, and gives the sources and their `[rows, views, C, H, W]` values.
        count: The number of rows, which are the chosen envs.
    """

    def __init__(
        self, render: Callable[[Sequence[int]], tuple[list[Source], list[Tensor]]], count: int
    ) -> None:
        self.count = count
        self.sources: list[Source] = []
        self.newest: RenderedRows = {}
        self.is_one_image = False  # for the whole batch
        self.renders_all = False  # at any call, so masks can stay on their device
        self._render = render
        self._current: RenderedRows = {}  # what is known of the latest pictures

    def pictures(self, changed: Column | None, withheld: Column | None = None) -> RenderedPictures:
        """Return the pictures after a step or a reset. Nothing is rendered yet.

        Args:
            changed: The rows that have moved on, or `None` for all.
            withheld: If given, the rows that keep their last picture and must not be rendered anew.
        """
        if self.renders_all:
            if withheld is None or not self.newest:
                return RenderedPictures(self, {})
            newest_views, _ = self.newest[0]
            return RenderedPictures(self, {}, _StandIns(~withheld, newest_views))
        known: RenderedRows = {}
        if changed is not None:
            known |= _rows_where(self._current, changed, False)
        if withheld is not None:
            known |= _rows_where(self.newest | self._current, withheld, True)
        self._current = known
        return RenderedPictures(self, known)

    def render_once(self, rows: Sequence[int]) -> list[Tensor]:
        """Render the rows for use at once, so nothing is copied or kept."""
        self.sources, views = self._render(rows)
        return views

    def render(self, rows: list[int]) -> RenderedRows:
        """Render the rows, and keep a copy as their newest pictures."""
        self.sources, views = self._render(rows)
        views = [view.clone() for view in views]  # a renderer may reuse its buffer
        if len(views[0]) != len(rows):
            self.is_one_image = True
        if self.is_one_image:
            rendered = dict.fromkeys(range(self.count), (views, 0))
        else:
            rendered = {row: (views, place) for place, row in enumerate(rows)}
        self.newest |= rendered
        return rendered


class RenderedPictures:
    """Pixels that must be asked for. Each row is rendered at most once, and only if needed."""

    def __init__(
        self, renderer: Renderer, known: RenderedRows, stand_ins: _StandIns | None = None
    ) -> None:
        self._renderer = renderer
        self._known = known
        self._stand_ins = stand_ins

    @property
    def is_rendered(self) -> bool:
        return len(self._known) < self._renderer.count

    @property
    def sources(self) -> list[Source]:
        return self._renderer.sources

    def fetch(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        self.hold(rows)
        found = [self._known[row] for row in rows or range(self._renderer.count)]
        views, _ = found[0]
        if self._renderer.is_one_image:
            return _rows_of(views, rows)
        if all(render is views for render, _ in found):
            return _rows_of(views, [place for _, place in found])
        return [
            join([render[source].narrow(0, place, 1) for render, place in found])
            for source in range(len(views))
        ]

    def fetch_new(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        return self._renderer.render_once(rows or range(self._renderer.count))

    def hold(self, rows: Sequence[int] | None = None) -> None:
        renderer = self._renderer
        if rows is None:
            rows = range(renderer.count)
        missing = [row for row in rows if row not in self._known]
        if not missing:
            return
        if renderer.renders_all:
            missing = list(range(renderer.count))
        rendered = renderer.render(missing)
        if self._stand_ins is not None:
            new_views, _ = rendered[0]
            pairs = zip(new_views, self._stand_ins.views, strict=True)
            views = [_merge(self._stand_ins.changed, new, old) for new, old in pairs]
            rendered = {row: (views, place) for row, (_, place) in rendered.items()}
        self._known |= rendered


def _rows_where(rendered: RenderedRows, mask: Column, value: bool) -> RenderedRows:
    """Return the rows at which the mask has this value."""
    if not rendered:  # between clips there is no need to read the mask
        return {}
    flags = mask.tolist()
    return {row: found for row, found in rendered.items() if flags[row] == value}


def _rows_of(views: list[Tensor], rows: Sequence[int] | None) -> list[Tensor]:
    """Return these rows of each source, which are in rising order. `None` is all rows."""
    if rows is None:
        return views
    if min(view.shape[0] for view in views) <= max(rows):
        raise ValueError(
            "The env gives one image for the whole batch, so its sub-envs cannot have clips of "
            "their own. Pass envs=1, or leave per_episode out."
        )
    count = len(rows)
    if rows[-1] - rows[0] + 1 == count:  # neighbours need no copy
        return [x if x.shape[0] == count else x.narrow(0, rows[0], count) for x in views]
    return [view.index_select(0, to_device(rows, view.device)) for view in views]


def _merge(changed: Column, new: Tensor, old: Tensor) -> Tensor:
    """Return a copy of `new` with the unchanged rows of `old`."""
    if new.shape != old.shape or new.dtype != old.dtype or len(new) != len(changed):
        return new.clone()
    if not new.is_cpu:
        mask = torch.as_tensor(changed).to(new.device, non_blocking=new.is_cuda)
        return torch.where(mask.view(-1, 1, 1, 1, 1), new, old)
    # On a CPU, reading the mask is free and `where` costs many times a copy.
    merged = new.clone()
    for row in np.flatnonzero(~torch.as_tensor(changed).numpy(force=True)).tolist():
        merged[row] = old[row]
    return merged
