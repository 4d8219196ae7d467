"""The window's process: `viewer.py TITLE WIDTH HEIGHT` shows the RGB frames on its standard input.

It imports nothing of the package, so that it starts without loading torch.
"""

from __future__ import annotations

import contextlib
import os
import queue
import struct
import sys
import threading
from typing import Any

_SMALLEST_SIDE = 480
_EVENT_SECONDS = 0.02


def _read_frames(frames: queue.Queue[Any]) -> None:
    pipe = sys.stdin.buffer
    while len(header := pipe.read(8)) == 8:
        width, height = struct.unpack("II", header)
        pixels = pipe.read(3 * width * height)
        if len(pixels) == 3 * width * height:
            frames.put((pixels, (width, height)))
    frames.put(None)


def _show(title: str, width: int, height: int) -> int:
    import pygame

    try:
        pygame.display.init()
    except pygame.error:
        return 1
    if pygame.display.get_driver() in ("dummy", "offscreen"):
        return 1
    frames: queue.Queue[Any] = queue.Queue(maxsize=1)
    threading.Thread(target=_read_frames, args=(frames,), daemon=True).start()
    if (frame := frames.get()) is None:
        return 0
    if not width:
        room = pygame.display.get_desktop_sizes()[0]
        scale = min(
            max(1, _SMALLEST_SIDE // max(frame[1])), *(0.9 * room[i] / frame[1][i] for i in (0, 1))
        )
        width, height = (max(1, int(side * scale)) for side in frame[1])
    pygame.display.set_caption(title)
    screen = pygame.display.set_mode((width, height), pygame.RESIZABLE)

    drawn = None
    while frame is not None:
        events = pygame.event.get()
        if any(event.type == pygame.QUIT for event in events):
            break
        if events or frame is not drawn:
            picture = pygame.image.frombuffer(frame[0], frame[1], "RGB")
            box = picture.get_rect().fit(screen.get_rect())
            shrinks = box.width < picture.get_width()
            resize = pygame.transform.smoothscale if shrinks else pygame.transform.scale
            screen.fill((0, 0, 0))
            screen.blit(resize(picture, box.size), box)
            pygame.display.flip()
            drawn = frame
        with contextlib.suppress(queue.Empty):
            frame = frames.get(timeout=_EVENT_SECONDS)
    return 0


if __name__ == "__main__":
    # A normal exit would wait for the lock that the reading thread holds on standard input.
    os._exit(_show(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
