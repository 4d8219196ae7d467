"""`strip`: some frames of a clip in one picture."""

from __future__ import annotations

import math

from PIL import ImageDraw

from torchrec_video.clip import Clip
from torchrec_video.gallery import drawing
from torchrec_video.gallery.footage import pictures

_MIN_HEIGHT, _MAX_ENLARGED_WIDTH = 192, 1024


def write_strip(
    clip: Clip, out: str, *, frames: int, columns: int | None, height: int | None, labels: bool
) -> None:
    indices = chosen_frames(clip, frames)
    columns = min(columns or len(indices), len(indices))
    height = height or _fitting_height(clip, len(indices))
    width = drawing.width_at(clip, height)
    gap, font_size = max(4, height // 40), max(12, round(math.sqrt(width * height) / 10))
    across, down = width + gap, height + gap + labels * round(1.5 * font_size)
    with drawing.replacing(out, [".png"], [clip], force=True) as draft:
        size = columns * across + gap, math.ceil(len(indices) / columns) * down + gap
        strip = drawing.blank(size, (255, 255, 255))
        for place, picture in enumerate(pictures(clip, indices)):
            left, top = gap + place % columns * across, gap + place // columns * down
            strip.paste(drawing.scaled(picture, (width, height)), (left, top))
            if not labels:
                continue
            is_event = indices[place] == clip.event_frame
            # The line is outside the picture. It also sets a white scene off from the paper.
            line = gap // 2 if is_event else 1
            box = left - line, top - line, left + width + line - 1, top + height + line - 1
            colour = drawing.EVENT_COLOUR if is_event else (190, 190, 190)
            ImageDraw.Draw(strip).rectangle(box, outline=colour, width=line)
            text = f"{indices[place] / clip.fps:.2f} s" + (f", {clip.event}" if is_event else "")
            place_for_text = left, top + height + font_size // 5, width
            drawing.write(strip, text, place_for_text, font_size, colour if is_event else (0, 0, 0))
        strip.save(draft, "PNG")


def _fitting_height(clip: Clip, count: int) -> int:
    """Small pictures are enlarged, and large ones shrink to half of the most that a strip holds."""
    readable = drawing.readable_height(clip.height, _MIN_HEIGHT)
    enlarged = min(readable, clip.height * max(1, _MAX_ENLARGED_WIDTH // clip.width))
    most = math.sqrt(drawing.MAX_PIXELS / 2 / count * clip.height / clip.width)
    return max(1, min(enlarged, int(most)))


def chosen_frames(clip: Clip, count: int) -> list[int]:
    """Evenly spaced from first to last. The event's frame takes the place of the nearest."""
    count, last = min(count, clip.num_frames), clip.num_frames - 1
    indices = [round(place * last / max(1, count - 1)) for place in range(count)]
    event = clip.event_frame
    if event is not None and event <= last and event not in indices:
        inner = indices[1:-1] or indices
        indices[indices.index(min(inner, key=lambda index: abs(index - event)))] = event
    return sorted(indices)
