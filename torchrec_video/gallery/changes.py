"""What an open page has not seen yet."""

from __future__ import annotations

import collections
import secrets
import threading
import time
from typing import Any

from torchrec_video.gallery.catalog import Catalog
from torchrec_video.gallery.page import clip_row

_MIN_REST_SECONDS = 0.4
_REST_PER_SCAN = 10  # so that scanning takes under a tenth of a core from the training
_REMEMBERED_SCANS = 200


class Changes:
    """Scans the folders only while a page asks, and once for all the pages that do."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lock = threading.Lock()
        self._rows: dict[str, dict[str, Any]] = {}
        # Each version, with the ids that the next one changed. Random, so a restart matches none.
        self._history: collections.deque[tuple[str, set[str]]] = collections.deque(
            maxlen=_REMEMBERED_SCANS
        )
        self._version = secrets.token_hex(6)
        self._due = 0.0

    def since(self, version: str | None) -> dict[str, Any]:
        """The clips that came or changed and the ids that went, or else all clips."""
        with self._lock:
            self._scan()
            versions = [old for old, _ in self._history] + [self._version]
            answer = {"version": self._version, "problems": self._catalog.problems}
            if version not in versions:
                return answer | {"whole": True, "clips": list(self._rows.values())}
            later = list(self._history)[versions.index(version) :]
            ids = set().union(*(ids for _, ids in later))
            clips = [self._rows[id] for id in ids if id in self._rows]
            return answer | {"clips": clips, "removed": [id for id in ids if id not in self._rows]}

    def _scan(self) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        before = self._catalog.entries
        self._catalog.refresh()
        entries = self._catalog.entries
        changed = set(before.keys() - entries.keys())
        for id in changed:
            del self._rows[id]
        for id, entry in entries.items():
            if entry is not before.get(id) and (row := clip_row(entry)) != self._rows.get(id):
                self._rows[id] = row
                changed.add(id)
        if changed:
            self._history.append((self._version, changed))
            self._version = secrets.token_hex(6)
        # The first scan reads every sidecar, so it says nothing about the next.
        rest = _REST_PER_SCAN * (time.monotonic() - started) if before else 0
        self._due = time.monotonic() + max(_MIN_REST_SECONDS, rest)
