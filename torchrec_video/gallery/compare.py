"""`compare`: clips side by side or one after another in one video, each at its own speed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image, ImageColor, ImageDraw

from torchrec_video.compose.overlays.marks import FAILURE, SUCCESS
from torchrec_video.gallery import UsageError, drawing
from torchrec_video.gallery.drawing import Colour
from torchrec_video.gallery.footage import pictures
from torchrec_video.gallery.sheet import Box, Lettering, Sheet
from torchrec_video.stored.clip import Clip, caption

if TYPE_CHECKING:
    from torchrec_video.encode.encoding import Encoding

_MIN_HEIGHT, _MIN_WIDTH, _MAX_SIDE = 256, 200, 4096
_GAP, _BORDER = 8, 3
# For the title and the details.
_ON_DARK, _ON_LIGHT = ((255, 255, 255), (190, 195, 204)), ((0, 0, 0), (70, 74, 82))


class _Pane(NamedTuple):
    clip: Clip
    title: str
    details: str
    success: bool | None


def write_comparison(
    clips: Sequence[Clip],
    out: str,
    lettering: Lettering,
    *,
    labels: Sequence[str] | None,
    columns: int | None,
    height: int | None,
    force: bool,
    mark_success: bool,
    details: bool,
    background: str,
    join: bool,
) -> None:
    lines = [caption(c).removeprefix(f"{c.tag}, ") if details and c.tag else "" for c in clips]
    titles, marks = drawing.titles(clips, labels), drawing.successes(clips, mark_success)
    panes, colour = list(map(_Pane, clips, titles, lines, marks)), _colour(background)
    usual = 1 if join else 4 if len(clips) <= 4 else math.isqrt(len(clips) - 1) + 1
    columns = min(len(clips), columns or usual)
    together = columns if join else len(clips)
    board = _Board(panes, columns, math.ceil(together / columns), height, colour, lettering)
    with drawing.replacing(out, [".mp4", ".webm", ".gif"], clips, force) as draft:
        # These import torch, which takes seconds, so the arguments are checked first.
        from torchrec_video.encode.images import MAX_GIF_FPS
        from torchrec_video.functions import write_clip

        format = draft.suffix.lower()[1:]
        fps = min(max(clip.fps for clip in clips), MAX_GIF_FPS if format == "gif" else math.inf)
        parts = (board.frames(panes[n : n + together], fps) for n in range(0, len(panes), together))
        write_clip(itertools.chain.from_iterable(parts), draft, fps, format, _encoding(format))


class _Board:
    """Where each clip goes: all at one height, in rows, under its title and details."""

    def __init__(
        self,
        panes: Sequence[_Pane],
        columns: int,
        rows: int,
        height: int | None,
        background: Colour,
        lettering: Lettering,
    ) -> None:
        stacks = [[pane.clip for pane in panes[n::columns]] for n in range(columns)]
        if height is None:
            height = drawing.readable_height(max(pane.clip.height for pane in panes), _MIN_HEIGHT)
            aspect = sum(max(clip.width / clip.height for clip in stack) for stack in stacks)
            room = _MAX_SIDE - (columns + 1) * _GAP - columns * _MIN_WIDTH // 2
            height = max(1, min(height, int(room / aspect), int(0.8 * _MAX_SIDE / rows)))
        widths = [max(_MIN_WIDTH, *(drawing.width_at(c, height) for c in cs)) for cs in stacks]
        lefts = list(itertools.accumulate((width + _GAP for width in widths), initial=_GAP))
        self._type_size = max(14, min(height, min(widths)) // 18)
        has_details = any(pane.details for pane in panes)
        self._header = round((2.8 if has_details else 1.7) * self._type_size)
        down = self._header + height + _GAP
        self._cells = [
            Box(left, _GAP + row * down, width, height)
            for row in range(rows)
            for left, width in zip(lefts, widths, strict=False)
        ]
        whole = lefts[-1], rows * down + _GAP
        self._size = whole[0] + whole[0] % 2, whole[1] + whole[1] % 2
        drawing.check_size(self._size)
        self._background, self._lettering = background, lettering

    def frames(self, panes: Sequence[_Pane], fps: float) -> Iterator[Image.Image]:
        """One canvas, drawn again for each frame. A clip that has ended holds its last picture."""
        canvas, boxes = self._titled(panes)
        clips = [pane.clip for pane in panes]
        count = max(math.ceil(clip.num_frames * fps / clip.fps - 1e-6) for clip in clips)
        sources = [pictures(clip, range(clip.num_frames)) for clip in clips]
        shown = [-1] * len(sources)
        for tick in range(count):
            for place, (clip, box) in enumerate(zip(clips, boxes, strict=True)):
                index = min(int(tick * clip.fps / fps + 1e-6), clip.num_frames - 1)
                if index > shown[place]:
                    picture = next(itertools.islice(sources[place], index - shown[place] - 1, None))
                    canvas.paste(drawing.scaled(picture, box[2:]), box[:2])
                    shown[place] = index
                has_ended = index == clip.num_frames - 1 or tick == count - 1
                if has_ended and (success := panes[place].success) is not None:
                    colour, corners = SUCCESS if success else FAILURE, box.corners(_BORDER)
                    ImageDraw.Draw(canvas).rectangle(corners, outline=colour, width=_BORDER)
            yield canvas

    def _titled(self, panes: Sequence[_Pane]) -> tuple[Image.Image, list[Box]]:
        """The canvas with its text, and where the pictures go."""
        sheet, size = Sheet(self._size, self._background, self._lettering), self._type_size
        red, green, blue = self._background
        strong, weak = _ON_LIGHT if 0.3 * red + 0.59 * green + 0.11 * blue > 128 else _ON_DARK
        boxes = []
        for pane, (left, top, width, height) in zip(panes, self._cells, strict=False):
            sheet.write(pane.title, Box(left, top, width, size), strong, success=pane.success)
            below = Box(left, top + round(1.4 * size), width, round(0.8 * size))
            sheet.write(pane.details, below, weak)
            own = drawing.width_at(pane.clip, height)
            boxes.append(Box(left + (width - own) // 2, top + self._header, own, height))
        return sheet.as_image(), boxes


def _colour(name: str) -> Colour:
    try:
        red, green, blue = ImageColor.getrgb(name)[:3]
    except ValueError:
        raise UsageError(
            f"--background must be a colour such as white or '#f0f0f0', not {name!r}."
        ) from None
    return red, green, blue


def _encoding(format: str) -> Encoding:
    from torchrec_video.encode.codec_check import working_encoding
    from torchrec_video.encode.encoding import Encoding

    # The clips have been compressed once already, so this keeps more than the default does.
    crf = 24 if format == "webm" else 17
    encoding = Encoding(crf=crf, backend="av")
    try:
        return encoding if format == "gif" else working_encoding(format, encoding)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{error} You can also give --out a name that ends in .gif.") from error
