"""TorchRL's rules for frames: one for every reset and step that it sees, until the next dump."""

from __future__ import annotations

import sys
from dataclasses import dataclass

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
    """The state of a `VideoRecorder`: one video from dump to dump, whichever envs it comes from.

    It gives its recording plain frames. The fields are the attributes that TorchRL's recorder lets
    a script change at any time.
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

    def __reduce__(self) -> tuple[type[DropIn], tuple[object, ...]]:
        return DropIn, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def start_video(self) -> None:
        self.frames = 0  # since the last dump
        # What no dump took is logged at the end, unless it is only the reset after the last one.
        self.recording.drops_undumped = True

    after_fork = start_video

    def drop_frames(self) -> None:
        """Discard the frames since the last dump."""
        self.recording.discard()
        self.start_video()

    def listen(self, batch: Batch) -> Listener:
        """Return the listener for an env's resets and steps."""
        return _EveryHook(self, default_skip=1 if batch.size else 2)

    def add_stored(self, data: TensorDictBase, in_env: bool) -> None:
        """Offer the images of a TensorDict that the recorder was called on."""
        source = EntrySource(self.recording.settings, data, 1)
        pictures = source.pictures(data, Selection(data.batch_size), None, is_step=True)
        self.offer(pictures, default_skip=1, default_grid=in_env, is_step=True)

    def offer(
        self, pictures: Pictures, default_skip: int, default_grid: bool, is_step: bool
    ) -> None:
        """Count a reset or a step, and record it unless `skip` or `max_frames` leaves it out."""
        recording = self.recording
        self.count += 1
        if is_step:
            recording.drops_undumped = False
        is_skipped = self.count % (self.skip or default_skip) != 0
        room = (self.max_frames or sys.maxsize) - self.frames
        if is_skipped or room <= 0:
            return
        views = pictures.fetch()
        if len({view.shape[1] for view in views}) == 1:  # agents and views are tiles of their own
            views = [view.flatten(0, 1).unsqueeze(1) for view in views]
        if self.center_crop:
            views = [_center_crop(view, self.center_crop) for view in views]
        is_grid = default_grid if self.make_grid is None else self.make_grid
        if is_grid:
            frames = [views]
        else:
            count = min(room, len(views[0]))
            frames = [[view[row : row + 1] for view in views] for row in range(count)]
        timeline = recording.timeline or recording.follow(Batch([0], ()))
        for frame in frames:
            recording.progress.steps = self.iter  # a clip that no dump names is logged at this
            existing = ExistingPictures(
                pictures.sources, frame.copy, previous=None, changed=None, is_full_step=True
            )
            timeline.step(known_step(None, Columns(), Shown(existing)))
            self.frames += 1


class _EveryHook:
    """A listener that offers each reset's and step's true pictures. It ignores episodes."""

    is_recording = True
    is_quiet = False

    def __init__(self, drop_in: DropIn, default_skip: int) -> None:
        self._drop_in = drop_in
        self._default_skip = default_skip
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
        self._drop_in.offer(shown.pictures, self._default_skip, default_grid=True, is_step=True)
        if shown.first_pictures:
            self._pictures = shown.first_pictures() or self._pictures

    def reset(self, reset: Reset) -> None:
        self._pictures = reset.pictures or self._pictures
        if reset.pictures and not reset.automatic:
            self._drop_in.offer(
                reset.pictures, self._default_skip, default_grid=True, is_step=False
            )

    def _ignore(self, *arguments: object, **options: object) -> None:
        pass

    end = close_ended = before_reset = _ignore


def _center_crop(views: Tensor, side: int) -> Tensor:
    """Crop as torchvision does: pad with black if too small, and round an odd margin."""
    padding = []  # left, right, top and bottom
    for size in (views.shape[-1], views.shape[-2]):
        missing = max(0, side - size)
        padding += [missing // 2, (missing + 1) // 2]
    if any(padding):
        views = torch.nn.functional.pad(views, padding)
    top = round((views.shape[-2] - side) / 2)
    left = round((views.shape[-1] - side) / 2)
    return views[..., top : top + side, left : left + side]
