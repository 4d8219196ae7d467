"""TorchRL's rules for frames: one for every reset and step that it sees, until the next dump."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.recording import Recording
from torchrec_video.steps.pictures import ExistingPictures
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Batch, Columns, Pictures, Reset, Shown, Step, known_step
from torchrec_video.threads import shutdown
from torchrec_video.timeline.listener import Listener
from torchrec_video.timeline.restarts import StepRestarts
from torchrec_video.torchrl.tensordicts import EntrySource


@dataclass(eq=False)
class DropIn:
    """Gives a recording plain frames: one video from dump to dump, whichever envs they come from.

    The fields are the attributes that TorchRL's recorder lets a script change at any time.
    """

    recording: Recording
    tag: str | None
    skip: int | None
    center_crop: int | None
    make_grid: bool | None
    max_frames: int | None
    dump_on_done: bool
    count: int = 0  # the resets and steps since the last dump
    iter: int = 0  # the dumps

    def __post_init__(self) -> None:
        self.start_video()
        shutdown.watch_forks(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return DropIn, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def start_video(self) -> None:
        self.frames = 0  # since the last dump
        # What no dump took is logged at the end, unless it is only the reset after the last one.
        self.recording.drops_undumped = True

    after_fork = start_video

    def drop_frames(self) -> None:
        self.recording.discard()
        self.start_video()

    def listen(self, batch: Batch) -> Listener:
        return _EveryHook(self, 1 if batch.size else 2)

    def add_stored(self, data: TensorDictBase, in_env: bool) -> None:
        source = EntrySource(self.recording.settings, data, 1)
        pictures = source.pictures(data, Selection(data.batch_size), None, True)
        self.offer(pictures, 1, in_env, is_step=True)

    def offer(self, pictures: Pictures, skip: int, is_grid: bool, is_step: bool) -> None:
        """`skip` and `is_grid` are the defaults."""
        recording = self.recording
        self.count += 1
        recording.drops_undumped &= not is_step
        room = (self.max_frames or 2**62) - self.frames
        if self.count % (self.skip or skip) or room <= 0:
            return
        views = pictures.fetch()
        if len({view.shape[1] for view in views}) == 1:  # agents and views are tiles of their own
            views = [view.flatten(0, 1).unsqueeze(1) for view in views]
        if self.center_crop:
            views = [_center_crop(view, self.center_crop) for view in views]
        each = ([view[n : n + 1] for view in views] for n in range(min(room, len(views[0]))))
        timeline = recording.timeline or recording.follow(Batch([0], ()))
        for frame in [views] if (is_grid if self.make_grid is None else self.make_grid) else each:
            recording.progress.steps = self.iter  # a clip that no dump names is logged at this
            shown = Shown(ExistingPictures(pictures.sources, frame.copy, None, None, True))
            timeline.step(known_step(None, Columns(), shown))
            self.frames += 1


class _EveryHook:
    """Takes an adapter's true pictures. Episodes mean nothing here."""

    is_recording = True
    is_quiet = False

    def __init__(self, drop_in: DropIn, default_skip: int) -> None:
        self._drop_in, self._default_skip = drop_in, default_skip
        self._pictures: Pictures | None = None
        self._restarts = StepRestarts()

    def before_step(self, is_partial: bool, may_withhold: bool) -> None:
        if self._pictures and (is_partial or may_withhold):
            self._pictures.hold(())

    def will_idle(self) -> bool:
        return False

    def step(self, step: Step) -> None:
        shown = step.show(self._restarts.masks(step.restarts, step.columns()))
        self._pictures = shown.pictures
        self._drop_in.offer(shown.pictures, self._default_skip, True, is_step=True)
        if shown.first_pictures:
            self._pictures = shown.first_pictures() or self._pictures

    def reset(self, reset: Reset) -> None:
        self._pictures = reset.pictures or self._pictures
        if reset.pictures and not reset.automatic:
            self._drop_in.offer(reset.pictures, self._default_skip, True, is_step=False)

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        pass

    end = close_ended = before_reset = _ignore


def _center_crop(views: Tensor, side: int) -> Tensor:
    """As torchvision does it: padded with black if too small, and an odd margin rounded."""
    height, width = views.shape[-2:]
    margins = [max(0, side - size + extra) // 2 for size in (width, height) for extra in (0, 1)]
    if any(margins):
        views = torch.nn.functional.pad(views, margins)
    top, left = (round((size - side) / 2) for size in views.shape[-2:])
    return views[..., top : top + side, left : left + side]
