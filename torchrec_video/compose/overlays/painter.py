"""All of a recorder's overlays, in the order that keeps each readable."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from torchrec_video.compose.layout import Sheet
from torchrec_video.compose.overlays.label import Label, draw_label
from torchrec_video.compose.overlays.outcome import Outcome, border_width, draw_outcome
from torchrec_video.compose.overlays.plot import Curves, Plot
from torchrec_video.compose.overlays.readings import LABEL_FIELDS, Needs, Readings

Overlay = Label | Outcome | Plot


class Painter:
    def __init__(self, overlays: Sequence[Overlay]) -> None:
        labels = [overlay for overlay in overlays if isinstance(overlay, Label)]
        plots = [overlay for overlay in overlays if isinstance(overlay, Plot)]
        self._fields = list(dict.fromkeys(field for label in labels for field in label.fields))
        self._curves = [Curves(plot, band) for band, plot in enumerate(plots)]
        self.needs = Needs(
            entries=tuple(field for field in self._fields if field not in LABEL_FIELDS),
            curves=tuple(plot.key for plot in plots),
            outcome=any(isinstance(overlay, Outcome) for overlay in overlays),
        )

    def draw(
        self, canvas: Tensor, sheet: Sheet, cameras: Sequence[str], readings: Readings
    ) -> None:
        """Draw in place on a `[3, H, W]` uint8 canvas. The readings are on the host."""
        inset = border_width(sheet) if self.needs.outcome else 0
        for curves in self._curves:
            curves.draw(canvas, sheet, readings, inset)
        draw_label(canvas, sheet, self._fields, cameras, readings, inset)
        if self.needs.outcome:
            draw_outcome(canvas, sheet, readings["outcome"])
