"""Where the files for 3D lie: a scene beside each model, and poses beside a clip's numbers."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_MODEL_NAME = re.compile(r"[^/\\]+\.(mjb|shapes)")
_HEADER = struct.Struct("<4sIII4s")  # with that of the first chunk


def scene_of(model: Path) -> Path:
    return model.with_suffix(".glb")


def poses_of(numbers: Path) -> Path:
    return numbers.with_suffix(".poses.glb")


def models_in(folder: Path, recipe: Mapping[str, Any] | None) -> list[Path]:
    """Return the model of each scene in a sidecar's `replay`, or none if that is damaged."""
    try:
        scenes = [recipe["mujoco"], *recipe.get("more_scenes", ())] if recipe else []
        names = [scene["model"] for scene in scenes]
        return [folder / name for name in names] if all(map(_MODEL_NAME.fullmatch, names)) else []
    except (KeyError, TypeError):
        return []


def is_whole(file: Path) -> bool:
    """Say whether a `.glb` is there, with its full length and its JSON."""
    try:
        with file.open("rb") as stream:
            magic, _, size, text_size, _ = _HEADER.unpack(stream.read(_HEADER.size))
            is_ours = (magic, size) == (b"glTF", file.stat().st_size)
            return is_ours and bool(json.loads(stream.read(text_size)))
    except (OSError, ValueError, struct.error):
        return False
