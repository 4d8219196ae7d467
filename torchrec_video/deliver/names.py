"""Turning users' text into file names, and saying which process wrote them."""

from __future__ import annotations

import multiprocessing
import os
import re
from pathlib import Path

import torch.distributed

# Three of these, with the numbers between them, stay under the usual 255 bytes for a name.
_MAX_PART_BYTES = 56
_UNPORTABLE = re.compile(r'[\x00-\x1f<>:"/\\|?*]')


def safe_name(text: str, max_bytes: int = _MAX_PART_BYTES) -> str:
    """One piece of a path that no file system reads as anything but a name."""
    name = _UNPORTABLE.sub("_", text).encode(errors="replace")[:max_bytes].decode(errors="ignore")
    # A name that starts with "._" would be taken for one of macOS's own files.
    return re.sub(r"^\._", "__", name) if name.strip(". ") else "_"


def safe_path(text: str, max_bytes: int = _MAX_PART_BYTES) -> Path:
    """A relative path that follows the slashes in `text` and cannot leave its folder."""
    return Path(*(safe_name(part, max_bytes) for part in text.split("/") if part))


def rank() -> int | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    given = os.environ.get("RANK", "")
    return int(given) if given.isdecimal() else None


def worker() -> str | None:
    """multiprocessing's number for this child, such as "2", or "2-1" for a child of that child."""
    if multiprocessing.parent_process() is None:
        return None
    numbers = re.search(r"\d+(:\d+)*$", multiprocessing.current_process().name)
    return numbers[0].replace(":", "-") if numbers else str(os.getpid())
