"""`compare`: clips side by side in one video, each at its own speed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from torchrec_video.clip import Clip, caption
from torchrec_video.gallery import UsageError, drawing
from torchrec_video.gallery.catalog import shortest_names
from torchrec_video.gallery.footage import pictures

if TYPE_CHECKING:
    from torchrec_video.encode.encoding import Encoding

_MIN_HEIGHT, _MIN_WIDTH, _MAX_SIDE = 256, 200, 4096
_GAP = 8
_BACKGROUND, _TITLE, _DETAILS = (20, 22, 26), (255, 255, 255), (176, 182, 192)


def write_comparison(
    clips: Sequence[Clip],
    out: str,
    *,
    labels: Sequence[str] | None,
    columns: int | None,
    height: int | None,
    force: bool,
) -> None:
    if labels and len(labels) != len(clips):
        raise UsageError(f"Got {len(labels)} labels for {len(clips)} clips. Give one for each.")
    with drawing.replacing(out, [".mp4", ".webm", ".gif"], clips, force) as draft:
        # These import torch, which takes seconds, so the arguments are checked first.
        from torchrec_video.encode.images import MAX_GIF_FPS
        from torchrec_video.functions import write_clip

        format = draft.suffix.lower()[1:]
        fps = min(max(clip.fps for clip in clips), MAX_GIF_FPS if format == "gif" else math.inf)
        columns = min(
            len(clips), columns or (4 if len(clips) <= 4 else math.isqrt(len(clips) - 1) + 1)
        )
        board = _Board(clips, labels or _names(clips), columns, height)
        write_clip(board.frames(fps), draft, fps, format, _encoding(format))


class _Board:
    """Where each clip goes: all at one height, in rows, under two lines of text."""

    def __init__(
        self, clips: Sequence[Clip], titles: Sequence[str], columns: int, height: int | None
    ) -> None:
        self._clips = clips
        rows = math.ceil(len(clips) / columns)
        if height is None:
            height = drawing.readable_height(max(clip.height for clip in clips), _MIN_HEIGHT)
            aspect = sum(max(c.width / c.height for c in clips[n::columns]) for n in range(columns))
            room = _MAX_SIDE - (columns + 1) * _GAP - columns * _MIN_WIDTH // 2
            height = max(1, min(height, int(room / aspect), int(0.8 * _MAX_SIDE / rows)))
        self._sizes = [(drawing.width_at(clip, height), height) for clip in clips]
        widths = [max(_MIN_WIDTH, *(w for w, _ in self._sizes[n::columns])) for n in range(columns)]
        lefts = list(itertools.accumulate((width + _GAP for width in widths), initial=_GAP))
        size = max(14, min(height, min(widths)) // 20)
        header = round(2.7 * size)
        down = header + height + _GAP
        whole = lefts[-1], rows * down + _GAP
        self._canvas = drawing.blank(
            (whole[0] + whole[0] % 2, whole[1] + whole[1] % 2), _BACKGROUND
        )
        self._corners = []
        for place, (clip, title) in enumerate(zip(clips, titles, strict=True)):
            left, width = lefts[place % columns], widths[place % columns]
            top = _GAP + place // columns * down
            details = caption(clip).removeprefix(f"{clip.tag}, ") if clip.tag else ""
            drawing.write(self._canvas, title, (left, top, width), size, _TITLE)
            below = left, top + round(1.35 * size), width
            drawing.write(self._canvas, details, below, round(0.85 * size), _DETAILS)
            self._corners.append((left + (width - self._sizes[place][0]) // 2, top + header))

    def frames(self, fps: float) -> Iterator[Image.Image]:
        """One canvas, drawn again for each frame. A clip that has ended holds its last picture."""
        count = max(math.ceil(clip.num_frames * fps / clip.fps - 1e-6) for clip in self._clips)
        sources = [pictures(clip, range(clip.num_frames)) for clip in self._clips]
        shown = [-1] * len(sources)
        for tick in range(count):
            for place, clip in enumerate(self._clips):
                index = min(int(tick * clip.fps / fps + 1e-6), clip.num_frames - 1)
                if index > shown[place]:
                    picture = next(itertools.islice(sources[place], index - shown[place] - 1, None))
                    picture = drawing.scaled(picture, self._sizes[place])
                    self._canvas.paste(picture, self._corners[place])
                    shown[place] = index
            yield self._canvas


def _names(clips: Sequence[Clip]) -> list[str]:
    """File names, with as much of the path as tells the clips' folders apart."""
    paths = [Path(str(clip.path)).absolute() for clip in clips]
    folders = shortest_names([path.parent for path in paths])
    stems = [path.name if path.is_dir() else path.stem for path in paths]
    if len(set(folders)) == 1:
        return stems
    return [f"{folder}/{stem}" for folder, stem in zip(folders, stems, strict=True)]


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
