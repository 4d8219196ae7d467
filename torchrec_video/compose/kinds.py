"""Telling depth and ids from a gray picture, for a camera whose kind was not given."""

from __future__ import annotations

import re

import torch
from torch import Tensor

from torchrec_video.compose.camera import Source, key_parts
from torchrec_video.compose.colours import Bounds

_DEPTH_NAME = re.compile("depth|distance", re.IGNORECASE)
_IDS_NAME = re.compile("seg|semantic|instance", re.IGNORECASE)
_TOO_DARK = 32  # of 255
_WHITE = 0.9


def kind_of(source: Source, views: Tensor, bounds: Bounds | None) -> str:
    """Go by the first frame's name, dtype and values. This reads from the device for one channel.

    Metres or ids that were shown as gray on 0..255 would be black.
    """
    camera, name = source.camera, key_parts(source.key)[-1]
    if camera.kind != "rgb" or camera.range is not None or views.shape[2] != 1:
        return camera.kind
    is_float, is_byte = views.is_floating_point(), views.dtype in (torch.uint8, torch.bool)
    is_depth, is_ids = _DEPTH_NAME.search(name), _IDS_NAME.search(name)
    if views.dtype == torch.uint32 and not (is_depth or is_ids):
        raise ValueError(
            f"{source.key!r} is uint32, which may be packed colours as from Warp. View each pixel "
            "as four uint8 with `.view(torch.uint8).unflatten(-1, (-1, 4))`, or pass "
            f"Camera({source.key!r}, kind='segmentation') for ids."
        )
    if bounds is not None and not is_ids:
        return "rgb"
    if not (is_float or is_depth or is_ids) or views.dtype == torch.bool:
        return "rgb"
    values = views.float().nan_to_num(0.0, 0.0, 0.0)
    if is_float and _WHITE < values.amin() < values.amax() <= 1:  # as OpenGL's depth buffer is
        return "depth"
    if is_depth and not is_byte and not 0 < values.amax() <= 1:  # that is readable as gray
        return "depth"
    is_dark, is_whole = values.amax() < _TOO_DARK, (values == values.round()).all()
    if is_ids and is_whole and (is_dark or not is_byte):
        return "segmentation"
    if is_dark and not is_whole and (values > 1.25).float().mean() > 0.05:
        raise ValueError(
            f"{source.key!r} has one channel with values up to {values.amax():.3g}, which could "
            f"be metres or a dark picture. Pass Camera({source.key!r}, kind='depth'), or "
            f"Camera({source.key!r}, range=(0, 255)) for a picture."
        )
    return "rgb"
