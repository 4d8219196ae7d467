"""`strip`: some frames of each clip, as the rows of one picture."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from torchrec_video.gallery import UsageError, drawing
from torchrec_video.gallery.footage import pictures
from torchrec_video.gallery.sheet import Box, Lettering, Sheet
from torchrec_video.stored.clip import Clip

_MIN_HEIGHT, _MAX_ENLARGED_WIDTH = 192, 1024
_USUAL_FRAMES = 6
_PAPER, _TITLE, _TIME, _EDGE = (255, 255, 255), (0, 0, 0), (70, 74, 82), (190, 190, 190)

Row = Sequence[int | None]  # a clip's frames, with None for one that it is too short to have


def write_strip(
    clips: Sequence[Clip],
    out: str,
    lettering: Lettering,
    *,
    frames: int | None,
    at: Sequence[str] | None,
    labels: Sequence[str] | None,
    columns: int | None,
    height: int | None,
    times: bool,
    mark_success: bool,
) -> None:
    titles, marks = drawing.titles(clips, labels), drawing.successes(clips, mark_success)
    if not (labels or (times and len(clips) > 1)):
        titles = [""] * len(clips)
    rows = _named_frames(clips, at) if at else [chosen_frames(clip, frames) for clip in clips]
    longest = max(map(len, rows))
    columns = min(columns or longest, longest)
    height = height or min(_fitting_height(clip, longest * len(clips)) for clip in clips)
    width = max(drawing.width_at(clip, height) for clip in clips)
    gap, size = max(4, height // 40), max(12, round(math.sqrt(width * height) / 12))
    across, down = width + gap, height + gap + times * round(1.5 * size)
    title_size = round(1.15 * size)
    header = round(1.6 * title_size) if any(titles) or mark_success else 0
    between = header // 2  # so that a title is nearer to its own row
    heights = [header + math.ceil(len(row) / columns) * down + between for row in rows]
    sheet = Sheet((columns * across + gap, sum(heights) + gap), _PAPER, lettering)
    with drawing.replacing(out, [".png", ".pdf"], clips, force=True) as draft:
        for number, (clip, row) in enumerate(zip(clips, rows, strict=True)):
            top, own = gap + sum(heights[:number]), drawing.width_at(clip, height)
            line = Box(gap, top, columns * across - gap, title_size)
            sheet.write(titles[number], line, _TITLE, success=marks[number], is_centred=False)
            left, top = gap + (width - own) // 2, top + header
            boxes = [
                Box(left + place % columns * across, top + place // columns * down, own, height)
                for place in range(len(row))
            ]
            indices = sorted({index for index in row if index is not None})
            for index, picture in zip(indices, pictures(clip, indices), strict=True):
                for box in (box for box, shown in zip(boxes, row, strict=True) if shown == index):
                    sheet.place(picture, box)
                    if times:
                        _annotate(sheet, clip, index, box, gap, size)
        sheet.save(draft)


def _annotate(sheet: Sheet, clip: Clip, index: int, box: Box, gap: int, size: int) -> None:
    is_event = index == clip.event_frame
    # The line also sets a white scene off from the paper.
    sheet.outline(box, *((drawing.EVENT_COLOUR, gap // 2) if is_event else (_EDGE, 1)))
    text = f"{index / clip.fps:.2f} s" + (f", {clip.event}" if is_event else "")
    below = Box(box.left, box.top + box.height + size // 5, box.width, size)
    sheet.write(text, below, drawing.EVENT_COLOUR if is_event else _TIME)


def _named_frames(clips: Sequence[Clip], names: Sequence[str]) -> Sequence[Row]:
    rows = [[_named_frame(clip, name) for name in names] for clip in clips]
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        if all(index is None for index in column):
            last = max(clip.num_frames - 1 for clip in clips)
            seconds = max((clip.num_frames - 1) / clip.fps for clip in clips)
            raise UsageError(
                f"No clip has the frame {name}. Give --at frames up to {last}, or {seconds:.2f}s."
            )
    return rows


def _named_frame(clip: Clip, name: str) -> int | None:
    if re.fullmatch(r"-?\d{1,15}", name):
        index = int(name) + clip.num_frames * (int(name) < 0)
    elif re.fullmatch(r"\d{0,15}\.?\d{1,15}s", name):
        index = round(float(name[:-1]) * clip.fps)
    else:
        raise UsageError(
            f"--at takes frames such as 40 or -1, or times such as 1.5s, not {name!r}."
        )
    return index if 0 <= index < clip.num_frames else None


def _fitting_height(clip: Clip, count: int) -> int:
    """Small pictures are enlarged, and large ones shrink to half of the most that a strip holds."""
    readable = drawing.readable_height(clip.height, _MIN_HEIGHT)
    enlarged = min(readable, clip.height * max(1, _MAX_ENLARGED_WIDTH // clip.width))
    most = math.sqrt(drawing.MAX_PIXELS / 2 / count * clip.height / clip.width)
    return max(1, min(enlarged, int(most)))


def chosen_frames(clip: Clip, count: int | None) -> Row:
    """Evenly spaced from first to last. The event's frame takes the place of the nearest."""
    count, last = min(count or _USUAL_FRAMES, clip.num_frames), clip.num_frames - 1
    indices = [round(place * last / max(1, count - 1)) for place in range(count)]
    event = clip.event_frame
    if event is not None and event <= last and event not in indices:
        inner = indices[1:-1] or indices
        indices[indices.index(min(inner, key=lambda index: abs(index - event)))] = event
    return sorted(indices)
