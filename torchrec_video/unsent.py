"""Frames that are composed, but that the next step may still add an overlay's value to."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from torch import Tensor

from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.compose.overlays.values import FrameValues
from torchrec_video.compose.shapes import to_device
from torchrec_video.deliver.delivery import Ending
from torchrec_video.encode.encoder_pool import EncoderPool
from torchrec_video.encode.frame_pool import FramePool, Slot
from torchrec_video.schedule.scheduler import OpenClip


class UnsentFrame(NamedTuple):
    """A grid's frame, or a frame for each of `clips`, stacked on `canvas`."""

    group: CanvasGroup
    pool: FramePool
    slot: Slot
    canvas: Tensor
    clips: Sequence[OpenClip]
    envs: Tensor
    values: Callable[[], FrameValues]


class UnsentFrames:
    """Holds at most one frame of each clip, and the end of a clip whose last frame it holds."""

    def __init__(self, encoders: EncoderPool) -> None:
        self._encoders = encoders
        self._frames: list[UnsentFrame] = []
        self._endings: list[tuple[OpenClip, Ending]] = []

    def add(self, frame: UnsentFrame) -> None:
        self._frames.append(frame)

    def has_frame_of(self, clip: OpenClip) -> bool:
        return any(clip in frame.clips for frame in self._frames)

    def close_later(self, clip: OpenClip, ending: Ending) -> None:
        self._endings.append((clip, ending))

    def send_all(self) -> None:
        while self._frames:
            self._send(self._frames.pop(0))
        self.send_endings()

    def send_endings(self) -> None:
        """Finish the clips that have ended, though their last frames lack the policy's values."""
        if self._endings:
            self.send_frames_of([clip for clip, _ in self._endings])
        while self._endings:
            self._encoders.close(*self._endings.pop(0))

    def send_frames_of(self, clips: Collection[OpenClip]) -> None:
        """The frames of other clips stay, even those on the same canvas."""
        wanted, index = set(clips), 0
        while index < len(self._frames):
            frame = self._frames[index]
            if wanted.issuperset(frame.clips):
                self._send(self._frames.pop(index))
                continue
            if not wanted.isdisjoint(frame.clips):
                leaving = _part_of(frame, wanted, frame.pool.take())
                self._frames[index] = _part_of(frame, set(frame.clips) - wanted, frame.slot)
                self._send(leaving)
            index += 1

    def _send(self, frame: UnsentFrame) -> None:
        encoders, slot = self._encoders, frame.slot
        if encoders.needs_only_yuv and not _is_on_host(frame.canvas):  # half the bytes to move
            slot.send(encoders.as_yuv(frame.canvas, len(frame.clips)), {}, is_yuv=True)
        else:
            values = frame.values()
            slot.send(frame.canvas, values and {"env": frame.envs} | values)
        encoders.write(frame.group, slot, frame.clips)


def _part_of(frame: UnsentFrame, clips: set[OpenClip], slot: Slot) -> UnsentFrame:
    """Move the cells of `clips` to the top of `slot`."""
    places = [place for place, clip in enumerate(frame.clips) if clip in clips]
    cells = frame.canvas.unflatten(1, (len(frame.clips), -1))
    chosen = cells.index_select(1, to_device(places, cells.device)).flatten(1, 2)
    canvas = slot.canvas.narrow(1, 0, chosen.shape[1]).copy_(chosen)
    return frame._replace(slot=slot, canvas=canvas, clips=[frame.clips[n] for n in places])


def _is_on_host(canvas: Tensor) -> bool:
    return canvas.is_cpu
