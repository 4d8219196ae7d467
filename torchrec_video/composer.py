"""The env's thread's share of a frame: compose it on the pixels' device and queue it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from torchrec_video._checks import whole
from torchrec_video.clip import Clip
from torchrec_video.compose.canvas import draw
from torchrec_video.compose.groups import (
    CanvasGroup,
    Palettes,
    painted_pictures,
    plan_groups,
    shown_shape,
)
from torchrec_video.compose.overlays.values import FrameValues, OverlayValues
from torchrec_video.deliver.delivery import Ending
from torchrec_video.encode.encoder_pool import BACKLOG_BYTES, EncoderPool
from torchrec_video.encode.frame_pool import FramePool
from torchrec_video.schedule.scheduler import OpenClip
from torchrec_video.settings import Settings
from torchrec_video.step import Batch, Source
from torchrec_video.threads.problems import Problems
from torchrec_video.unsent import UnsentFrame, UnsentFrames

_MAX_IDLE_PLANS = 4
# Whether it is a grid, its cells, and each source's views, height and width.
PlanKey = tuple[bool, int, tuple[tuple[int, int, int], ...]]


class Composer:
    """Carries out the scheduler's commands. It never waits for the encoders."""

    def __init__(
        self,
        settings: Settings,
        encoders: EncoderPool,
        problems: Problems,
        on_open: Callable[[], None],
    ) -> None:
        self.changes: dict[str, Any] | None = None  # during a dump, for the clips that it ends
        self.awaits_dump = False  # the clips that close now wait for the next dump's changes
        self.open_clips: dict[OpenClip, PlanKey] = {}
        self.palettes = Palettes(problems.warn_once)
        self._settings = settings
        self._encoders = encoders
        self._problems = problems
        self.expect_clips = on_open  # has them finished at exit
        self.needs = encoders.overlay_needs
        self.unsent = UnsentFrames(encoders)
        self._overlays: OverlayValues | None = None
        self._plans: dict[PlanKey, dict[CanvasGroup, FramePool]] = {}

    def follow(self, batch: Batch, fps: float, overlays: OverlayValues | None) -> None:
        self._batch, self._fps, self._overlays = batch, fps, overlays
        self._envs = torch.tensor(batch.envs, device="cpu")
        if not self.open_clips:
            self.free_canvases()

    def write(
        self,
        clips: Sequence[OpenClip],
        sources: list[Source],
        views: list[Tensor],
        values: Callable[[], FrameValues],
        is_from_history: bool = False,
    ) -> None:
        """Add a frame to a grid, or a row of `views` to each env's clip.

        `values` is called when the frame is sent. Views from the history are painted already.
        """
        self._send(clips)
        is_grid = clips[0].env is None
        cells = len(views[0]) if is_grid or is_from_history else len(self._batch.envs)
        key = is_grid, cells, tuple(map(shown_shape, sources, views))
        for clip in clips:
            if self.open_clips.get(clip, key) != key:
                raise _changed_size(sources, self.open_clips[clip], key)
        if key not in self._plans:
            self._plan(key, sources, views)
        if is_from_history:
            pictures = painted_pictures(sources, views)
        else:
            pictures = self.palettes.pictures(sources, views, self._batch.bounds)
        for clip in clips:
            if clip not in self.open_clips:
                self._open(clip, key)
        for group, pool in self._plans[key].items():
            slot = pool.take()
            canvas = slot.canvas
            if not is_grid:
                canvas = canvas.narrow(1, 0, len(clips) * group.layout.cell.height)
            draw(canvas, group.layout, pictures[group.pictures])
            self.unsent.add(UnsentFrame(group, pool, slot, canvas, clips, self._envs, values))
        # An early reset or a later time limit can still put a border on the newest frame.
        if not (self.needs.outcome or self._awaits_policy):
            self.unsent.send_all()

    def close(self, clip: OpenClip, ending_too: Collection[OpenClip] = ()) -> None:
        """`ending_too` are the clips that are about to be closed as well."""
        if clip not in self.open_clips:
            return
        fields = clip.fields() | {"tag": self._settings.tag_with(clip.suffix)}
        if clip.info:
            fields["info"] = clip.info.read(clip.row, self._problems)
        awaits = self.awaits_dump or (self._settings.step == "dump" and self.changes is None)
        ending = Ending(fields | (self.changes or {}), awaits, clip.is_requested)
        if self._awaits_policy and not _has_ended(clip) and self.unsent.has_frame_of(clip):
            self.unsent.close_later(clip, ending)  # the policy has yet to see its last picture
        else:
            self._send([clip, *filter(_has_ended, ending_too)])
            self._encoders.close(clip, ending)
        del self.open_clips[clip]
        if self._overlays:
            self._overlays.check_keys()

    def close_all(self) -> None:
        """End the clips whose command to close was lost to a Ctrl-C."""
        for clip in list(self.open_clips):
            clip.complete = False
            self.close(clip)
        self.unsent.send_all()

    def free_canvases(self) -> None:
        self._plans = {}

    @property
    def _awaits_policy(self) -> bool:
        return self._overlays is not None and self._overlays.awaits_policy

    def _send(self, clips: Collection[OpenClip]) -> None:
        if self._awaits_policy:
            self.unsent.send_frames_of(clips)
        else:
            self.unsent.send_all()

    def _plan(self, key: PlanKey, sources: list[Source], views: list[Tensor]) -> None:
        groups = plan_groups(self._settings, sources, views, key[1], is_grid=key[0])
        idle = [other for other in self._plans if other not in self.open_clips.values()]
        for other in idle[:-_MAX_IDLE_PLANS]:
            del self._plans[other]
        self._plans[key] = {
            group: FramePool(group, self._encoders.needs_host, BACKLOG_BYTES) for group in groups
        }

    def _open(self, clip: OpenClip, key: PlanKey) -> None:
        self.expect_clips()
        if not clip.has_final_step:
            clip.step, clip.has_final_step = self.step_of(clip.step), True
        files = {}
        for group in self._plans[key]:
            cell = group.layout.cell
            height, width = group.layout.size if clip.env is None else (cell.height, cell.width)
            files[group] = Clip(
                path=None,
                tag=self._settings.tag_with(clip.suffix),
                num_frames=0,
                fps=self._fps,
                height=height,
                width=width,
                camera=group.camera,
                **clip.fields(),
            )
        self._encoders.open(clip, files)
        self.open_clips[clip] = key  # last, so that after a Ctrl-C the next frame tries again

    def step_of(self, steps: int) -> int:
        """What `step=` makes of this many steps, as of now."""
        step = self._settings.step
        if not callable(step):
            return steps * (math.prod(self._batch.size) if step == "frames" else 1)
        try:
            return whole("What step= returns", step(), 0)
        except Exception as error:
            error.add_note("Raised for step=, so the clip has the recorder's own count of steps.")
            self._problems.add(error)
            return steps


def _has_ended(clip: OpenClip) -> bool:
    return bool(clip.episode and clip.episode.outcome)


def _changed_size(sources: list[Source], old: PlanKey, new: PlanKey) -> ValueError:
    for source, was, now in zip(sources, old[2], new[2], strict=False):
        if was != now:
            return ValueError(
                f"{source.key!r} changed in the middle of a clip, from {was[0]} view(s) of "
                f"{was[1]}x{was[2]} to {now[0]} of {now[1]}x{now[2]}. Call dump() before it "
                f"changes, or fix its size with Camera({source.key!r}, size=...)."
            )
    return ValueError(
        f"The batch changed in the middle of a clip, from {old[1]} image(s) to {new[1]}. Call "
        "dump() before it changes."
    )
