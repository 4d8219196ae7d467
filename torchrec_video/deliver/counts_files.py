"""A recorder's counts of events, as one file in each of its folders."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Sequence

from torchrec_video.deliver import names
from torchrec_video.deliver.folder import Folder
from torchrec_video.deliver.protocol import Destination
from torchrec_video.stored.counts import CountsLine, counts_name, counts_text
from torchrec_video.threads.problems import Problems


class CountsFiles:
    """No other rank or restart has their name, so each is written whole and needs no lock."""

    def __init__(self, destinations: Sequence[Destination], problems: Problems) -> None:
        self.folders = [place for place in destinations if isinstance(place, Folder)]
        self._problems, self._own_word = problems, ""

    def write(self, lines: Sequence[CountsLine]) -> None:
        if not self._own_word:
            rank = "" if names.rank() is None else f"rank{names.rank()}-"
            job = "".join(f"{folder.job}-" for folder in self.folders[:1] if folder.job)
            self._own_word = rank + job + secrets.token_hex(4)
        text = counts_text(lines)
        for folder in self.folders:
            file = folder.prefix.with_name(counts_name(folder.prefix.name, self._own_word))
            draft = file.with_name(f".{file.name}.draft")
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                draft.write_text(text, "utf-8", "replace", newline="")
                draft.replace(file)
            except OSError as error:
                with contextlib.suppress(OSError):
                    draft.unlink()
                self._problems.warn_once(
                    f"Cannot save the counts of events in {folder}: {error}. They are kept, and "
                    "saved once that works again.",
                    key="the counts cannot be saved",
                    cause=error,
                )
