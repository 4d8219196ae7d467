"""A caption on each tile, or in a band outside it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchrec_video._checks import nested_key, one_of, plain, without_arguments
from torchrec_video.compose.overlays.layers import WHERES
from torchrec_video.compose.overlays.typeface import checked_file

MAX_CHARACTERS = 2000  # more than the largest tile shows


class Text:
    """Writes a caption for each env: on its picture below any `Label`, or in a band outside it.

    >>> Text("PPO, seed 3")
    Text('PPO, seed 3')
    >>> Text(key="instruction", where="below")
    Text(key='instruction', where='below')
    >>> exploring = Text(lambda: f"epsilon {epsilon:.2f}")

    A band's height is fixed when the clip opens. It fits a fixed caption of up to eight lines. For
    a function or a key it has two to four lines, the more the narrower the picture is. A longer
    caption is cut short, with a warning. A character that the font lacks is a box, with a warning.

    Args:
        text: A caption, a list with one for each env of the batch, or a function that gives
            either. It takes no arguments, and is called on the env's thread up to once a step.
        key: An entry of the step that holds the caption, in place of `text`.
        font: A font file, for scripts beyond Latin, Greek and Cyrillic.
        where: `"inside"` the picture, or in a band `"above"` or `"below"` it.
    """

    def __init__(
        self,
        text: str | Sequence[str] | Callable[[], Any] | None = None,
        *,
        key: str | tuple[str, ...] | None = None,
        font: str | os.PathLike[str] | None = None,
        where: str = "inside",
    ) -> None:
        if text is not None and key is not None:
            raise ValueError("A Text shows either its text or the entry key=. Give only one.")
        one_of("A Text's where", where, WHERES)
        self.text: Any = (
            without_arguments("A Text's function", text) if callable(text) else _checked(text)
        )
        self.key = None if key is None else nested_key("A Text's key", key)
        self.font = None if font is None else checked_file("A Text's font", font)
        self.where = where

    def __repr__(self) -> str:
        parts = [repr(self.text) if self.key is None else f"key={self.key!r}"]
        parts += [f"font={self.font!r}"] * (self.font is not None)
        parts += [f"where={self.where!r}"] * (self.where != "inside")
        return f"Text({', '.join(parts)})"

    def current(self) -> str | list[str]:
        """Return the caption, or one for each env of the batch."""
        return _checked(self.text()) if callable(self.text) else self.text

    def captions(self, envs: Sequence[int], total: int) -> np.ndarray:
        """Those of these envs, of a batch of `total`."""
        text = self.current()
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
    captions = ["" if item is None else str(item)[:MAX_CHARACTERS] for item in items]
    return captions if items is text else captions[0]
