"""Each chosen env's picture at one moment, read only if a frame needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.camera import Source
from torchrec_video.compose.shapes import to_device
from torchrec_video.steps.images import join
from torchrec_video.threads.host_copy import Column

_MAX_UNREAD = 6


class ExistingPictures:
    """Pixels that the env has produced anyway. Until they are fetched, only references are held.

    Rows outside `changed` keep their picture from `previous`.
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
        older, age = self._previous, 1
        while older is not None:
            if older._is_full_step and age > 1:
                older._previous = None
            elif age == _MAX_UNREAD:
                older.fetch()
            older, age = older._previous, age + 1

    def fetch(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        if not self._views:
            self._views = self._read()
            if self._previous is not None and self._changed is not None:
                pairs = zip(self._views, self._previous.fetch(), strict=True)
                self._views, self._is_copy = [_merge(self._changed, *p) for p in pairs], True
            self._previous = None
        return _rows_of(self._views, rows)

    def fetch_new(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        return _rows_of(self._read(), rows)

    def hold(self, rows: Sequence[int] | None = None) -> None:
        views = self.fetch()
        if not self._is_copy:
            self._views, self._is_copy = [view.clone() for view in views], True


Rendered = dict[int, tuple[list[Tensor], int]]  # for each row: a render's views, and its place


class Renderer:
    """Calls `render(rows)`, which gives the sources and their views, and keeps the newest."""

    def __init__(
        self, render: Callable[[Sequence[int]], tuple[list[Source], list[Tensor]]], count: int
    ) -> None:
        self.count = count
        self.sources: list[Source] = []
        self.newest: Rendered = {}
        self.is_one_image = False  # for the whole batch
        self.renders_all = False  # at any call, so masks can stay on their device
        self._render = render
        self._current: Rendered = {}

    def pictures(self, changed: Column | None, withheld: Column | None = None) -> RenderedPictures:
        """The `changed` rows have moved on. The `withheld` ones must not be rendered anew."""
        if self.renders_all:
            if withheld is None or not self.newest:
                return RenderedPictures(self, {})
            return RenderedPictures(self, {}, (~withheld, self.newest[0][0]))
        known = {} if changed is None else _where(self._current, changed, False)
        self._current = known | (
            {} if withheld is None else _where(self.newest | self._current, withheld, True)
        )
        return RenderedPictures(self, self._current)

    def render_once(self, rows: Sequence[int]) -> list[Tensor]:
        """For use at once, so nothing is copied or kept."""
        self.sources, views = self._render(rows)
        return views

    def render(self, rows: list[int]) -> Rendered:
        self.sources, views = self._render(rows)
        views = [view.clone() for view in views]  # a renderer may reuse its buffer
        self.is_one_image |= len(views[0]) != len(rows)
        if self.is_one_image:
            rendered = dict.fromkeys(range(self.count), (views, 0))
        else:
            rendered = {row: (views, place) for place, row in enumerate(rows)}
        self.newest |= rendered
        return rendered


class RenderedPictures:
    """Pixels that must be asked for. Each row is rendered at most once, and only if needed."""

    def __init__(
        self,
        renderer: Renderer,
        known: Rendered,
        earlier: tuple[Column, list[Tensor]] | None = None,
    ) -> None:
        """With `earlier`, the rows outside its mask show its views."""
        self._renderer, self._earlier = renderer, earlier
        self._known = known

    @property
    def is_rendered(self) -> bool:
        return len(self._known) < self._renderer.count

    @property
    def sources(self) -> list[Source]:
        return self._renderer.sources

    def fetch(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        self.hold(rows)
        found = [self._known[row] for row in rows or range(self._renderer.count)]
        views = found[0][0]
        if self._renderer.is_one_image:
            return _rows_of(views, rows)
        if all(other is views for other, _ in found):
            return _rows_of(views, [place for _, place in found])
        return [join([v[n].narrow(0, at, 1) for v, at in found]) for n in range(len(views))]

    def fetch_new(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        return self._renderer.render_once(rows or range(self._renderer.count))

    def hold(self, rows: Sequence[int] | None = None) -> None:
        rows = range(self._renderer.count) if rows is None else rows
        if missing := [row for row in rows if row not in self._known]:
            renderer = self._renderer
            new = renderer.render(list(range(renderer.count)) if renderer.renders_all else missing)
            if self._earlier:
                mask, old = self._earlier
                views = [_merge(mask, *pair) for pair in zip(new[0][0], old, strict=True)]
                new = {row: (views, place) for row, (_, place) in new.items()}
            self._known |= new


def _where(rendered: Rendered, mask: Column, value: bool) -> Rendered:
    chosen = mask.tolist() if rendered else ()  # between clips there is no need to read the mask
    return {row: found for row, found in rendered.items() if chosen[row] == value}


def _rows_of(views: list[Tensor], rows: Sequence[int] | None) -> list[Tensor]:
    if rows is None:
        return views
    if min(view.shape[0] for view in views) <= max(rows):
        raise ValueError(
            "The env gives one image for the whole batch, so its sub-envs cannot have clips of "
            "their own. Pass envs=1, or leave per_episode out."
        )
    if rows[-1] - rows[0] + 1 == (count := len(rows)):
        return [x if x.shape[0] == count else x.narrow(0, rows[0], count) for x in views]
    return [view.index_select(0, to_device(rows, view.device)) for view in views]


def _merge(changed: Column, new: Tensor, old: Tensor) -> Tensor:
    """A copy of `new` with the unchanged rows of `old`."""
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
