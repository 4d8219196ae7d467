"""All of a recorder's overlays, in the order and the places that keep each readable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.compose.overlays.bars import Bars, BarsPanel
from torchrec_video.compose.overlays.draw import Draw, call_draw
from torchrec_video.compose.overlays.entries import Entry, FrameValues
from torchrec_video.compose.overlays.font import label_font, panel_font
from torchrec_video.compose.overlays.heatmap import Heatmap, draw_heatmap
from torchrec_video.compose.overlays.label import Label, LabelLines
from torchrec_video.compose.overlays.layers import Tiles, stamp
from torchrec_video.compose.overlays.outcome import Outcome, border_width, draw_outcome
from torchrec_video.compose.overlays.placement import place_overlays
from torchrec_video.compose.overlays.plot import Plot, PlotPanel
from torchrec_video.compose.overlays.text import Text, caption_lines
from torchrec_video.threads.problems import Problems, with_note

Overlay = Label | Outcome | Plot | Bars | Heatmap | Text | Draw


class Needs(NamedTuple):
    """What the overlays show beyond episode, step and return."""

    entries: tuple[Entry, ...]
    curves: tuple[Entry, ...]
    captions: tuple[Text, ...]
    outcome: bool


class Painter:
    """Draws a recorder's overlays on each frame, and remembers their scales."""

    def __init__(self, overlays: Sequence[Overlay], problems: Problems) -> None:
        self._problems = problems
        self._labels = LabelLines([x for x in overlays if isinstance(x, Label)])
        self._texts = [x for x in overlays if isinstance(x, Text)]
        self._heatmaps = [x for x in overlays if isinstance(x, Heatmap)]
        self._draws = [x for x in overlays if isinstance(x, Draw)]
        self._panels = [
            PlotPanel(x) if isinstance(x, Plot) else BarsPanel(x)
            for x in overlays
            if isinstance(x, Plot | Bars)
        ]
        self._failed: set[Draw] = set()
        entries = [*self._labels.entries, *(x.entry for x in self._panels)]
        entries += [x.entry for x in self._heatmaps] + [e for x in self._draws for e in x.entries]
        self.needs = Needs(
            entries=tuple(dict.fromkeys(entries)),
            curves=tuple(x.entry for x in self._panels if isinstance(x, PlotPanel)),
            captions=tuple(self._texts),
            outcome=Outcome() in overlays,
        )

    def start_clip(self) -> None:
        """Let the scales forget what was drawn before the last call."""
        for panel in self._panels:
            panel.scale.start_clip()

    def draw(self, canvas: Tensor, group: CanvasGroup, values: FrameValues) -> None:
        """Draw in place on a `[3, H, W]` uint8 canvas on the host."""
        layout = group.layout
        pictures = [layout.tiles(canvas, place).numpy() for place in layout.places]
        with np.errstate(all="ignore"):  # a diverged policy's values still get drawn
            for heatmap in self._heatmaps:
                self._draw_heatmap(heatmap, pictures, group, values)
            for draw in self._draws:
                self._call(draw, layout.tiles(canvas, layout.cell).numpy(), values)
            inset = border_width(layout) if self.needs.outcome else 0
            for tiles, shown in zip(pictures, group.shown, strict=True):
                self._annotate(tiles, shown.name, tiles is pictures[0], inset, values)
        if self.needs.outcome:
            draw_outcome(layout.tiles(canvas, layout.cell).numpy(), inset, values["outcome"])

    def _draw_heatmap(
        self, heatmap: Heatmap, pictures: list[Tiles], group: CanvasGroup, values: FrameValues
    ) -> None:
        if (maps := values.get(heatmap.entry)) is None:
            return
        targets = heatmap.pictures(group.everything_shown)
        if maps.shape[1] != len(targets):
            maps, targets = maps.mean(1, keepdims=True), targets[:1]
        for tiles, shown in zip(pictures, group.shown, strict=True):
            if shown in targets:
                draw_heatmap(tiles, maps[:, targets.index(shown)], shown.flip)

    def _call(self, draw: Draw, tiles: Tiles, values: FrameValues) -> None:
        try:
            call_draw(draw, tiles, values)
        except BaseException as error:
            if draw not in self._failed:
                self._failed.add(draw)
                with_note(error, f"Raised for {draw}. The clip is kept, without it where it fails.")
                self._problems.add(error)

    def _annotate(
        self, tiles: Tiles, camera: str, is_first: bool, inset: int, values: FrameValues
    ) -> None:
        """Text and panels. Beyond the camera's name, they go on each env's first picture."""
        size = tiles.shape[3], tiles.shape[4]
        texts, panels = (self._texts, self._panels) if is_first else ([], [])
        font = label_font(*size)
        wanted = bool(self._labels.fields) + len(texts)
        area, areas = place_overlays(*size, inset, wanted, len(panels))
        for index, panel in enumerate(panels):
            if index >= len(areas) or not panel.draw(
                tiles, areas[index], panel_font(*size), values
            ):
                self._warn_no_room(panel.overlay, size)
        room = max(0, area.height // font.height) if area.width > font.size else 0
        if not (wanted and room):
            return self._warn_no_room(texts[0], size) if texts else None
        cells = self._labels.lines(values, camera, is_first, font, area.width)
        if max(map(len, cells)) > (kept := max(1, room - len(texts))):
            self._warn_no_room(self._labels.overlay, size)
            cells = [lines[:kept] for lines in cells]
        if wanted > room and texts:
            self._warn_no_room(texts[-1], size)
        for index, text in enumerate(texts):
            for lines, caption in zip(cells, values.get(text, ()), strict=False):
                most = max(1, room - len(lines) - (len(texts) - 1 - index))
                lines += caption_lines(caption, size, area.width, most)
        return stamp(tiles, area.top, area.left, font.layer(cells, area.width, room))

    def _warn_no_room(self, overlay: Overlay, size: tuple[int, int]) -> None:
        self._problems.warn_once(
            f"A tile of {size[0]}x{size[1]} has no room for all of {overlay}. Use fewer overlays, "
            "or enlarge the picture with Camera(size=)."
        )
