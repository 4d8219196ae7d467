"""Finding an entry of nested mappings or of a TensorDict by its key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.steps.tensordict_kinds import is_tensordict


def look_up(holder: object, key: Key) -> Any:
    """Return the entry, or `None` if there is none."""
    for part in key_parts(nested(holder, key)):
        holder = _entry(holder, part)
    return holder


def nested(holder: object, key: Key) -> Key:
    """Split a key at the slashes that lead through mappings. A name may have slashes of its own."""
    if isinstance(key, str) and "/" in key and len(path := _path(holder, key)) > 1:
        return path
    return key


def name_of(key: Key) -> str:
    """Return the key as a clip's numbers name it: with slashes, and without TorchRL's "next"."""
    return "/".join(key_parts(key)).removeprefix("next/")


def _path(holder: object, text: str) -> tuple[str, ...]:
    if _entry(holder, text) is not None:
        return (text,)
    for at in (at for at, letter in enumerate(text) if letter == "/"):
        inner = _entry(holder, text[:at])
        if inner is not None and (rest := _path(inner, text[at + 1 :])):
            return text[:at], *rest
    return ()


def _entry(holder: Any, name: str) -> Any:
    if type(holder) is dict or isinstance(holder, Mapping) or is_tensordict(holder):
        return holder.get(name, None)
    if isinstance(holder, tuple) and name.isdigit() and int(name) < len(holder):  # a Tuple space
        return holder[int(name)]
    return None
