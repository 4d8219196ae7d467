"""An overlay of the user's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from torchrec_video._checks import nested_key, picklable
from torchrec_video.compose.overlays.entries import Entry, FrameValues, as_given
from torchrec_video.compose.overlays.layers import Tiles, read_cells, write_cells


class Draw:
    """Calls `function(tiles, *values)` for each frame, on a background thread.

    >>> def tint_when_hurt(tiles, reward):
    ...     tiles[reward.flatten() < 0, 0] = 255
    >>> overlay = Draw(tint_when_hurt, "reward")

    If it raises, the frame goes without it, and the first error is raised on the env's thread.
    Until a key first appears, its shape is not known and it comes as `[N, 1]`. An error on such a
    frame is not reported. What it draws lies under the labels, captions, plots and bars.

    Args:
        function: Changes `tiles` in place: uint8 `[N, 3, H, W]` on the CPU, one for each env.
            A tile has all of the env's cameras, and no bands. What it returns is ignored.
        keys: Entries, each of which it gets as floats `[N, ...]`. An absent value is NaN.
    """

    def __init__(self, function: Callable[..., Any], *keys: str | tuple[str, ...]) -> None:
        if not callable(function):
            raise TypeError(f"Draw takes a function and then keys, got {function!r} first.")
        self.keys = tuple(nested_key("A Draw's key", key) for key in keys)
        try:
            inspect.signature(function).bind("tiles", *keys)
        except TypeError:
            raise TypeError(
                f"A Draw's function is called with the tiles and a value for each key, so it must "
                f"take {1 + len(keys)} argument(s)."
            ) from None
        except ValueError:  # a built-in that does not tell
            pass
        self.function = picklable(function)

    def __repr__(self) -> str:
        return f"Draw({', '.join(['function', *map(repr, self.keys)])})"

    @property
    def entries(self) -> list[Entry]:
        return [Entry(key, as_given) for key in self.keys]


def call_draw(draw: Draw, tiles: Tiles, values: FrameValues) -> None:
    """The function gets copies, so it can spoil neither this frame nor another's values."""
    count = len(values["env"])
    pictures = read_cells(tiles, count)
    arguments = [
        torch.tensor(values[entry], device="cpu")
        if entry in values
        else torch.full((count, 1), torch.nan, device="cpu")
        for entry in draw.entries
    ]
    try:
        draw.function(torch.from_numpy(pictures), *arguments)
    except Exception:
        if all(entry in values for entry in draw.entries):
            raise
        return  # a key that has never appeared has no known shape, which is no fault of the user's
    write_cells(tiles, pictures)
