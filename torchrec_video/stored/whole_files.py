"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def draft_of(file: Path) -> Iterator[Path]:
    """Yield a hidden path, which becomes the file if the block does not raise."""
    draft = file.with_name(f".{os.getpid()}{secrets.token_hex(4)}.draft")
    try:
        yield draft
        draft.replace(file)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_whole(file: Path, data: bytes) -> None:
    with draft_of(file) as draft:
        draft.write_bytes(data)
