"""Planning the canvases for a set of cameras, and choosing each camera's colours."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchrec_video.compose.camera import Key, Shown, Source
from torchrec_video.compose.canvas import Picture, is_interleaved
from torchrec_video.compose.colours import Bounds, Palette, make_palette
from torchrec_video.compose.kinds import kind_of
from torchrec_video.compose.layout import Grid, GridLayout, Size, as_grid, plan_grid, plan_strip
from torchrec_video.compose.overlays.captions import band_heights
from torchrec_video.compose.overlays.heatmap import Heatmap
from torchrec_video.compose.overlays.panel_bands import panel_band_heights
from torchrec_video.compose.overlays.text import Text

MAX_OPEN_CLIPS = 64
MAX_FRAME_BYTES = 512 * 2**20
_FLIPPED_DIMENSIONS = {None: (), "vertical": (-2,), "horizontal": (-1,), "both": (-2, -1)}


@dataclass(frozen=True, eq=False)
class CanvasGroup:
    """The pictures that share a canvas and a file: all, or one with `per_camera`."""

    pictures: slice
    camera: str | None
    everything_shown: Sequence[Shown]  # by all the groups
    layout: GridLayout
    interleaved: bool
    device: torch.device

    @property
    def shown(self) -> Sequence[Shown]:
        return self.everything_shown[self.pictures]


@dataclass(frozen=True)
class Arrangement:
    """The options that say which picture goes where."""

    max_size: int
    layout: str | Grid = "grid"
    per_camera: bool = False
    heatmaps: tuple[Heatmap, ...] = ()  # each must find its camera
    texts: tuple[Text, ...] = ()  # some need a band
    panel_places: tuple[str, ...] = ()  # the `where` of each plot and bars

    def band_heights(self, scene: Size) -> tuple[int, int]:
        """Above and below pictures of this size."""
        texts, panels = (
            band_heights(self.texts, scene),
            panel_band_heights(self.panel_places, scene),
        )
        return texts[0] + panels[0], texts[1] + panels[1]

    def check_open_clips(self, envs: int, cameras: int) -> None:
        """For this many envs that have clips of their own."""
        cameras = max(1, cameras) if self.per_camera else 1
        if cameras * envs > MAX_OPEN_CLIPS:
            raise ValueError(
                f"per_episode and per_camera would keep {cameras * envs} clips open at once, and "
                f"the limit is {MAX_OPEN_CLIPS}. Record fewer with "
                f"envs={max(1, MAX_OPEN_CLIPS // cameras)} or in_keys=."
            )


class Palettes:
    """A palette for each camera, kept for the whole recording so that its scale stays fixed."""

    def __init__(self, warn_once: Callable[[str], None]) -> None:
        self._warn_once = warn_once
        self._palettes: dict[object, tuple[Palette, str]] = {}

    def pictures(
        self,
        sources: Sequence[Source],
        views: Sequence[Tensor],
        spec_bounds: Callable[[Key], Bounds | None],
    ) -> list[Picture]:
        pictures = []
        for source, batch in zip(sources, views, strict=True):
            camera = source.camera
            identity = source.name, batch.dtype, batch.device
            if identity not in self._palettes:
                bounds = spec_bounds(source.key)
                kind = kind_of(source, batch, bounds)
                self._palettes[identity] = make_palette(kind, batch, camera.range, bounds), kind
            palette, kind = self._palettes[identity]
            palette.calibrate(batch)
            if palette.misfit:
                self._warn_once(
                    f"Much of {source.key!r} now lies outside {palette.misfit[0]:g} to "
                    f"{palette.misfit[1]:g}, the range that its first frame suggested, and is "
                    f"clipped. Pass Camera({source.key!r}, range=(low, high))."
                )
            blend, flip = kind != "segmentation", _FLIPPED_DIMENSIONS[camera.flip]
            pictures += [Picture(images, palette, blend, flip) for images in batch.unbind(1)]
        return pictures


def shown_shape(source: Source, batch: Tensor) -> tuple[int, int, int]:
    """A source's number of views, and their height and width before `max_size` applies."""
    _, views, _, height, width = batch.shape
    size = source.camera.size
    return (views, *size) if isinstance(size, tuple) else (views, height, width)


def plan_groups(
    options: Arrangement,
    sources: Sequence[Source],
    views: Sequence[Tensor],
    envs: int,
    is_grid: bool,
) -> list[CanvasGroup]:
    """Check the limits and lay out the canvases, without allocating any."""
    shown, sizes, samples = [], [], []
    for source, batch in zip(sources, views, strict=True):
        count, height, width = shown_shape(source, batch)
        for view, images in enumerate(batch.unbind(1)):
            name = source.name if count == 1 else f"{source.name}_{view}"
            shown.append(
                Shown(name, source.name, source.key, _FLIPPED_DIMENSIONS[source.camera.flip])
            )
            sizes.append((height, width))
            samples.append(images)
    options.check_open_clips(1 if is_grid else envs, len(shown))
    for heatmap in options.heatmaps:
        heatmap.pictures(shown)

    groups = []
    grid, bands = as_grid(options.layout, envs), options.band_heights
    parts = [slice(i, i + 1) for i in range(len(shown))] if options.per_camera else [slice(None)]
    for part in parts:
        if not is_grid:
            layout = plan_strip(sizes[part], envs, options.max_size, bands)
        else:
            layout = plan_grid(sizes[part], envs, grid, options.max_size, bands)
        camera = shown[part][0].name if options.per_camera else None
        memory = is_interleaved(samples[part]), samples[part][0].device
        groups.append(CanvasGroup(part, camera, shown, layout, *memory))
    frame_bytes = sum(3 * math.prod(group.layout.size) for group in groups)
    if frame_bytes > MAX_FRAME_BYTES:
        raise ValueError(
            f"One frame of all the open clips takes {frame_bytes >> 20} MiB, and the limit is "
            f"{MAX_FRAME_BYTES >> 20}. Lower max_size, or record fewer with envs=."
        )
    return groups
