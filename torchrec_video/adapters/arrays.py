"""Resets and steps from plain arrays and tensors, for `add` and the wrappers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.adapters.entries import read_images
from torchrec_video.adapters.images import Images
from torchrec_video.adapters.pictures import ExistingPictures, Renderer
from torchrec_video.adapters.selection import Selection
from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.compose.groups import check_groups
from torchrec_video.compose.shapes import as_tensor, stack_numbers
from torchrec_video.recording import Recording
from torchrec_video.step import TERMINATED, TRUNCATED, Batch, Numbers, Pictures, Reset, Source, Step

# One value for each env of the batch: an array on the host, where NumPy is quicker, else a tensor.
Column = Any
_BOOLS = np.dtype(bool), torch.bool


class Frames(NamedTuple):
    """The pictures of one call."""

    get: Callable[[Sequence[int]], Images]  # of these sub-envs
    is_free: bool  # they exist already, so getting them renders nothing


class ArrayValues(NamedTuple):
    """Looks a key up in each of `holders` in turn. A tuple leads through nested mappings."""

    selection: Selection
    holders: tuple[Mapping[str, Any], ...]
    # If an entry may come only on some steps, as in an env's info: whether each ever has.
    appeared: dict[Key, bool] | None = None

    def results(self) -> Mapping[str, Any]:
        return self.holders[0]

    def column(self, key: Key) -> Tensor | list[Any] | None:
        found = (look_up(holder, key) for holder in self.holders)
        value = next((value for value in found if value is not None), None)
        if value is None or isinstance(value, Mapping):
            return None
        size, rows = self.selection.batch_size, self.selection.rows
        try:
            tensor = as_tensor(value)
        except (TypeError, ValueError):  # text, or a list with gaps
            is_per_env = isinstance(value, list | tuple | np.ndarray) and (len(value),) == size
            return [value[row] if is_per_env else value for row in rows]
        if tensor.shape[: len(size)] != size:  # one value for the whole batch
            return tensor.expand(len(rows), *tensor.shape)
        return self.selection(tensor)

    def numbers(self, key: Key) -> Numbers | None:
        """The second holder is the policy's."""
        for index, holder in reversed(list(enumerate(self.holders))):
            if look_up(holder, key) is not None:
                column = self._replace(holders=(holder,)).column(key)
                if isinstance(column, list) and all(item is None for item in column):
                    return None
                return Numbers(stack_numbers(column), is_policys=index > 0)
        return None

    def numeric_keys(self) -> list[Key]:
        keys = dict.fromkeys(key for holder in self.holders for key in _leaves(holder))
        return [key for key in keys if isinstance(self.column(key), Tensor)]

    def entry(self, key: Key) -> Any:
        value = look_up(self.holders[0], key)
        if self.appeared is None:
            return value
        self.appeared[key] = self.appeared.get(key, False) or value is not None
        return np.zeros(self.selection.batch_size, bool) if value is None else value

    def flags(self, value: Any) -> Tensor:
        if isinstance(value, list):  # an env whose info lacks the entry has `None`
            value = [False if item is None else item for item in value]
        return self.selection.one_flag_each(as_tensor(value), self.selection.batch_size)


