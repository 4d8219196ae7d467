"""The current picture of every chosen env, read only when a frame needs it."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase
from torch import Tensor

from torchrec_video.capture.camera import Camera, NamedCameras, key_parts
from torchrec_video.capture.rendering import check_renders, render
from torchrec_video.capture.selection import Selection
from torchrec_video.capture.sources import Source, find_sources, get_entries, image_paths

# Enough for a step, the reset after it and the next step.
_MAX_UNREAD_UPDATES = 3


class Feed(Protocol):
    sources: list[Source]

    def update(
        self, data: TensorDictBase, selection: Selection, changed: Tensor | None, is_step: bool
    ) -> None:
        """Note that the `changed` rows, or all, have a new picture. This reads no pixels."""

    def secure(self) -> None:
        """Copy what the env could overwrite."""

    def take(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        """Each source's `[rows, views, C, H, W]` raw values, for `rows` of the selection or all."""


class _Update(NamedTuple):
    entries: list[Any] | TensorDictBase
    selection: Selection
    changed: Tensor | None
    is_step: bool


class EntryFeed:
    """Pixels from the TensorDict. Until a frame is taken it only holds references to them."""

    def __init__(self, cameras: NamedCameras) -> None:
        self.sources: list[Source] = []
        self._cameras = cameras
        self._unread: collections.deque[_Update] = collections.deque()
        self._views: list[Tensor] = []
        self._owned = False

    def inspect(self, data: TensorDictBase) -> list[Tensor]:
        """Read the first env alone, which raises whatever a frame would."""
        self.sources = find_sources(self._cameras, data)
        return self._read(get_entries(self.sources, data), Selection(data.batch_size, 1))

    def update(
        self, data: TensorDictBase, selection: Selection, changed: Tensor | None, is_step: bool
    ) -> None:
        # Later transforms replace entries in `data`. On a lazy stack, get would copy the pixels.
        is_lazy = isinstance(data, LazyStackedTensorDict)
        entries = data.copy() if is_lazy else get_entries(self.sources, data)
        if changed is None:
            self._unread.clear()
            self._views = []
        self._unread.append(_Update(entries, selection, changed, is_step))
        if len(self._unread) > _MAX_UNREAD_UPDATES:
            oldest, second = self._unread.popleft(), self._unread.popleft()
            # While idle, the oldest step stands in for all that came before it.
            if second.is_step and second.selection.is_whole_batch:
                oldest = second._replace(changed=None)
            self._unread.appendleft(oldest)

    def secure(self) -> None:
        views = self.take()
        if not self._owned:
            self._views, self._owned = [view.clone() for view in views], True

    def take(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        while self._unread:
            entries, selection, changed, _ = self._unread.popleft()
            if not isinstance(entries, list):
                entries = get_entries(self.sources, entries)
            views = self._read(entries, selection)
            self._owned = changed is not None and bool(self._views)
            if changed is not None and self._views:
                views = [_merge(changed, *pair) for pair in zip(views, self._views, strict=True)]
            self._views = views
        return _rows_of(self._views, rows)

    def _read(self, entries: list[Any], selection: Selection) -> list[Tensor]:
        pairs = zip(self.sources, entries, strict=True)
        return [source.read(entry, selection) for source, entry in pairs]


class RenderFeed:
    """Pixels from the env's `render()`. A row is rendered at most once for each change."""

    def __init__(self, cameras: NamedCameras, env: Any, selection: Selection) -> None:
        check_renders(env)
        self.sources: list[Source] = []
        self._cameras = cameras
        self._env = weakref.ref(env)  # the env's collection is what closes a forgotten recorder
        self._selection = selection
        self._views: list[Tensor] = []
        self._rendered: set[int] = set()  # rows with a picture, however old
        self._current: set[int] = set()
        self._changed: Tensor | None = None

    def update(
        self, data: TensorDictBase, selection: Selection, changed: Tensor | None, is_step: bool
    ) -> None:
        self._current = set()
        self._changed = changed if is_step else None

    def forget(self) -> None:
        """Stop standing in old pictures for unchanged rows, as steps have gone by unseen."""
        self._rendered = set()

    def secure(self) -> None:
        pass

    def take(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        count = len(self._selection)
        if self._changed is not None:
            self._current |= self._rendered & {
                i for i, c in enumerate(self._changed.tolist()) if not c
            }
            self._changed = None
        missing = [row for row in rows or range(count) if row not in self._current]
        env = self._env()
        if missing and env is not None:
            views = self._render(env, missing)
            if len(missing) == count or len(views[0]) != len(missing):
                self._views = [view.clone() for view in views]
            else:
                if [view.shape[1:] for view in views] != [old.shape[1:] for old in self._views]:
                    self._views = [view.new_zeros(count, *view.shape[1:]) for view in views]
                index = torch.tensor(missing, device=views[0].device)
                pairs = zip(self._views, views, strict=True)
                self._views = [_with_rows(old, index, view) for old, view in pairs]
            self._current.update(missing)
            self._rendered.update(missing)
        return _rows_of(self._views, rows)

    def _render(self, env: Any, rows: list[int]) -> list[Tensor]:
        chosen = [self._selection.rows[row] for row in rows]
        images = render(env, self._selection.batch_size, chosen)
        if () in images:
            lone_key = self._cameras[0][1].key if self._cameras else "render"
            images = {key_parts(lone_key): images[()]}
        count = max(map(len, images.values()))
        data = TensorDict(
            {key: x.expand(count, *x.shape[1:]) for key, x in images.items()}, [count]
        )
        if not self.sources:
            paths = image_paths(data) or list(images)
            every = tuple((None, Camera(path)) for path in paths)
            self.sources = find_sources(self._cameras or every, data)
        pairs = zip(self.sources, get_entries(self.sources, data), strict=True)
        return [source.read(entry, Selection([count])) for source, entry in pairs]


def _rows_of(views: list[Tensor], rows: Sequence[int] | None) -> list[Tensor]:
    if rows is None:
        return views
    if any(len(view) <= max(rows) for view in views):
        raise ValueError(
            "The env gives one image for the whole batch, so its sub-envs cannot have clips of "
            "their own. Pass envs=1, or leave per_episode out."
        )
    if rows[-1] - rows[0] + 1 == len(rows):
        return [view.narrow(0, rows[0], len(rows)) for view in views]
    return [view.index_select(0, torch.tensor(rows, device=view.device)) for view in views]


def _with_rows(old: Tensor, index: Tensor, new: Tensor) -> Tensor:
    if new.dtype == torch.uint16:  # torch has no index_copy for it
        return _with_rows(old.view(torch.int16), index, new.view(torch.int16)).view(new.dtype)
    return old.index_copy(0, index, new)


def _merge(changed: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """A copy of `new` with the unchanged rows of `old`."""
    if new.shape != old.shape or new.dtype != old.dtype or len(new) != len(changed):
        return new.clone()
    changed = changed.to(new.device)
    if not new.is_cpu:
        return torch.where(changed.view(-1, 1, 1, 1, 1), new, old)
    # On a CPU, reading the mask is free and `where` costs many times a copy.
    merged = new.clone()
    for row in changed.logical_not().nonzero().flatten().tolist():
        merged[row] = old[row]
    return merged
