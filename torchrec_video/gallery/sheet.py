"""Pictures, outlines and text on a page, which becomes pixels or a PDF."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from torchrec_video.compose.overlays import typeface
from torchrec_video.compose.overlays.marks import mark
from torchrec_video.gallery import UsageError, drawing
from torchrec_video.gallery.drawing import Colour

_MARK_PIXELS = 128  # enough for print
_POINTS_AN_INCH = 72


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def corners(self, margin: int) -> tuple[int, int, int, int]:
        """The first and the last pixel, with a margin around the box."""
        right, bottom = self.left + self.width - 1, self.top + self.height - 1
        return self.left - margin, self.top - margin, right + margin, bottom + margin


class _Line(NamedTuple):
    text: str
    file: str
    size: float
    colour: Colour
    start: tuple[int, int]  # on the baseline


class Lettering:
    """Chooses each line's font, and notes the characters that it lacks."""

    def __init__(self, font: str | None) -> None:
        try:
            own = [] if font is None else [typeface.checked_file("--font", font)]
        except ValueError as error:
            raise UsageError(str(error)) from None
        self._files = *own, typeface.default_file()
        self.missing = ""

    def file_for(self, text: str) -> str:
        file = typeface.file_for(text, self._files)
        self.missing += typeface.missing(text, (file,))
        return file


class Sheet:
    """Its measures are pixels, which are points in a PDF."""

    def __init__(self, size: tuple[int, int], background: Colour, lettering: Lettering) -> None:
        drawing.check_size(size)
        self._size, self._background, self._lettering = size, background, lettering
        self._pictures: list[tuple[Image.Image, Box]] = []
        self._outlines: list[tuple[Box, Colour, int]] = []
        self._lines: list[_Line] = []

    def place(self, picture: Image.Image, box: Box) -> None:
        """A PDF keeps up to twice the box's pixels, so it can be enlarged."""
        if not box.height < picture.height <= 2 * box.height:
            factor = 2 if picture.height > box.height else 1
            picture = drawing.scaled(picture, (factor * box.width, factor * box.height))
        self._pictures.append((picture, box))

    def outline(self, box: Box, colour: Colour, thickness: int) -> None:
        """Outside the box."""
        self._outlines.append((box, colour, thickness))

    def write(
        self,
        text: str,
        box: Box,
        colour: Colour,
        *,
        success: bool | None = None,
        is_centred: bool = True,
    ) -> None:
        """One line as high as the box, after a mark of `success`."""
        text = " ".join(typeface.printable(text[:300]).split())
        side = round(1.15 * box.height)
        indent = 0 if success is None else side + box.height // 2
        file = self._lettering.file_for(text)
        text, size = _fitted(text, file, box.height, max(1, box.width - indent))
        spare = box.width - indent - typeface.load(file, size).getlength(text)
        left = box.left + is_centred * round(spare / 2)
        if success is not None:
            self._pictures.append(
                (mark(success, _MARK_PIXELS), Box(left, box.top + side // 16, side, side))
            )
        self._lines.append(_Line(text, file, size, colour, (left + indent, box.top + box.height)))

    def save(self, path: Path) -> None:
        if path.suffix.lower() == ".pdf":
            self._save_pdf(path)
        else:
            self.as_image().save(path, "PNG")

    def as_image(self) -> Image.Image:
        image = Image.new("RGB", self._size, self._background)
        draw = ImageDraw.Draw(image)
        for picture, box in self._pictures:
            image.paste(drawing.scaled(picture, box[2:]), box[:2])
        for box, colour, thickness in self._outlines:
            draw.rectangle(box.corners(thickness), outline=colour, width=thickness)
        for text, file, size, colour, start in self._lines:
            draw.text(start, text, colour, typeface.load(file, size), anchor="ls")
        return image

    def _save_pdf(self, path: Path) -> None:
        """The text stays text, and the pictures lose nothing."""
        from matplotlib import style
        from matplotlib.figure import Figure
        from matplotlib.font_manager import FontProperties
        from matplotlib.patches import Rectangle

        # Journals refuse Type 3 fonts, but only TrueType can be embedded as Type 42.
        is_truetype = all(line.file.lower().endswith(".ttf") for line in self._lines)
        settings = {"pdf.fonttype": 42 if is_truetype else 3, "image.composite_image": False}
        with style.context(["default", settings]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # `Lettering` has noted it
            width, height = self._size
            figure = Figure((width / _POINTS_AN_INCH, height / _POINTS_AN_INCH), _POINTS_AN_INCH)
            axes = figure.add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            for picture, (x, y, across, down) in self._pictures:
                extent = x, x + across, y + down, y
                axes.imshow(picture, extent=extent, interpolation="none", aspect="auto")
            for (x, y, across, down), colour, line in self._outlines:
                outline = Rectangle((x - line / 2, y - line / 2), across + line, down + line)
                outline.set(fill=False, edgecolor=_hex(colour), linewidth=line)
                axes.add_patch(outline)
            for text, file, size, colour, start in self._lines:
                font = FontProperties(fname=file, size=size)
                axes.text(*start, text, color=_hex(colour), fontproperties=font, parse_math=False)
            axes.set(xlim=(0, width), ylim=(height, 0))
            figure.savefig(path, format="pdf", facecolor=_hex(self._background))


def _fitted(text: str, file: str, size: float, width: int) -> tuple[str, float]:
    """A line that is too long shrinks a little, then loses its middle."""
    if (length := typeface.load(file, size).getlength(text)) > width:
        size = max(0.7 * size, 0.97 * size * width / length)
    whole, kept = text, len(text) // 2
    while kept > 1 and typeface.load(file, size).getlength(text) > width:
        kept -= 1
        text = f"{whole[:kept]}…{whole[-kept:]}"
    return text, size


def _hex(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)
