"""Handing a recording's counts and its table of episodes to the thread that writes them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from torchrec_video.deliver.counts_files import CountsFiles
from torchrec_video.steps.step import Batch
from torchrec_video.stored.counts import CountsLine
from torchrec_video.stored.episodes import Header
from torchrec_video.timeline.counts import Counts
from torchrec_video.timeline.episode_table import EpisodeTable
from torchrec_video.timeline.settings import Settings

# Steps that wait in a block are saved at the second time after them.
SECONDS_BETWEEN_SAVES = 10.0


class CountsSaver:
    """Has the counts and any table, and saves what is new of them. Use it in a turn.

    Attributes:
        is_held: Whether they stay in memory for now.
    """

    def __init__(
        self, settings: Settings, files: CountsFiles, submit: Callable[[Callable[[], None]], None]
    ) -> None:
        self.counts = Counts(settings.event_names, self._save_lines)
        self.table = EpisodeTable(files.new_id) if settings.saves_episodes else None
        self.is_held = False
        self._settings = settings
        self._files = files
        self._submit = submit
        self._step_scale = 1
        self._saved = self._version

    @property
    def has_news(self) -> bool:
        """Whether anything was counted since the last `save`."""
        return self._version != self._saved

    @property
    def _version(self) -> object:
        return self.counts.place, self.table and self.table.success

    def follow(self, batch: Batch) -> None:
        self.counts.start_clock()
        scale = math.prod(batch.size) if self._settings.step == "frames" else 1
        if scale != self._step_scale:
            self.begin_anew()
        self._step_scale = scale

    def begin_anew(self) -> None:
        """Go on in other files, as a restart would. That is for steps that now count otherwise."""
        if self.table and self.counts.has_lines:
            self.save()
            self.counts.begin_anew()
            self.table.begin_anew()
            self._saved = self._version

    def save(self) -> None:
        """Save the counts and the table. Nothing is written until something has happened."""
        if self.is_held:
            return
        self.counts.save()
        table, total = self.table, self.counts.total
        if table and self.has_news and (total.events or total.episodes or any(table.success)):
            header = Header(
                tag=self._settings.tag,
                period=self.counts.period,
                step_scale=self._step_scale,
                has_clips_steps=self._settings.step in (None, "frames"),
                events=table.event_names,
                factors=table.factors(),
                success=table.success if self._settings.success else None,
                rated=sorted(table.rated),
            )
            self._submit(
                functools.partial(self._files.write_table, table.id, header, table.take_rows())
            )
        self._saved = self._version

    def _save_lines(self, lines: Sequence[CountsLine]) -> None:
        if self.table and not self.is_held:
            self._submit(functools.partial(self._files.write_counts, self.table.id, lines))
