"""The newest pictures of every chosen env, kept on their device as uint8."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.camera import Camera
from torchrec_video.compose.canvas import Picture, is_interleaved, paint_into
from torchrec_video.compose.groups import Palettes, plan_groups
from torchrec_video.compose.shapes import to_device
from torchrec_video.step import Source

if TYPE_CHECKING:
    from torchrec_video.settings import Settings

MAX_LATE_STEPS = {"cuda": 4}  # how far the host may run ahead of a device's flags


class History:
    """A ring of slots, each with a picture for every env, and a last slot for masked resets.

    Each source has a `[slots, envs, views, C, H, W]` tensor in its pixels' own channel order.
    """

    def __init__(
        self,
        settings: Settings,
        sources: Sequence[Source],
        views: Sequence[Tensor],
        pictures: Sequence[Picture],
        envs: int,
    ) -> None:
        self.device = views[0].device
        self.shapes = [view.shape[1:] for view in views]
        self.late_steps = MAX_LATE_STEPS.get(self.device.type, 0)
        self._ring, shapes = plan_history(settings, sources, views, pictures, envs)
        self.sources: list[Source] = []
        self._tensors: list[Tensor] = []
        first = 0
        for source, view, (count, channels, *size) in zip(sources, views, shapes, strict=True):
            last = is_interleaved([view[:, 0]])
            shape = (*size, channels) if last else (channels, *size)
            with torch.inference_mode(False):  # it must still be writable during training
                tensor = torch.empty(
                    self._ring + 1, envs, count, *shape, dtype=torch.uint8, device=self.device
                )
            self._tensors.append(tensor.movedim(-1, -3) if last else tensor)
            kind: Any = "rgb" if pictures[first].blend else "segmentation"
            camera = Camera(source.key, kind=kind, flip=source.camera.flip)  # for a Heatmap
            self.sources.append(source._replace(camera=camera))
            first += count

    def store(self, serial: int, pictures: Sequence[Picture]) -> None:
        _paint([tensor[serial % self._ring] for tensor in self._tensors], pictures)

    def painted(self, pictures: Sequence[Picture]) -> list[Tensor]:
        """A copy of some envs' pictures in the history's own form."""
        count = len(pictures[0].images)
        copies = [torch.empty_like(tensor[0, :count]) for tensor in self._tensors]
        _paint(copies, pictures)
        return copies

    def store_resets(self, rows: Sequence[int], painted: Sequence[Tensor]) -> None:
        """`painted` has either just those rows, or all."""
        index = to_device(rows, self.device)
        for tensor, new in zip(self._tensors, painted, strict=True):
            tensor[-1][index] = new if len(new) == len(rows) else new[index]

    def views(self, first_row: int, serials: np.ndarray) -> list[Tensor]:
        """The pictures of the rows from `first_row` on. A negative serial number is the reset."""
        slots = np.where(serials < 0, self._ring, serials % self._ring).tolist()
        rows = slice(first_row, first_row + len(slots))
        if len(set(slots)) == 1:
            return [tensor[slots[0], rows] for tensor in self._tensors]
        return [
            torch.stack([tensor[slot, row] for row, slot in enumerate(slots, first_row)])
            for tensor in self._tensors
        ]


def check_history_size(
    settings: Settings, sources: Sequence[Source], views: Sequence[Tensor], envs: int
) -> None:
    pictures = Palettes(lambda message: None).pictures(sources, views, lambda key: None)
    plan_history(settings, sources, views, pictures, envs)


def plan_history(
    settings: Settings,
    sources: Sequence[Source],
    views: Sequence[Tensor],
    pictures: Sequence[Picture],
    envs: int,
) -> tuple[int, list[tuple[int, int, int, int]]]:
    """The ring's length and each source's `[views, C, H, W]`, if they fit in the memory."""
    device = views[0].device
    # Beyond `before`: the event's frame, and the picture that a withheld one falls back on.
    ring = max(event.before for event in settings.events) + 2 + MAX_LATE_STEPS.get(device.type, 0)
    groups = plan_groups(settings, sources, views, 1, is_grid=False)
    places = [place for group in groups for place in group.layout.places]
    shapes, first = [], 0
    for view in views:
        channels = pictures[first].palette.paint(view[:1, 0, :, :1, :1]).shape[1]
        shapes.append((view.shape[1], channels, places[first].height, places[first].width))
        first += view.shape[1]
    size, free = (ring + 1) * envs * sum(map(math.prod, shapes)), free_memory(device)
    if size > free / 2:
        raise ValueError(
            f"The history for events would take {size / 1e9:.3g} GB, and {device} has "
            f"{free / 1e9:.3g} GB free, of which it may take half. Lower Event(before=), watch "
            "fewer with envs= or in_keys=, or shrink the pictures with Camera(size=) or max_size=."
        )
    return ring, shapes


def free_memory(device: torch.device) -> float:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = math.inf
    with contextlib.suppress(AttributeError, ValueError):  # Windows
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, IndexError):
        free = 1024 * int(
            re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]
        )
    with contextlib.suppress(OSError, ValueError):  # a container's limit, unless it is "max"
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def _paint(slots: Sequence[Tensor], pictures: Sequence[Picture]) -> None:
    outs = (out for slot in slots for out in slot.unbind(1))
    for out, picture in zip(outs, pictures, strict=True):
        paint_into(out, picture)
