"""Resets and steps from plain arrays and tensors, for `add` and the wrappers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import Key, Source
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.intake import Intake
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.loops.env_results import Ended
from torchrec_video.steps.array_values import ArrayValues
from torchrec_video.steps.entries import RepeatedViews, read_images
from torchrec_video.steps.images import Images
from torchrec_video.steps.pictures import ExistingPictures, Renderer
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import (
    Batch,
    Ends,
    Given,
    Pictures,
    RawStep,
    Reset,
    Restarts,
    Step,
    Values,
)
from torchrec_video.stored.clip import Labels
from torchrec_video.threads.host_copy import Column
from torchrec_video.timeline.joined_values import JoinedValues
from torchrec_video.timeline.row import if_any


class Frames(NamedTuple):
    """The pictures of one call."""

    get: Callable[[Any, Sequence[int]], Images]  # takes `given`, and some sub-envs
    is_free: bool  # they exist already, so getting them renders nothing
    given: Any = None


class ArrayAdapter:
    """Follows one loop. Its methods take `Column`s of the whole batch, and `None` for no row."""

    def __init__(
        self,
        recording: Intake,
        batch_size: Sequence[int],
        reads: EnvReads,
        fps: float | None = None,
        sample: Frames | None = None,
        labels: Labels | None = None,
    ) -> None:
        """If the `sample` shows that one image stands for many envs, only the first is followed."""
        self._settings = settings = recording.settings
        selection = Selection(batch_size, settings.envs)
        is_asked = settings.schedule.per_episode or settings.events or settings.overlays
        sample = None if settings.replay else sample
        if is_viewport := bool(is_asked and sample and _is_viewport(sample, selection)):
            selection = Selection(batch_size, selection.rows[:1])
        self.selection = selection
        self._views = RepeatedViews()
        self.appeared: dict[Key, bool] | None = None
        self.shows_ends = reads.shows_ends
        self._reads, self._problems = reads, recording.problems
        self._frames: Frames | None = None
        self._sources: list[Source] = []
        self.renderer = Renderer(lambda rows: self._read(self._frames, rows), len(selection))
        self._existing: ExistingPictures | None = None
        self._unheld: list[ExistingPictures] = []
        batch = Batch(
            selection.rows, tuple(batch_size), fps, is_viewport=is_viewport, labels=labels or {}
        )
        batch = batch._replace(with_all_terms=reads.results.with_all_terms)
        self.timeline = recording.follow(batch)
        self.raw = self.timeline.raw

    def settle(self, is_cut: bool) -> None:
        for key, has_appeared in (self.appeared or {}).items():
            if is_cut and not has_appeared:
                self._problems.warn_once(
                    f"An Event or success= waits for {key!r}, which no step has had yet."
                )

    def remove_hooks(self) -> None:
        self._reads.remove_hooks()

    def before_reset(self, mask: Column | None, can_render: bool) -> None:
        """Here a mask of `None` is all rows."""
        self.timeline.before_reset(self._chosen(mask), can_render)

    def reset(
        self,
        frames: Frames | None,
        mask: Column | None,
        values: Any,
        has_results: bool = False,
        seeds: Sequence[int | None] | None = None,
    ) -> None:
        """Here too a mask of `None` is all rows."""
        chosen = self._chosen(mask)
        pictures = None if frames is None else self._pictures(frames, chosen, None)
        found: Values | None = None
        if values is not None and has_results:
            found = self.values_of((values,))
        elif values is not None:
            own = ArrayValues(self.selection, (values,), self.appeared)
            found = self._reads.results.of_reset(own)
        seeds = seeds and [seeds[row] for row in self.selection.rows]
        self.timeline.reset(Reset(pictures, found, chosen, has_results=has_results, seeds=seeds))
        if frames and pictures and frames.is_free and mask is None:
            pictures.hold()  # for a `start` that comes before the next step

    def values_of(
        self, holders: tuple[Mapping[str, Any], ...], ended: Ended | None = None
    ) -> Values:
        """Once for each step. `holders` are its results and the policy's values."""
        own = ArrayValues(self.selection, holders, self.appeared)
        return self._reads.values_of_step(own, ended)

    def before_step(self) -> None:
        """Call this while the last pictures can still be had."""
        if self.renderer.newest and not self.timeline.is_recording:
            self.renderer.newest.clear()
        self.timeline.before_step(False, False)

    def step(
        self,
        frames: Frames,
        values: Values,
        reward: Column | None = None,
        total: Column | None = None,
        ends: Ends = Ends(),  # noqa: B008
        first: Column | None = None,
        restarted: Column | None = None,
        next_values: Mapping[str, Any] | None = None,
        hides: str | None = None,
    ) -> None:
        """The `restarted` rows ended, and show their next episode already, with `next_values`."""
        first, restarted = self._chosen(first), self._chosen(restarted)
        if restarted is not None:
            restarted = if_any(restarted)
        if self._settings.counts_episodes and not self.selection.is_everyone:
            reward, ends = self._chosen(reward), Ends(*map(self._chosen, ends))
        withheld = None if self.shows_ends else restarted
        pictures = self._pictures(frames, None, withheld)
        resets = first, withheld, restarted is not None, self._chosen(total), hides
        self.timeline.step(Step(pictures, values, reward, ends, None, *resets))
        if restarted is not None:
            pictures = self._pictures(frames, restarted, None)
            # They stand in if the next step ends these episodes too.
            if self.renderer.newest and not self.shows_ends:
                pictures.hold(
                    None
                    if self.renderer.renders_all
                    else np.flatnonzero(restarted.tolist()).tolist()
                )
            new = None if next_values is None else ArrayValues(self.selection, (next_values,))
            self.timeline.reset(Reset(pictures, new, automatic=True))

    def planned_step(self, given: Given, values: Values, frames: Callable[[], Frames]) -> bool:
        """Once `raw` takes the step. If it does not fit the plan, call `raw_step`."""
        assert self.raw is not None
        pictures = self.show(frames()) if self.raw.needs_pictures else None
        given = values.given(given) if type(values) is JoinedValues else given
        return self.raw.planned_step(given, values, pictures)

    def raw_step(
        self,
        given: Given | None,
        frames: Frames,
        values: Values,
        restarts: Restarts,
        reward: Column | None,
        ends: Ends,
        first: Column | None = None,
        total: Column | None = None,
        hides: str | None = None,
        next_values: Mapping[str, Any] | None = None,
        next_values_differ: bool = False,
    ) -> None:
        assert self.raw is not None
        selection = self.selection
        if not selection.is_everyone:
            reward, first, total = map(self._chosen, (reward, first, total))
            ends = Ends(*map(self._chosen, ends))
        if given and type(values) is JoinedValues:
            given = values.given(given)
        new = None if next_values is None else ArrayValues(selection, (next_values,))
        columns, resets = (reward, ends, first, total), (hides, new, next_values_differ)
        self.raw.step(RawStep(self.show(frames), values, restarts, *columns, *resets, given))

    def show(self, frames: Frames) -> Pictures:
        """A raw step's pictures."""
        pictures, self._unheld = self._pictures(frames, None, None), []
        return pictures

    def awaiting_reset(self) -> Column | None:
        """The envs that the last raw step ended, as far as they are chosen. This may wait."""
        self.timeline.rows.catch_up()
        mask = np.zeros(math.prod(self.selection.batch_size), bool)
        mask[self.selection.rows] = self.timeline.rows.awaiting_reset()
        return if_any(mask)

    def hold_pictures(self) -> None:
        """Copy this call's pictures, in case that an episode ends without another."""
        if self._unheld and self.timeline.is_recording:
            for pictures in self._unheld:
                pictures.hold()
        self._unheld = []

    def _pictures(
        self, frames: Frames, changed: Column | None, withheld: Column | None
    ) -> Pictures:
        self._frames = frames
        if not frames.is_free:
            if self._existing and withheld is not None:  # the call before gave arrays
                views = self._existing.fetch()
                self.renderer.newest = {row: (views, row) for row in range(len(views[0]))}
            self._existing, self.renderer.sources = None, self._sources
            return self.renderer.pictures(changed, withheld)
        if not self._sources:
            self._settings.check_pictures(*self._read(frames, [0]), len(self.selection))
        self._existing = ExistingPictures(
            self._sources,
            functools.partial(self._read_all, frames),
            self._existing,
            None if withheld is None else ~withheld,
            is_full_step=True,
        )
        self._unheld = [*self._unheld[-1:], self._existing]
        return self._existing

    def _read_all(self, frames: Frames) -> list[Tensor]:
        given = frames.given
        if isinstance(given, np.ndarray) and given.flags.carray:
            given = as_tensor(given)  # which shares its memory
        return self._views(given, lambda: self._read(frames._replace(given=given), None)[1])

    def _read(
        self, frames: Frames | None, rows: Sequence[int] | None
    ) -> tuple[list[Source], list[Tensor]]:
        assert frames is not None
        envs = self.selection.rows
        if rows is not None and len(rows) < len(envs):
            envs = [envs[row] for row in rows]
        images = frames.get(frames.given, envs)
        self._sources, views = read_images(self._settings.cameras, images, self._sources)
        return self._sources, views

    def _chosen(self, column: Column | None) -> Column | None:
        return None if column is None else self.selection.of_column(column)


def _is_viewport(sample: Frames, selection: Selection) -> bool:
    if math.prod(selection.batch_size) == 1:
        return False
    return all(len(images) == 1 for images in sample.get(sample.given, [0, 1]).values())
