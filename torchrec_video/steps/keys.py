"""Finding an entry of nested mappings or of a TensorDict by its key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchrec_video.compose.camera import Key, key_parts


def look_up(holder: Any, key: Key) -> Any:
    """`None` if there is none."""
    for part in key_parts(nested(holder, key) if "/" in key else key):
        holder = holder.get(part, None) if isinstance(holder, Mapping) else None
    return holder


def nested(holder: Any, key: Key) -> Key:
    """A key whose slashes lead through mappings as a tuple, unless an entry has that very name."""
    path = _path(holder, key) if isinstance(key, str) and "/" in key else ()
    return path if len(path) > 1 else key


def _path(holder: Any, text: str) -> tuple[str, ...]:
    """A name on the way may have a slash of its own."""
    if not isinstance(holder, Mapping):
        return ()
    if holder.get(text, None) is not None:
        return (text,)
    for at in (at for at, letter in enumerate(text) if letter == "/"):
        if rest := _path(holder.get(text[:at], None), text[at + 1 :]):
            return text[:at], *rest
    return ()
