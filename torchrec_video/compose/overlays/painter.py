"""All of a recorder's overlays, in the order that keeps each readable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchrec_video.compose.layout import GridLayout
from torchrec_video.compose.overlays.label import Label, draw_label
from torchrec_video.compose.overlays.outcome import Outcome, border_width, draw_outcome
from torchrec_video.compose.overlays.plot import Curves, Plot
from torchrec_video.compose.overlays.values import LABEL_FIELDS, FrameValues, Needs

Overlay = Label | Outcome | Plot


def needs_of(overlays: Sequence[Overlay]) -> Needs:
    return Needs(
        entries=tuple(field for field in _label_fields(overlays) if field not in LABEL_FIELDS),
        curves=tuple(overlay.key for overlay in overlays if isinstance(overlay, Plot)),
        outcome=Outcome() in overlays,
    )


def _label_fields(overlays: Sequence[Overlay]) -> list[Any]:
    labels = (overlay for overlay in overlays if isinstance(overlay, Label))
    return list(dict.fromkeys(field for label in labels for field in label.fields))


class Painter:
    """Draws a recorder's overlays on each frame, and remembers their scales."""

    def __init__(self, overlays: Sequence[Overlay]) -> None:
        plots = [overlay for overlay in overlays if isinstance(overlay, Plot)]
        self._fields = _label_fields(overlays)
        self._curves = [Curves(plot, band) for band, plot in enumerate(plots)]
        self._has_outcome = needs_of(overlays).outcome

    def draw(
        self, canvas: Tensor, layout: GridLayout, cameras: Sequence[str], values: FrameValues
    ) -> None:
        """Draw in place on a `[3, H, W]` uint8 canvas. The values are on the host."""
        inset = border_width(layout) if self._has_outcome else 0
        for curves in self._curves:
            curves.draw(canvas, layout, values, inset)
        draw_label(canvas, layout, self._fields, cameras, values, inset)
        if self._has_outcome:
            draw_outcome(canvas, layout, values["outcome"])
