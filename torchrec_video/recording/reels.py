"""Planning the canvases for a set of cameras, and composing frames on them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from torchrec_video.capture.camera import Key
from torchrec_video.capture.sources import Source
from torchrec_video.compose.canvas import Picture, blank_canvas, is_interleaved
from torchrec_video.compose.colours import Bounds, Palette, make_palette
from torchrec_video.compose.layout import Sheet, as_grid, plan_grid, plan_strip
from torchrec_video.pipeline.ring import MAX_CAPTURE_BYTES, RING_BYTES, Ring
from torchrec_video.recording.settings import Settings


@dataclass(frozen=True, eq=False)
class Reel:
    """One canvas of each capture: all the pictures, or one camera's with `per_camera`."""

    pictures: slice
    camera: str | None
    names: Sequence[str]
    keys: Sequence[Key]
    sheet: Sheet
    ring: Ring


class Palettes:
    """A palette for each camera, kept for the whole recording so that its scale stays fixed."""

    def __init__(self, spec_bounds: Callable[[Key], Bounds | None]) -> None:
        self._spec_bounds = spec_bounds
        self._palettes: dict[object, Palette] = {}

    def pictures(self, sources: Sequence[Source], views: Sequence[Tensor]) -> list[Picture]:
        pictures = []
        for source, batch in zip(sources, views, strict=True):
            camera = source.camera
            identity = source.name, batch.dtype, batch.device
            if identity not in self._palettes:
                bounds = self._spec_bounds(source.key)
                self._palettes[identity] = make_palette(camera.kind, batch, camera.range, bounds)
            palette = self._palettes[identity]
            palette.calibrate(batch)
            pictures += [
                Picture(v, palette, camera.kind != "segmentation") for v in batch.unbind(1)
            ]
        return pictures


def shown_shape(source: Source, batch: Tensor) -> tuple[int, int, int]:
    """A source's number of views, and their height and width before `max_size` applies."""
    _, views, _, height, width = batch.shape
    size = source.camera.size
    return (views, *size) if isinstance(size, tuple) else (views, height, width)


def plan_reels(
    settings: Settings, sources: Sequence[Source], views: Sequence[Tensor], envs: int, to_host: bool
) -> list[Reel]:
    """Check the limits and lay out the canvases. Nothing is allocated until a frame is drawn."""
    names, keys, sizes, samples = [], [], [], []
    for source, batch in zip(sources, views, strict=True):
        count, height, width = shown_shape(source, batch)
        for view, images in enumerate(batch.unbind(1)):
            names.append(source.name if count == 1 else f"{source.name}_{view}")
            keys.append(source.key)
            sizes.append((height, width))
            samples.append(images)
    settings.check_open_clips(envs, len(names))

    groups = [slice(i, i + 1) for i in range(len(names))] if settings.per_camera else [slice(None)]
    if settings.schedule.per_episode:
        sheets = [plan_strip(sizes[group], envs, settings.max_size) for group in groups]
    else:
        grid = as_grid(settings.layout, envs)
        sheets = [plan_grid(sizes[group], envs, grid, settings.max_size) for group in groups]
    capture_bytes = sum(3 * math.prod(sheet.size) for sheet in sheets)
    if capture_bytes > MAX_CAPTURE_BYTES:
        raise ValueError(
            f"One frame of all the open clips takes {capture_bytes >> 20} MiB, and the limit is "
            f"{MAX_CAPTURE_BYTES >> 20}. Lower max_size, or record fewer with envs=."
        )

    reels = []
    for group, sheet in zip(groups, sheets, strict=True):
        layout = sheet.size, is_interleaved(samples[group]), samples[group][0].device
        ring = Ring(functools.partial(blank_canvas, *layout), RING_BYTES // capture_bytes, to_host)
        camera = names[group][0] if settings.per_camera else None
        reels.append(Reel(group, camera, names[group], keys[group], sheet, ring))
    return reels
