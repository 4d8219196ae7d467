"""TorchRL's rules for frames: one for every reset and step that it sees, until the next dump."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.adapters.selection import Selection
from torchrec_video.adapters.tensordicts import EntrySource
from torchrec_video.capture import DEFAULT_FPS, Capture
from torchrec_video.recording import Recording
from torchrec_video.schedule.scheduler import OpenClip
from torchrec_video.settings import Settings
from torchrec_video.step import Batch, Pictures, Reset, Step


@dataclass
class TorchRLOptions:
    """The attributes that TorchRL's recorder lets a script change at any time."""

    tag: str | None
    skip: int | None
    center_crop: int | None
    make_grid: bool | None
    max_frames: int | None
    dump_on_done: bool
    count: int = 0  # the resets and steps since the last dump
    iter: int = 0  # the dumps


class DropInRecording(Recording):
    """One video from dump to dump, whichever envs or data its frames come from."""

    def __init__(self, settings: Settings, options: TorchRLOptions) -> None:
        self.options = options
        super().__init__(settings)

    def _start_afresh(self, enabled: bool) -> None:
        super()._start_afresh(enabled)
        self._clip = OpenClip(0, None, 0, None, None)
        self.frames = 0  # since the last dump
        self._has_step = False

    def __reduce__(self) -> tuple[Any, ...]:
        return DropInRecording, (self.settings, self.options)

    def detach_adapter(self) -> None:
        self.adapter = None

    def make_capture(self, batch: Batch) -> Capture:
        return _EveryHook(self, batch)

    def restart_count(self) -> None:
        self.options.count, self.frames, self._has_step = 0, 0, False

    def drop_frames(self) -> None:
        self.discard()
        self.frames, self._has_step = 0, False

    def add_stored(self, data: TensorDictBase, in_env: bool) -> None:
        everyone = Selection(data.batch_size)
        if self.adapter is None:
            fps = self.settings.fps or DEFAULT_FPS
            self._composer.follow(Batch([0], (), torch.device("cpu")), fps, None)
        source = EntrySource(self.settings, data, 1)
        grid = in_env if self.options.make_grid is None else self.options.make_grid
        self.offer(source.pictures(data, everyone, None, True), self.options.skip or 1, grid, True)

    def offer(self, pictures: Pictures, skip: int, is_grid: bool, is_step: bool) -> None:
        options = self.options
        options.count += 1
        self._has_step |= is_step
        room = (options.max_frames or 2**62) - self.frames
        if options.count % skip or room <= 0:
            return
        views = pictures.fetch()
        if len({view.shape[1] for view in views}) == 1:  # agents and views are tiles of their own
            views = [view.flatten(0, 1).unsqueeze(1) for view in views]
        if options.center_crop:
            views = [_center_crop(view, options.center_crop) for view in views]
        if self._clip not in self._composer.open_clips:
            self._clip = OpenClip(0, None, options.iter, None, None)
        rows = range(min(room, len(views[0])))
        for frame in [views] if is_grid else ([v[row : row + 1] for v in views] for row in rows):
            self._composer.write([self._clip], pictures.sources, frame, dict)
            self.frames += 1

    def _finish(self) -> None:
        """What no dump took is logged too, unless it is only the reset after the last one."""
        if self._has_step:
            super()._finish()
        else:
            self.discard()
            self.close()


class _EveryHook(Capture):
    """Takes the adapter's true pictures, and leaves the schedule to the recording."""

    def __init__(self, recording: DropInRecording, batch: Batch) -> None:
        super().__init__(
            recording.settings, batch, recording.progress, recording._composer, recording.problems
        )
        self._recording = recording
        self._default_skip = 1 if batch.size else 2

    def add(self, step: Step) -> None:
        self._offer(step.pictures, is_step=True)

    def reset(self, reset: Reset) -> None:
        if reset.pictures and not reset.automatic:
            self._offer(reset.pictures, is_step=False)
        self._pictures = reset.pictures or self._pictures

    def _offer(self, pictures: Pictures, is_step: bool) -> None:
        options, self._pictures = self._recording.options, pictures
        skip, is_grid = options.skip or self._default_skip, options.make_grid is not False
        self._recording.offer(pictures, skip, is_grid, is_step)


def _center_crop(views: Tensor, side: int) -> Tensor:
    """As torchvision does it: padded with black if too small, and an odd margin rounded."""
    height, width = views.shape[-2:]
    margins = [max(0, side - size + extra) // 2 for size in (width, height) for extra in (0, 1)]
    if any(margins):
        views = torch.nn.functional.pad(views, margins)
    top, left = (round((size - side) / 2) for size in views.shape[-2:])
    return views[..., top : top + side, left : left + side]
