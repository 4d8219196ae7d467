"""All of a recorder's overlays, in the order and the places that keep each readable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.compose.layout import GridLayout, Place
from torchrec_video.compose.overlays import typeface
from torchrec_video.compose.overlays.bars import Bars, BarsPanel
from torchrec_video.compose.overlays.captions import (
    band_layer,
    caption_layer,
    font_files,
    plan_bands,
    shown_captions,
)
from torchrec_video.compose.overlays.colour_bar import paint_colour_bar
from torchrec_video.compose.overlays.draw import Draw, call_draw
from torchrec_video.compose.overlays.entries import Entry, FrameValues, Names
from torchrec_video.compose.overlays.font import Font, label_font, panel_font
from torchrec_video.compose.overlays.heatmap import BAR_COLOURS, Heatmap, paint_heatmap
from torchrec_video.compose.overlays.label import Label, LabelPanel
from torchrec_video.compose.overlays.layers import BACKING, Area, Tiles, stamp, write_cells
from torchrec_video.compose.overlays.outcome import Outcome, border_width, mark_side, paint_outcome
from torchrec_video.compose.overlays.panel_bands import panel_band_height
from torchrec_video.compose.overlays.placement import gap_between, lines_in, place_overlays
from torchrec_video.compose.overlays.plot import Plot, PlotPanel
from torchrec_video.compose.overlays.text import Text
from torchrec_video.threads.problems import Problems, with_note

Overlay = Label | Outcome | Plot | Bars | Heatmap | Text | Draw


class Needs(NamedTuple):
    """What the overlays show beyond episode, step and return."""

    entries: tuple[Entry, ...]
    curves: tuple[Entry, ...]
    captions: tuple[Text, ...]
    outcome: bool
    names: Names  # whoever reads the entries fills it in


class Painter:
    """Draws a recorder's overlays on each frame, and remembers their scales."""

    def __init__(self, overlays: Sequence[Overlay], problems: Problems) -> None:
        self._problems = problems
        self._labels = LabelPanel([x for x in overlays if isinstance(x, Label)])
        self._texts = [x for x in overlays if isinstance(x, Text)]
        self._inside = [x for x in self._texts if x.where == "inside"]
        self._files = font_files(self._texts)
        self._heatmaps = [x for x in overlays if isinstance(x, Heatmap)]
        self._draws = [x for x in overlays if isinstance(x, Draw)]
        known_names: Names = {}
        self._panels = [
            PlotPanel(x, known_names) if isinstance(x, Plot) else BarsPanel(x, known_names)
            for x in overlays
            if isinstance(x, Plot | Bars)
        ]
        self._inside_panels = [x for x in self._panels if x.overlay.where == "inside"]
        self._failed: set[Draw] = set()
        entries = [*self._labels.entries, *(x.entry for x in self._panels)]
        entries += [x.entry for x in self._heatmaps] + [e for x in self._draws for e in x.entries]
        self.needs = Needs(
            entries=tuple(dict.fromkeys(entries)),
            curves=tuple(x.entry for x in self._panels if isinstance(x, PlotPanel)),
            captions=tuple(self._texts),
            outcome=Outcome() in overlays,
            names=known_names,
        )
        names = [x.name for x in (*self._labels.entries, *(x.entry for x in self._panels))]
        names += [name for x in overlays if isinstance(x, Bars) for name in x.labels or ()]
        self._names = " ".join(names)
        self._lacks_glyphs = False

    def start_clip(self) -> None:
        """Let the scales and the labels' widths forget what was drawn before the last call."""
        self._labels.start_clip()
        for panel in self._panels:
            panel.scale.start_clip()

    def paint(self, canvas: Tensor, group: CanvasGroup, values: FrameValues) -> None:
        """Draw in place on a `[3, H, W]` uint8 canvas on the host."""
        layout = group.layout
        pictures = [layout.tiles(canvas, place).numpy() for place in layout.places]
        scene = layout.tiles(canvas, layout.scene).numpy()
        with np.errstate(all="ignore"):  # a diverged policy's values still get drawn
            for heatmap in self._heatmaps:
                self._paint_heatmap(heatmap, pictures, group, values)
            for draw in self._draws:
                self._call(draw, scene, values)
            if self._labels.fields or self._inside or self._inside_panels:
                for index, (tiles, shown) in enumerate(zip(pictures, group.shown, strict=True)):
                    self._annotate(tiles, shown.name, index, layout, values)
        if self.needs.outcome:
            paint_outcome(scene, layout.scene, values)
        if layout.cell != layout.scene:
            self._draw_bands(canvas, layout, values)

    def _paint_heatmap(
        self, heatmap: Heatmap, pictures: list[Tiles], group: CanvasGroup, values: FrameValues
    ) -> None:
        if (maps := values.get(heatmap.entry)) is None:
            return
        targets = heatmap.pictures(group.everything_shown)
        if maps.shape[1] != len(targets):
            maps, targets = maps.mean(1, keepdims=True), targets[:1]
        for tiles, shown in zip(pictures, group.shown, strict=True):
            if shown in targets:
                own = maps[:, targets.index(shown)]
                paint_heatmap(tiles, own, shown.flip)
                font = panel_font(tiles.shape[3], tiles.shape[4], self._files)
                paint_colour_bar(tiles, own, BAR_COLOURS, font)

    def _call(self, draw: Draw, tiles: Tiles, values: FrameValues) -> None:
        try:
            call_draw(draw, tiles, values)
        except BaseException as error:
            if draw not in self._failed:
                self._failed.add(draw)
                with_note(error, f"Raised for {draw}. The clip is kept, without it where it fails.")
                self._problems.add(error)

    def _annotate(
        self, tiles: Tiles, camera: str, index: int, layout: GridLayout, values: FrameValues
    ) -> None:
        """Text and panels. Beyond the camera's name, they go on each env's first picture."""
        size, count = (tiles.shape[3], tiles.shape[4]), len(values["env"])
        texts, panels = ([], []) if index else (self._inside, self._inside_panels)
        font = panel_font(*size, self._files)
        self._check_glyphs(self._names + camera * ("camera" in self._labels.fields), self._files)
        border = border_width(layout.scene) if self.needs.outcome else 0
        widths = tuple(panel.wanted_width(font, values) for panel in panels)
        wanted = bool(self._labels.fields) + len(texts)
        area, areas = place_overlays(*size, border, wanted, widths, self._files)
        for panel, place in zip(panels, areas, strict=True):
            layer = place and panel.layer(place.height, place.width, font, values)
            if place is None or layer is None:
                self._warn_no_room(panel.overlay, size)
            else:
                stamp(tiles, count, place.top, place.left, layer)
        if self.needs.outcome and "success" in values and index == len(layout.places) - 1:
            right = size[1] - mark_side(layout.scene) - gap_between(font)
            area = area._replace(width=min(area.width, right - area.left))
        if self._labels.fields:
            area = self._draw_labels(tiles, area, camera, not index, len(texts), values)
        for done, text in enumerate(texts, 1):
            area = self._draw_caption(tiles, area, text, len(texts) - done, values)

    def _draw_labels(
        self, tiles: Tiles, area: Area, camera: str, is_first: bool, later: int, values: FrameValues
    ) -> Area:
        """Leaves room for so many `later` captions, and returns what is left of the area."""
        size = tiles.shape[3], tiles.shape[4]
        font = label_font(*size, self._files)
        if not (room := lines_in(area, font, later)):
            return area
        lines = self._labels.lines(values, camera, is_first, font, area.width - 2 * font.margin)
        if len(lines) > room:
            self._warn_no_room(self._labels.overlay, size)
        return _stack(tiles, area, font, font.text_panel(lines[:room]), values) if lines else area

    def _draw_caption(
        self, tiles: Tiles, area: Area, text: Text, later: int, values: FrameValues
    ) -> Area:
        size = tiles.shape[3], tiles.shape[4]
        font = label_font(*size, font_files(self._texts, text))
        if not (room := lines_in(area, font, later)):
            self._warn_no_room(text, size)
            return area
        layer = caption_layer(self._captions(text, font, values), font, area.width, room)
        return _stack(tiles, area, font, layer, values) if layer.size else area

    def _draw_bands(self, canvas: Tensor, layout: GridLayout, values: FrameValues) -> None:
        """On each side the captions come first, and then the panels."""
        scene = layout.scene
        size, tops = (scene.height, scene.width), {"above": 0, "below": scene.top + scene.height}
        layers = []
        for band in plan_bands(self.needs.captions, size):
            layer, is_cut = band_layer(band, self._captions(band.text, band.font, values))
            if is_cut:
                self._warn_no_room(band.text, size)
            layers.append((band.text.where, layer))
        for panel in self._panels:
            if panel.overlay.where != "inside":
                layers.append((panel.overlay.where, self._panel_band(panel, size, values)))
        for where, layer in layers:
            place = Place(0, layer.shape[2], scene.width, tops[where])
            layer = np.broadcast_to(layer, (len(values["env"]), *layer.shape[1:]))
            write_cells(layout.tiles(canvas, place).numpy(), layer)
            tops[where] += place.height

    def _panel_band(
        self, panel: PlotPanel | BarsPanel, size: tuple[int, int], values: FrameValues
    ) -> np.ndarray:
        font, height = label_font(*size, self._files), panel_band_height(size)
        self._check_glyphs(self._names, self._files)
        with np.errstate(all="ignore"):
            has_room = size[1] > 2 * (font.margin + font.size)
            layer = panel.layer(height, size[1], font, values) if has_room else None
        if layer is None:
            self._warn_no_room(panel.overlay, size)
            layer = np.zeros((1, 1, height, size[1]), np.uint8)
        return np.maximum(layer, BACKING, out=layer, where=(layer == 0).all(1, keepdims=True))

    def _captions(self, text: Text, font: Font, values: FrameValues) -> tuple[str, ...]:
        captions = shown_captions(values.get(text))
        for caption in dict.fromkeys(captions):
            self._check_glyphs(caption, font.files)
        return captions

    def _check_glyphs(self, text: str, files: typeface.Files) -> None:
        if not (self._lacks_glyphs or text.isascii()) and (lost := typeface.missing(text, files)):
            self._lacks_glyphs = True
            self._problems.warn_once(
                f"The overlays' font has no {lost[:8]!r}, so boxes are drawn. Give a Text a font "
                "file that has them, as in Text(..., font='NotoSansCJK-Regular.ttc')."
            )

    def _warn_no_room(self, overlay: Overlay, size: tuple[int, int]) -> None:
        self._problems.warn_once(
            f"A tile of {size[0]}x{size[1]} has no room for all of {overlay}. Use fewer overlays, "
            "or enlarge the picture with Camera(size=)."
        )


def _stack(tiles: Tiles, area: Area, font: Font, layer: np.ndarray, values: FrameValues) -> Area:
    """Put a layer at the top of an area, and return the rest."""
    stamp(tiles, len(values["env"]), area.top, area.left, layer)
    used = layer.shape[2] + gap_between(font)
    return area._replace(top=area.top + used, height=area.height - used)