class ArrayAdapter:
    """Follows one loop. Its methods take `Column`s of the whole batch, and `None` for no row."""

    def __init__(
        self,
        recording: Recording,
        batch_size: Sequence[int],
        device: torch.device,
        fps: float | None = None,
    ) -> None:
        self._settings = settings = recording.settings
        self.selection = selection = Selection(batch_size, settings.envs)
        settings.check_open_clips(len(selection), len(settings.cameras))
        self.appeared: dict[Key, bool] | None = None
        self._problems = recording.problems
        self._frames: Frames | None = None
        self._sources: list[Source] = []
        self._renderer = Renderer(lambda rows: self._read(self._frames, rows), len(selection))
        self._existing: ExistingPictures | None = None
        self._unheld: list[ExistingPictures] = []
        self.capture = recording.make_capture(Batch(selection.rows, tuple(batch_size), device, fps))

    def settle(self, is_cut: bool) -> None:
        for key, has_appeared in (self.appeared or {}).items():
            if is_cut and not has_appeared:
                self._problems.warn_once(f"An Event waits for {key!r}, which no step has had yet.")

    def before_reset(self, mask: Column | None, can_render: bool) -> None:
        """Here a mask of `None` is all rows."""
        self.capture.before_reset(self._chosen(mask), can_render)

    def reset(self, frames: Frames | None, mask: Column | None, values: Any) -> None:
        """Here too a mask of `None` is all rows."""
        chosen = self._chosen(mask)
        pictures = None if frames is None else self._pictures(frames, chosen, None)
        self.capture.reset(
            Reset(
                pictures, ArrayValues(self.selection, ({} if values is None else values,)), chosen
            )
        )
        if frames and pictures and frames.is_free and mask is None:
            pictures.hold()  # for a `start` that comes before the next step

    def before_step(self) -> None:
        """Call this while the last pictures can still be had."""
        if self._renderer.newest and not self.capture.is_recording:
            self._renderer.newest.clear()
        self.capture.before_step(False, False)

    def step(
        self,
        frames: Frames,
        values: tuple[Mapping[str, Any], ...],
        reward: Column | None = None,
        ends: Column | None = None,
        first: Column | None = None,
        restarted: Column | None = None,
    ) -> None:
        """`ends` has the outcomes. The `first` rows took no step, and the `restarted` ones ended
        and show the next episode."""
        capture, select = self.capture, self.selection.of_column
        first, restarted = self._chosen(first), self._chosen(restarted)
        if capture.episodes:
            reward = None if reward is None else select(reward)
            outcome = None if ends is None else select(ends)
        else:
            reward = outcome = None
        pictures = self._pictures(frames, None, restarted)
        capture.add(
            Step(
                pictures,
                ArrayValues(self.selection, values, self.appeared),
                reward,
                outcome,
                first=first,
                withheld=restarted,
                hides_ends=restarted is not None,
            )
        )
        if restarted is not None:
            pictures = self._pictures(frames, restarted, None)
            if self._renderer.newest:  # they stand in if the next step ends these episodes too
                pictures.hold(restarted.nonzero().flatten().tolist())
            capture.reset(Reset(pictures, None, restarted, automatic=True))

    def hold_pictures(self) -> None:
        """Copy this call's pictures, in case that an episode ends without another."""
        if self._unheld and self.capture.is_recording:
            for pictures in self._unheld:
                pictures.hold()
        self._unheld = []

    def _pictures(
        self, frames: Frames, changed: Tensor | None, withheld: Tensor | None
    ) -> Pictures:
        self._frames = frames
        if not frames.is_free:
            if self._existing and withheld is not None:  # the call before gave arrays
                views = self._existing.fetch()
                self._renderer.newest = {row: (views, row) for row in range(len(views[0]))}
            self._existing, self._renderer.sources = None, self._sources
            return self._renderer.pictures(changed, withheld)
        if not self._sources:  # a trigger may not fire for hours, so check now
            check_groups(self._settings, *self._read(frames, [0]), len(self.selection))
        self._existing = ExistingPictures(
            self._sources,
            lambda: self._read(frames, None)[1],
            self._existing,
            None if withheld is None else ~withheld,
            is_full_step=True,
        )
        self._unheld = [*self._unheld[-1:], self._existing]
        return self._existing

    def _read(
        self, frames: Frames | None, rows: list[int] | None
    ) -> tuple[list[Source], list[Tensor]]:
        assert frames is not None
        envs = self.selection.rows
        images = frames.get(envs if rows is None else [envs[row] for row in rows])
        self._sources, views = read_images(self._settings.cameras, images, self._sources)
        return self._sources, views

    def _chosen(self, column: Column | None) -> Tensor | None:
        if column is None:
            return None
        return self.selection.of_column(
            column if isinstance(column, Tensor) else torch.from_numpy(column)
        )


def as_column(name: str, value: Any, count: int, is_flag: bool = True) -> Column | None:
    """`[count]` bools, or rewards. Further dimensions are agents: any ends it, and rewards add.

    It may be the caller's own array, so it holds only during the call.
    """
    if value is None:
        return None
    if not isinstance(value, np.ndarray):
        if isinstance(value, bool | int | float | np.generic):
            value = np.array(value)
        elif isinstance(value, Mapping):
            raise TypeError(f"{name} must hold a value for each env, got the keys {list(value)}.")
        elif (value := as_tensor(value)).is_cpu:
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if value.shape != (count,):
        if (len(value) if value.ndim else 1) != count:
            raise ValueError(
                f"{name} has the shape {list(value.shape)}, but the batch has {count} env(s). Give "
                "one value for each env. For a batch of another size, close() this Recorder first."
            )
        value = value.reshape(count, -1)
        value = value.any(1) if is_flag else value.sum(1)
    return value != 0 if is_flag and value.dtype not in _BOOLS else value


def outcomes(terminated: Column | None, truncated: Column | None) -> Column | None:
    """Each row's outcome, or `None` if it is known that no row has ended."""
    terminated, truncated = if_any(terminated), if_any(truncated)
    if terminated is None:
        return None if truncated is None else truncated * TRUNCATED
    if truncated is None:
        return terminated * TERMINATED
    terminated, truncated = alike(terminated, truncated)
    return terminated * TERMINATED + truncated * TRUNCATED


def alike(first: Column, second: Column) -> tuple[Column, Column]:
    """Both on the device, if either is."""
    if isinstance(first, Tensor) == isinstance(second, Tensor):
        return first, second
    device = (first if isinstance(first, Tensor) else second).device
    first, second = (torch.as_tensor(x).to(device, non_blocking=True) for x in (first, second))
    return first, second


def if_any(mask: Column | None) -> Column | None:
    """`None` for a mask of no row, where that can be known without waiting for a device."""
    return mask if mask is None or isinstance(mask, Tensor) or np.count_nonzero(mask) else None


def look_up(holder: Any, key: Key) -> Any:
    for part in key_parts(key):
        holder = holder.get(part, None) if isinstance(holder, Mapping) else None
    return holder


def _leaves(holder: Mapping[str, Any], path: tuple[str, ...] = ()) -> list[Key]:
    keys: list[Key] = []
    for name, value in holder.items():
        own: Key = (*path, name) if path else name
        keys += _leaves(value, (*path, name)) if isinstance(value, Mapping) else [own]
    return keys
