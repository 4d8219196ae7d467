"""Opening the clips that begin in the history: for an event, a request or a crash."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from torch import Tensor

from torchrec_video.steps.step import Batch, Pictures, Shown
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.blocks.stretch import Stretch
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.counting import Counting
from torchrec_video.timeline.edges import Edges
from torchrec_video.timeline.events import Cause
from torchrec_video.timeline.history import MAX_GRID_ENVS, History
from torchrec_video.timeline.outbox import Item, Past
from torchrec_video.timeline.row import Episodes, Mask, Row, RowEntries
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.scheduler import OpenClip, Scheduler
from torchrec_video.timeline.settings import MAX_EVENT_CLIPS, Settings
from torchrec_video.timeline.triggers import Progress, StartRequest
from torchrec_video.timeline.values import PastValues

LastEvent = Literal["crash", "last"]
_FEW_ENVS = 4
_RUN_BYTES = 2**20  # frames leave the ring in runs of about this size
_GRID = None  # its key among the open clips. An event's is the event's number and the env's place.
_SNAPSHOT = -1, 0  # likewise


class Watcher:
    """Stores each row in the history, and opens clips from there.

    It reads the rows in order, so the same steps give the same clips however late they arrive.
    """

    def __init__(
        self,
        settings: Settings,
        batch: Batch,
        progress: Progress,
        composer: Composer,
        rows: Rows,
        counting: Counting,
        linger_steps: int,
        problems: Problems,
    ) -> None:
        self.history: History | None = None
        self.has_gap = True  # the history lacks the picture before the next one
        self.edges = Edges(settings.events)
        self.scheduler = Scheduler(settings.schedule.skip, self._write, self._close)
        self._settings = settings
        self._batch = batch
        self._progress = progress
        self._composer = composer
        self._linger_steps = linger_steps
        self._problems = problems
        self._stored_step = -1  # the number of the newest step in the history
        self._slot_shows_resets = False  # envs that reset themselves have their next episode there
        self._rows = rows
        self._counting = counting
        self._values: dict[OpenClip, PastValues] = {}
        self._newest_step: Row | None = None
        self._newest_reset: Row | None = None  # a grid shows it once a step follows

    @property
    def _history(self) -> History:
        """The history, which exists once a watched row has been stored."""
        assert self.history is not None
        return self.history

    def is_unbroken(self, step: int) -> bool:
        """Say whether the history has the step before this one."""
        return not self.has_gap and self._stored_step == step - 1

    def expects_clip(self, step: int) -> bool:
        """Say whether a clip is open, or a flag that is true has room for one on this step."""
        return bool(self.scheduler.clips) or self.edges.is_true_with_room(step)

    def store_step(self, row: Row, shown: Shown, is_as_given: bool, entries: RowEntries) -> None:
        """Store a step. With `is_as_given`, its pictures are the env's own, withheld ones too."""
        pictures, start = shown.pictures, self._progress.start
        views = self._views_of(row, pictures.fetch_new if is_as_given else pictures.fetch)
        self.store(row, pictures, views, entries)
        self._slot_shows_resets = bool(views) and is_as_given and shown.first_pictures is not None
        if not start.served:
            row.request, start.served = start, True

    def store_block_entries(
        self,
        rows: list[Row],
        entries: RowEntries,
        own_entries: RowEntries,
        copies: Copies,
    ) -> None:
        """Store the entries of a step and its automatic reset, which shares all but its own."""
        self._history.store_entries(rows[0], entries, copies)
        for reset in rows[1:]:
            reset.names = {x: rows[0].names[x] for x in reset.entries if x not in own_entries}
            self._history.store_entries(reset, own_entries, copies)

    def store_block_pictures(
        self, rows: list[Row], pictures: Pictures, copies: Copies
    ) -> list[Tensor]:
        """Store and return a step's pictures, which show its automatic reset too."""
        views = self._views_of(rows[0], pictures.fetch_new)
        self._history.store(rows[0], views, copies)
        for reset in rows[1:]:
            reset.has_slot_pictures = bool(views)
        return views

    def _views_of(self, step: Row, fetch: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Fetch a step's pictures. If that fails and those before can stand in, return none."""
        try:
            return fetch()
        except Exception as error:  # as at a NaN, which is just when the history is wanted
            if not self.is_unbroken(step.step):
                raise
            self._problems.add(error)
            return []

    def store(self, row: Row, pictures: Pictures, views: list[Tensor], entries: RowEntries) -> None:
        """Write a step or a full reset into the ring."""
        history, copies = self.history or self._start_history(pictures, views), Copies()
        self.free_slots(1)
        history.store_entries(row, entries, copies)
        history.store(row, views, copies)
        copies.run()
        is_after_pause = row.step > self._stored_step + 1
        row.follows_gap, self.has_gap = self.has_gap or is_after_pause, False
        self._slot_shows_resets = False
        self._composer.expect_clips()  # a crash can make one at any time
        if row.info:
            row.info.hold()
        self.note_stored(row, is_late=bool(row.copy and row.copy.is_from_gpu))

    def free_slots(self, count: int) -> None:
        """Send the frames that so many more rows would overwrite. Most have gone by now."""
        outbox = self._composer.outbox
        while outbox.ready and outbox.is_urgent(slots_ahead=count):
            outbox.send(regardless_of_room=True)

    def note_stored(self, row: Row, is_late: bool = False) -> None:
        """Note that a row is in the ring. With `is_late`, some of its columns come from a GPU."""
        history = self.history
        assert history is not None
        if is_late and not history.late_steps:  # its pictures are on the host
            history.expect_late_rows(row.serial)
        self._stored_step = row.step if row.kind == "step" else row.step - 1
        if history.late_steps and row.is_watched:  # by then `step=` could give a later step
            row.label = self._composer.step_of(row.step)

    def store_masked_reset(self, row: Row, pictures: Pictures | None, entries: RowEntries) -> None:
        """Store the reset envs' pictures, or all if the mask has yet to reach the host."""
        if pictures and row.kind == "automatic reset" and self._slot_shows_resets:
            row.has_slot_pictures, pictures = True, None
        envs = row.restarted_envs() if row.is_counted else None
        if not (pictures or entries) or (envs is not None and not len(envs)):
            return
        if pictures and not self.history:
            history = self._start_history(pictures, pictures.fetch_new())
            if row.is_counted:
                history.add(row)
        views = []
        if pictures:
            views = pictures.fetch_new(None if envs is None else envs.tolist())
        if self.history:
            self.history.store_some(row, envs, views, entries)

    def read(self, row: Row, episodes: Episodes) -> None:
        """Open, continue and end clips with a row that `episodes` has taken in."""
        scheduler = self.scheduler
        if row.kind == "step" and not row.is_watched and self.history:  # a pause
            scheduler.cut()
            self.history.past.clear()
            self._newest_reset, self.edges.was_true = None, {}
        if scheduler.clips:
            scheduler.close_left_behind(episodes.of, self._newest_step)
        if row.kind == "step":
            reset, self._newest_reset, self._newest_step = self._newest_reset, None, row
            if reset and (grid := scheduler.clips.get(_GRID)):
                scheduler.offer([grid], reset)
                scheduler.close_finished(None, None)
            if scheduler.clips:
                self._offer(row)
        elif row.kind == "reset" and row.has_slot_pictures:
            self._newest_reset = row
        rising, was_true = self.edges.rising(row)
        self._take_events(row, rising, episodes)
        self.edges.was_true = was_true
        if row.request:
            self._open_requested(row, row.request, episodes)
        if scheduler.clips:
            scheduler.close_finished(episodes.of, self._newest_step)

    def skip(self, stretch: Stretch) -> None:
        """Count steps that open no clip, and add them to the history."""
        self._history.past.add_stretch(stretch)
        self._newest_reset = None
        self._counting.take_stretch(stretch)
        self.edges.read_clock()
        self.edges.was_true = dict(stretch.quiet.was_true)

    def resume(self) -> None:
        """Go on after a checkpoint, which may have set the steps back."""
        self.edges.go_back_to(self._progress.steps)
        self._stored_step = min(self._stored_step, self._progress.steps - 1)

    def close(self, event: LastEvent | None) -> None:
        """Free the history. With an `event`, it is first saved as a grid."""
        count = self._settings.longest_before + 1
        if event and self.history and (frames := self.history.past.frames(None, count)):
            most = MAX_GRID_ENVS if event == "crash" else _FEW_ENVS
            self._open(_GRID, OpenClip(0, None, None, False, event=event), frames, most)
            self.scheduler.close([_GRID])
        self.history, self.has_gap, self._newest_reset = None, True, None

    def take_snapshot(self, seconds: float) -> None:
        """Send the newest frames of a few envs on their way to a page that has Live open."""
        count = math.ceil(seconds * self._composer.fps) * self._settings.schedule.skip
        if self.history and (frames := self.history.past.frames(None, count)):
            self._open(
                _SNAPSHOT, OpenClip(0, None, None, False, is_snapshot=True), frames, _FEW_ENVS
            )
            self.scheduler.close([_SNAPSHOT])

    def _start_history(self, pictures: Pictures, views: list[Tensor]) -> History:
        sizes = len(self._batch.envs), self._composer.pictures, self._linger_steps
        self.history = History(
            self._settings, pictures.sources, views, *sizes, self._rows, self._composer.streams
        )
        self._rows.late_steps = self.history.late_steps
        return self.history

    def _offer(self, row: Row) -> None:
        """Give a step to the open clips whose envs have moved."""
        clips = [
            clip
            for clip in self.scheduler.clips.values()
            if 0 <= clip.newest_row < row.index
            and (clip.env is None or row.moved is None or row.moved[clip.place])
        ]
        for clip in clips:
            clip.newest_row, clip.info = row.index, row.info
            if clip in self._values:
                self._values[clip].feed()
        self.scheduler.offer(clips, row)

    def _take_events(self, row: Row, rising: dict[Cause, Mask], episodes: Episodes) -> None:
        """Open clips for the flags that turn true, and count them."""
        missed = 0
        for index in sorted({cause.event for cause in rising}):
            own = {cause: envs for cause, envs in rising.items() if cause.event == index}
            missed += self._fire(index, row, own, episodes)
        self._counting.take_row(row, rising, missed)
        self.edges.read_clock()

    def _fire(self, index: int, row: Row, rising: dict[Cause, Mask], episodes: Episodes) -> int:
        """Open an event's clips, and return how many envs its limit leaves without one."""
        event, clips = self._settings.events[index], self.scheduler.clips
        waiting = np.logical_or.reduce(list(rising.values()))
        for key, clip in clips.items():
            if key is not _GRID and key[0] == index and clip.newest_row >= 0:
                waiting[clip.place] = False
        can_show = waiting
        if row.follows_gap and row.withheld is not None:  # there is no picture to repeat
            can_show = waiting & ~row.withheld
        for env, cause in self.edges.served(rising, can_show, row.step):
            if len(clips) > MAX_EVENT_CLIPS:  # which only many causes can reach
                break
            episode = episodes.of(env)._replace(outcome=0)
            clip = OpenClip(env, self._batch.envs[env], episode, True, event.after + 1)
            clip.event, clip.cause = event.name, cause.name
            clip.factors = self._counting.factors_of(row, env)
            self._open((index, env), clip, self._history.past.frames(env, event.before + 1))
            self.edges.note_clip(cause, row.step)
            self._progress.events += 1
            waiting[env] = False
        return int(np.count_nonzero(waiting))

    def _open_requested(self, row: Row, request: StartRequest, episodes: Episodes) -> None:
        if old := self.scheduler.clips.get(_GRID):
            old.complete = False
            if old.episode:
                old.episode = episodes.of(0)
        length = request.length or self._settings.schedule.video_length
        episode = None if length else episodes.of(0)._replace(outcome=0)
        span = self.scheduler.span_of(length or request.limit)
        clip = OpenClip(
            0, None, episode, not length, span, suffix=request.suffix, is_requested=True
        )
        frames = self._history.past.frames(None, self._settings.longest_before + 1)
        self._open(_GRID, clip, frames, self._settings.most_requested_envs or MAX_GRID_ENVS)
        row.request = None

    def _open(
        self,
        key: tuple[int, int] | None,
        clip: OpenClip,
        frames: list[Row],
        most_envs: int = MAX_GRID_ENVS,
    ) -> None:
        """Open a clip with these rows of the history as its first frames."""
        composer, row = self._composer, frames[-1]
        clip.places = range(clip.place, clip.place + 1)
        if clip.env is None:
            clip.places = range(min(len(self._batch.envs), most_envs))
        frames = frames[:: -self._settings.schedule.skip][::-1]  # so that the newest is kept
        clip.seen = 1
        clip.step = row.label
        clip.info = row.info
        clip.is_from_history = True
        if clip.event:
            clip.event_frame = len(frames) - 1
        groups = self._history.groups(len(clip.places), is_grid=clip.env is None)
        self.scheduler.open(key, clip)
        if self._settings.has_values:
            values = PastValues(
                self._settings,
                composer.needs,
                self._batch,
                self._history,
                clip.places,
                frames[0],
                self._linger_steps,
            )
            if clip.env is not None:
                values.last = -1, 0  # no row is known to be its last yet
            self._values[clip] = values
        items: list[Item] = [composer.opening(clip, groups, row.step)]
        items += self._past(clip, frames[:-1]) + self._past(clip, [row])
        # A clip's files are numbered as it opens, which is not before it has a settled frame.
        ready = len(items) - 1 if len(frames) > 1 else 0
        composer.outbox.add(items[:ready], items[ready:])
        clip.newest_row = row.index

    def _write(self, clips: list[OpenClip], row: Row) -> None:
        frames = [frame for clip in clips for frame in self._past(clip, [row])]
        if row.kind == "reset":  # its step has come already
            self._composer.outbox.add(frames)
        else:
            self._composer.outbox.add((), frames)

    def _past(self, clip: OpenClip, rows: list[Row]) -> list[Past]:
        history, values, envs = self._history, self._values.get(clip), clip.places
        count = max(1, _RUN_BYTES // (history.frame_bytes * len(envs)))
        runs = (rows[start : start + count] for start in range(0, len(rows), count))
        return [Past(clip, history, run, history.places(run, envs), values) for run in runs]

    def _close(self, clips: list[OpenClip]) -> None:
        for clip in clips:
            if (values := self._values.pop(clip, None)) and clip.env is not None and clip.episode:
                values.last = clip.newest_row, clip.episode.outcome
        self._composer.close(clips)
