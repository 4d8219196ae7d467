"""The env's thread's share of a frame: compose it on the pixels' device and queue it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchrec_video.clip import Clip
from torchrec_video.compose.canvas import draw
from torchrec_video.compose.groups import CanvasGroup, Palettes, plan_groups, shown_shape
from torchrec_video.compose.overlays.painter import needs_of
from torchrec_video.compose.overlays.values import FrameValues
from torchrec_video.encode.encoder_pool import EncoderPool
from torchrec_video.encode.frame_pool import FramePool, Slot
from torchrec_video.schedule.scheduler import OpenClip
from torchrec_video.settings import Settings
from torchrec_video.step import Batch, Source
from torchrec_video.threads.problems import Problems


class Composer:
    """Carries out the scheduler's commands. It never waits for the encoders."""

    def __init__(
        self,
        settings: Settings,
        encoders: EncoderPool,
        problems: Problems,
        on_open: Callable[[], None],
    ) -> None:
        self.changes: dict[str, Any] = {}  # for the fields of the clips that close, during a dump
        self.awaits_dump = False  # the clips that close wait for the next dump's changes
        self.open_clips: set[OpenClip] = set()
        self._settings = settings
        self._encoders = encoders
        self._on_open = on_open
        self._palettes = Palettes(problems.warn_once)
        self._unsent: list[tuple[CanvasGroup, Slot, Tensor, Sequence[OpenClip], FrameValues]] = []
        # An early reset or a later time limit can still put a border on the newest frame.
        self._delays_frames = needs_of(settings.overlays).outcome
        self._shapes: list[tuple[int, int, int]] = []
        self._pools: dict[CanvasGroup, FramePool] = {}

    def follow(self, batch: Batch, fps: float) -> None:
        self._batch, self._fps = batch, fps
        self._envs = torch.tensor(batch.envs, device="cpu")
        self.free_canvases()

    def write(
        self,
        clips: Sequence[OpenClip],
        sources: list[Source],
        views: list[Tensor],
        values: FrameValues,
    ) -> None:
        """Add a frame to a grid, or a row of `views` to each env's clip.

        `values` is read when the frame is sent, and may be changed until then.
        """
        self.send()
        is_grid = clips[0].env is None
        shapes = list(map(shown_shape, sources, views))
        if shapes != self._shapes:
            self._check_no_clip_is_open(sources, shapes)
            cells = len(views[0]) if is_grid else len(self._batch.envs)
            groups = plan_groups(self._settings, sources, views, cells)
            self._pools = {group: FramePool(group, self._encoders.needs_host) for group in groups}
            self._shapes = shapes
        pictures = self._palettes.pictures(sources, views, self._batch.bounds)
        for clip in clips:
            if clip not in self.open_clips:
                self._open(clip)
        for group, pool in self._pools.items():
            slot = pool.take()
            canvas = slot.canvas
            if not is_grid:
                canvas = canvas.narrow(1, 0, len(clips) * group.layout.cell.height)
            draw(canvas, group.layout, pictures[group.pictures])
            self._unsent.append((group, slot, canvas, clips, values))
        if not self._delays_frames:
            self.send()

    def send(self) -> None:
        """Queue the newest frame, if it has not been."""
        while self._unsent:
            group, slot, canvas, clips, values = self._unsent.pop(0)
            slot.send(canvas, values and values | {"env": self._envs})
            self._encoders.write(group, slot, clips)

    def close(self, clip: OpenClip) -> None:
        if clip in self.open_clips:
            self.send()
            fields = clip.fields() | {"tag": self._settings.tag_with(clip.suffix)} | self.changes
            self._encoders.close(clip, fields, self.awaits_dump)
            self.open_clips.remove(clip)

    def close_all(self) -> None:
        """End the clips whose command to close was lost to a Ctrl-C."""
        for clip in list(self.open_clips):
            clip.complete = False
            self.close(clip)

    def free_canvases(self) -> None:
        self._shapes, self._pools = [], {}

    def _open(self, clip: OpenClip) -> None:
        self._on_open()
        files = {}
        for group in self._pools:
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
        self.open_clips.add(clip)  # last, so that after a Ctrl-C the next frame tries again

    def _check_no_clip_is_open(self, sources: list[Source], shapes: list[Any]) -> None:
        for source, old, new in zip(sources, self._shapes, shapes, strict=False):
            if old != new and self.open_clips:
                raise ValueError(
                    f"{source.key!r} changed in the middle of a clip, from {old[0]} view(s) of "
                    f"{old[1]}x{old[2]} to {new[0]} of {new[1]}x{new[2]}. Call dump() before it "
                    f"changes, or fix its size with Camera({source.key!r}, size=...)."
                )
