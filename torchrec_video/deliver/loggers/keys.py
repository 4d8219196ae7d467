"""Keys that no other clip has, also where several recorders share a backend."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable
from typing import Any

from torchrec_video.deliver import names

_MAX_KEY_PART_BYTES = 200
_MAX_REMEMBERED_KEYS = 100_000

_uses: collections.OrderedDict[tuple[Any, str, int], Any] = collections.OrderedDict()


def unrepeated(run: Any, key: str, step: int) -> str:
    """`key`, or `key_2` and so on for this process's further clips at that step of that run."""
    count = next(_uses.setdefault((run, key, step), itertools.count(1)))
    if len(_uses) > _MAX_REMEMBERED_KEYS:
        _uses.popitem(last=False)
    return key if count == 1 else f"{key}_{count}"


def first_free(run: Any, key: str, step: int, taken: Callable[[str], bool]) -> str:
    """The next `unrepeated` key that no other process or earlier run has `taken`."""
    while taken(name := unrepeated(run, key, step)):
        pass
    return name


def file_key(key: str) -> str:
    """A key for a backend that makes a path of it."""
    return names.safe_path(key, _MAX_KEY_PART_BYTES).as_posix()
