"""A caption on each tile."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchrec_video._checks import plain, without_arguments
from torchrec_video.compose.overlays.font import label_font

_MAX_CHARACTERS = 2000  # more than the largest tile shows


class Text:
    """Writes a caption on each tile, below any `Label`.

    >>> Text("PPO, seed 3")
    Text('PPO, seed 3')
    >>> exploring = Text(lambda: f"epsilon {epsilon:.2f}")

    Args:
        text: A caption, a list with one for each env of the batch, or a function that gives
            either. It is called on the env's thread, for each frame.
    """

    def __init__(self, text: str | Sequence[str] | Callable[[], Any]) -> None:
        self.text: Any = without_arguments("A Text's function", text) if callable(text) else text
        if not callable(text):
            self.text = _checked(text)

    def __repr__(self) -> str:
        return f"Text({self.text!r})"

    def captions(self, envs: Sequence[int], total: int) -> np.ndarray:
        """Those of these envs, of a batch of `total`."""
        text = _checked(self.text()) if callable(self.text) else self.text
        if isinstance(text, str):
            return np.broadcast_to(np.array(text, object), len(envs))
        if len(text) != total:
            raise ValueError(
                f"A Text has {len(text)} captions for a batch of {total} envs. Give one for each "
                "env, or a single string."
            )
        return np.array([text[env] for env in envs], object)


def _checked(text: Any) -> str | list[str]:
    """A number is written as it prints, and `None` is no caption."""
    text = plain(text)
    items = text if isinstance(text, list | tuple) else [text]
    if not all(isinstance(item, str | int | float | None) for item in items):
        raise TypeError(f"A Text takes a caption, or a list with one for each env: {text!r:.80}.")
    captions = ["" if item is None else str(item)[:_MAX_CHARACTERS] for item in items]
    return captions if items is text else captions[0]


@functools.lru_cache(maxsize=1024)
def caption_lines(text: str, tile: tuple[int, int], width: int, most: int) -> list[bytes]:
    """At `most` so many lines, which end in dots if there was more."""
    font = label_font(*tile)
    lines: list[str] = []
    for rest in text.strip().splitlines():
        rest = " ".join(rest.split())
        while rest and len(lines) <= most:
            end = len(font.shortened(rest[: width // 2], width)) or 1
            if end < len(rest) and (space := rest.rfind(" ", 0, end + 1)) > 0:
                end = space
            lines.append(rest[:end])
            rest = rest[end:].lstrip()
    if len(lines) > most > 0:
        dots = font.width(font.set("..."))
        lines[most - 1] = font.shortened(lines[most - 1], width - dots) + "..."
    return [font.padded(line) for line in lines[:most]]
