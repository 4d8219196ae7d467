"""What an open page has not seen yet."""

from __future__ import annotations

import collections
import secrets
import threading
import time
from typing import Any, NamedTuple

from torchrec_video.gallery.catalog import Catalog
from torchrec_video.gallery.page import clip_row
from torchrec_video.gallery.page_counts import PageCounts

_MIN_REST_SECONDS = 0.4
_REST_PER_SCAN = 10  # so that scanning takes under a tenth of a core from the training
_REMEMBERED_SCANS = 200


class _Change(NamedTuple):
    version: str  # the one before it
    ids: set[str]  # of the clips that came, changed or went
    recorders: set[str]  # likewise, of the counts


class Changes:
    """Scans the folders only while a page asks, and once for all the pages that do."""

    def __init__(self, catalog: Catalog) -> None:
        catalog.has_undrawn = True  # they are cards too
        self._catalog = catalog
        self._lock = threading.Lock()
        self._rows: dict[str, dict[str, Any]] = {}
        self._page_counts = PageCounts(catalog)
        self._counts: dict[str, dict[str, Any]] = {}
        self._rates: list[dict[str, object]] = []
        self._problems: list[str] = []
        self._history: collections.deque[_Change] = collections.deque(maxlen=_REMEMBERED_SCANS)
        self._version = secrets.token_hex(6)  # random, so that a restart matches none
        self._due = 0.0

    def since(self, version: str | None) -> dict[str, Any]:
        """The clips and counts that came, changed or went, or else all of them."""
        with self._lock:
            self._scan()
            versions = [change.version for change in self._history] + [self._version]
            answer: dict[str, Any] = {"version": self._version, "problems": self._problems}
            answer["rates"] = self._rates
            if version not in versions:
                clips = list(self._rows.values())
                return answer | {"whole": True, "clips": clips, "counts": self._counts}
            later = list(self._history)[versions.index(version) :]
            if recorders := set().union(*(change.recorders for change in later)):
                answer["counts"] = {name: self._counts.get(name) for name in recorders}
            ids = set().union(*(change.ids for change in later))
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
        problems = list(self._catalog.skipped)
        old, old_rates = self._counts, self._rates
        counts, self._rates = self._page_counts.read(problems)
        recorders = {name for name in old | counts if old.get(name) != counts.get(name)}
        self._counts, self._problems = counts, problems
        if changed or recorders or self._rates != old_rates:
            self._history.append(_Change(self._version, changed, recorders))
            self._version = secrets.token_hex(6)
        # The first scan reads every sidecar, so it says nothing about the next.
        rest = _REST_PER_SCAN * (time.monotonic() - started) if before else 0
        self._due = time.monotonic() + max(_MIN_REST_SECONDS, rest)
