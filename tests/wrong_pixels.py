"""Comparing two renderings so that a misplaced goal shows, which a mean would hide."""

import numpy as np

MAX_WRONG = 2  # pixels of a frame that matches
_LEVELS = 32


def wrong_pixels(first, second):
    """Of two `[H, W, 3]` pictures, where one has a colour that the other has nowhere near.

    An edge may move by a pixel, and a speck of two pixels may differ: most libraries render the
    pose from before the step's last substep.
    """
    assert first.shape == second.shape
    differs = _lacks(first, second) | _lacks(second, first)
    return differs & (_around(differs).sum(-1) > 2)


def _lacks(picture, other):
    picture, near = np.asarray(picture, int), _around(np.asarray(other, int))
    return ((picture < near.min(-1) - _LEVELS) | (picture > near.max(-1) + _LEVELS)).any(2)


def _around(picture):
    """The nine pixels around each, in a last dimension."""
    padded = np.pad(picture, [(1, 1)] * 2 + [(0, 0)] * (picture.ndim - 2), "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
    return windows.reshape(*picture.shape, 9)
