"""The pictures and the resets of a loop that has plain arrays, for `add` and the wrappers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import Source
from torchrec_video.compose.shapes import as_tensor, can_share
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.recording import Recording
from torchrec_video.steps.entries import RepeatedViews, read_images
from torchrec_video.steps.images import Images
from torchrec_video.steps.pictures import ExistingPictures, Renderer
from torchrec_video.steps.results import Results
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Batch, Columns, Ends, Pictures, Reset, RestartMasks, Shown
from torchrec_video.threads.host_copy import Column, as_column


class Frames(NamedTuple):
    """The pictures of one call."""

    get: Callable[[Any, Sequence[int]], Images]  # takes `given`, and some sub-envs
    is_free: bool  # they exist already, so getting them renders nothing
    given: object = None  # what the loop gave, which `get` reads them from


class ArrayAdapter:
    """The adapter for a loop of plain arrays. It gives its timeline the chosen envs' part."""

    def __init__(
        self,
        recording: Recording,
        batch: Batch,
        reads: EnvReads,
        sample: Frames | None,
        is_on_device: bool,
    ) -> None:
        """Follow the chosen envs of a whole `batch`, or only the first if one image shows them all.

        Args:
            recording: Makes the timeline.
            batch: Its `envs` are filled in here.
            reads: Of the loop's env.
            sample: Some pictures that tell whether one image stands for all envs.
            is_on_device: Whether the flags are, so that all envs are rendered and no mask is read.
        """
        self._settings = settings = recording.settings
        self.selection = Selection(batch.size, settings.envs)
        shows_each_env = settings.schedule.per_episode or settings.events or settings.overlays
        if shows_each_env and sample and not settings.replay and _is_viewport(sample, batch.size):
            self.selection = Selection(batch.size, self.selection.rows[:1])
            batch = batch._replace(is_viewport=True)
        self._reads = reads
        self._views = RepeatedViews()
        self._frames: Frames | None = None  # the newest
        self._sources: list[Source] = []
        self._renderer = Renderer(lambda rows: self._read(self._frames, rows), len(self.selection))
        self._renderer.renders_all = is_on_device
        self._existing: ExistingPictures | None = None  # the newest, unless they are rendered
        self._unheld: list[ExistingPictures] = []  # the last two, until `hold_pictures`
        self.timeline = recording.follow(batch._replace(envs=self.selection.rows))

    def settle(self, is_cut: bool) -> None:
        """Do nothing, as no step waits here."""

    def remove_hooks(self) -> None:
        self._reads.remove_hooks()

    def before_reset(self, mask: Column | None, can_render: bool) -> None:
        """End the episodes of these envs of the whole batch, or with `None` of all."""
        self.timeline.before_reset(self._chosen(mask), can_render)

    def reset(
        self,
        frames: Frames | None,
        mask: Column | None = None,
        results: Results | None = None,
        seeds: Sequence[int | None] | None = None,
    ) -> None:
        """Begin new episodes for these envs of the whole batch, or with `None` for all."""
        chosen = self._chosen(mask)
        pictures = None
        if frames is not None:
            pictures = self._pictures(frames, chosen, None)
        if results is not None:
            self._reads.add_to_reset(results)
        if seeds:
            seeds = [seeds[row] for row in self.selection.rows]
        self.timeline.reset(Reset(pictures, results, chosen, seeds=seeds))
        if frames and pictures and frames.is_free and mask is None:
            pictures.hold()  # for a `start` that comes before the next step

    def before_step(self) -> None:
        """Hold what the next step needs of the last pictures, while they can still be had."""
        if self._renderer.newest and not self.timeline.is_recording:
            self._renderer.newest.clear()
        self.timeline.before_step(is_partial=False, may_withhold=False)

    def chosen_columns(self, columns: Columns) -> Columns:
        """Return the chosen envs' part of the whole batch's columns."""
        if self.selection.is_everyone:
            return columns
        return Columns(
            reward=self._chosen(columns.reward),
            ends=Ends(*map(self._chosen, columns.ends)),
            first=self._chosen(columns.first),
            total=self._chosen(columns.total),
        )

    def show(self, frames: Frames, masks: RestartMasks) -> Shown:
        """Return a step's pictures."""
        pictures = self._pictures(frames, None, masks.withheld)
        if masks.within_step is None:
            return Shown(pictures)
        first_pictures = functools.partial(self._first_pictures, frames, masks)
        return Shown(pictures, masks.withheld, first_pictures)

    def hold_pictures(self) -> None:
        """Copy this call's pictures, in case that an episode ends without another."""
        unheld = self._unheld
        self._unheld = []
        if unheld and self.timeline.is_recording:
            for pictures in unheld:
                pictures.hold()

    def _first_pictures(self, frames: Frames, masks: RestartMasks) -> Pictures:
        """Return the first pictures of the envs that were restarted within the step."""
        pictures = self._pictures(frames, masks.within_step, None)
        # They stand in if the next step ends these episodes too.
        if self._renderer.newest and masks.withheld is not None:
            if self._renderer.renders_all:
                pictures.hold()
            else:
                pictures.hold(np.flatnonzero(masks.withheld.tolist()).tolist())
        return pictures

    def _pictures(
        self, frames: Frames, changed: Column | None, withheld: Column | None
    ) -> Pictures:
        """Return the newest pictures, unread. The masks are those of `Renderer.pictures`."""
        self._frames = frames
        if not frames.is_free:
            if self._existing and withheld is not None:  # the call before gave arrays
                views = self._existing.fetch()
                rows = range(len(views[0]))
                self._renderer.newest = {row: (views, row) for row in rows}
            self._existing = None
            self._renderer.sources = self._sources
            return self._renderer.pictures(changed, withheld)
        if not self._sources:
            sources, views = self._read(frames, [0])
            self._settings.check_pictures(sources, views, len(self.selection))
        self._existing = ExistingPictures(
            self._sources,
            functools.partial(self._read_all, frames),
            previous=self._existing,
            changed=None if withheld is None else ~withheld,
            is_full_step=True,
        )
        self._unheld = [*self._unheld[-1:], self._existing]
        return self._existing

    def _read_all(self, frames: Frames) -> list[Tensor]:
        """Return each source's values for all chosen envs."""
        given = frames.given
        if isinstance(given, np.ndarray) and can_share(given):
            given = as_tensor(given)
        return self._views(given, lambda: self._read(frames._replace(given=given), None)[1])

    def _read(
        self, frames: Frames | None, rows: Sequence[int] | None
    ) -> tuple[list[Source], list[Tensor]]:
        """Return the sources and their values for these rows of the selection, or else all."""
        assert frames is not None
        envs = self.selection.rows
        if rows is not None and len(rows) < len(envs):
            envs = [envs[row] for row in rows]
        images = frames.get(frames.given, envs)
        self._sources, views = read_images(self._settings.cameras, images, self._sources)
        return self._sources, views

    def _chosen(self, column: Column | None) -> Column | None:
        if isinstance(column, Tensor) and not self.selection.is_everyone:
            column = as_column(column)  # NumPy takes a part in a tenth of the time
        return None if column is None else self.selection.of_column(column)


def _is_viewport(sample: Frames, batch_size: Sequence[int]) -> bool:
    """Say whether one image stands for a batch of several envs."""
    if math.prod(batch_size) == 1:
        return False
    return all(len(images) == 1 for images in sample.get(sample.given, [0, 1]).values())
