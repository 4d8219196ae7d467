"""A `Step`'s pictures, reward and values, from TensorDicts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase
from torch import Tensor

from torchrec_video.compose.camera import Key, NamedCameras
from torchrec_video.simulators.layers import kinds_of
from torchrec_video.steps.entries import RepeatedViews, find_sources, get_entries, read_entries
from torchrec_video.steps.pictures import ExistingPictures
from torchrec_video.steps.selection import Selection
from torchrec_video.threads.host_copy import Column, as_column
from torchrec_video.timeline.settings import Settings
from torchrec_video.torchrl.flags import edit_count, keys_named


class EntrySource:
    """Takes pictures from a TensorDict's entries."""

    def __init__(
        self,
        settings: Settings,
        data: TensorDictBase,
        envs: int,
        is_shared: bool = False,
        cameras: NamedCameras = (),
    ) -> None:
        """Find the cameras in `data`. With `is_shared`, later transforms get the same tensors."""
        self.sources = find_sources(cameras or settings.cameras, data)
        self.newest: ExistingPictures | None = None
        self.tensors: tuple[object, ...] | None = (
            None  # those behind the newest, unless they are lazy
        )
        # Whether others change the env's pixels in place, or None until that is known.
        self._is_edited: bool | None = None if is_shared else False
        self._watched: list[tuple[Tensor, int | None]] = []
        self._watches_step = False
        self._is_shared = is_shared
        self._views = [RepeatedViews() for _ in self.sources]
        settings.check_pictures(self.sources, self.read(data, Selection(data.batch_size, 1)), envs)

    def read(self, data: TensorDictBase, selection: Selection) -> list[Tensor]:
        return read_entries(self.sources, get_entries(self.sources, data), selection)

    def pictures(
        self, data: TensorDictBase, selection: Selection, changed: Column | None, is_step: bool
    ) -> ExistingPictures:
        """Return the pictures once the `changed` rows have taken theirs from `data`."""
        # Later transforms replace entries in `data`. On a lazy stack, get would copy the pixels.
        if type(data) is not TensorDict and isinstance(data, LazyStackedTensorDict):
            read = functools.partial(self.read, data.copy(), selection)
            self.tensors = None
            self._watch(data.tensordicts[0].values(True, True), is_step)
        else:
            entries = get_entries(self.sources, data)
            read = functools.partial(self._read_again, entries, selection)
            self.tensors = tuple(entries)
            self._watch(entries, is_step)
        is_full_step = is_step and selection.is_whole_batch
        self.newest = ExistingPictures(self.sources, read, self.newest, changed, is_full_step)
        if self._is_edited is not False:
            self.newest.hold()
        return self.newest

    def hold_newest(self) -> None:
        if self.newest:
            self.newest.hold()

    def blank_rows(self, data: TensorDictBase, selection: Selection, ended: Column) -> Column:
        """Return the `ended` rows whose picture an autoreset replaced with 0, -1 or NaN."""
        ended = torch.as_tensor(ended)
        if not len(rows := ended.nonzero().flatten()):
            return as_column(ended)
        blank = torch.ones_like(rows, dtype=torch.bool)
        for views in self.read(data, selection):
            values = views.index_select(0, rows.to(views.device)).flatten(1).float().nan_to_num()
            filler = 0 if views.is_floating_point() else values.narrow(1, 0, 1).clamp(-1, 0)
            blank &= (values == filler).all(1).to(blank.device)
        return as_column(ended.index_put((rows,), blank))

    def note_edits(self) -> None:
        """Look for edits of the pixels, before the env moves on. After one, all are copied."""
        watched, self._watched = self._watched, []
        for entry, count in watched:
            if self._is_shared if count is None else edit_count(entry) != count:
                self._is_edited = True
        if self._watches_step and self._is_edited is None:
            self._is_edited = False

    def _read_again(self, entries: list[Any], selection: Selection) -> list[Tensor]:
        if not selection.is_whole_batch:
            return read_entries(self.sources, entries, selection)
        return [
            views(entry, functools.partial(read_entries, [source], [entry], selection))[0]
            for views, source, entry in zip(self._views, self.sources, entries, strict=True)
        ]

    def _watch(self, entries: Iterable[object], is_step: bool) -> None:
        self._watched = [(x, edit_count(x)) for x in entries if isinstance(x, Tensor)]
        self._watches_step = is_step


class Specs:
    """What the specs at the recorder's place in the chain say, once TorchRL has passed them."""

    def __init__(self) -> None:
        self.output_spec: Any = None
        self.compiled_result: TensorDictBase | None = None  # a compiled step's, with later flags
        self._reward_keys: list[Key] = []

    def bounds(self, key: Key) -> tuple[float, float] | None:
        """Return an entry's bounds, unless they are only the limits of its dtype."""
        specs = self.output_spec
        spec = None if specs is None else specs["full_observation_spec"].get(key, None)
        is_bounded = "torchrl.Bounded" in kinds_of(spec)
        if spec is None or not is_bounded or spec.dtype in (torch.uint8, torch.bool):
            return None
        low, high = float(spec.low.float().min()), float(spec.high.float().max())
        limits = torch.finfo if spec.dtype.is_floating_point else torch.iinfo
        useless = min(1e30, float(limits(spec.dtype).max))
        return (low, high) if -useless < low < high < useless else None

    def reward(self, data: TensorDictBase, selection: Selection) -> Column | None:
        """Return each row's reward, summed over agents and groups."""
        if not self._reward_keys or data.get(self._reward_keys[0], None) is None:
            self._reward_keys = keys_named(data, "reward")
        if not self._reward_keys and self.output_spec is not None:
            self._reward_keys = list(self.output_spec["full_reward_spec"].keys(True, True))
        entries = (data.get(key, None) for key in self._reward_keys)
        sums = [selection.sums(entry) for entry in entries if entry is not None]
        return functools.reduce(operator.add, sums) if sums else None


def changed_rows(moved: Column | None, withheld: Column | None) -> Column | None:
    """Return the rows that get a new picture, or `None` for all."""
    if withheld is None:
        return moved
    return ~withheld if moved is None else moved & ~withheld
