"""The one recording that a `Recorder` and all its clones share: its parts and their lifetime."""

from __future__ import annotations

import dataclasses
import functools
import multiprocessing
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from torch import Tensor

from torchrec_video.deliver.counts_files import CountsFiles
from torchrec_video.deliver.delivery import DISCARD, Changes, Delivery
from torchrec_video.deliver.preparer import Preparer
from torchrec_video.deliver.requests import Requests
from torchrec_video.encode.encoding import VIDEO_FORMATS
from torchrec_video.encode.spool import load_spool
from torchrec_video.states.drawing import Drawing
from torchrec_video.states.folder import states_destinations
from torchrec_video.states.readings import Readings
from torchrec_video.states.saving import StatesPreparer
from torchrec_video.states.snapshots import Snapshots
from torchrec_video.steps.states import EachEnv
from torchrec_video.steps.step import Batch
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.snapshots import SECONDS_BETWEEN
from torchrec_video.threads import shutdown
from torchrec_video.threads.foreign_arrays import release_borrowed
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.ticker import Ticker
from torchrec_video.threads.worker import Worker, current_problems
from torchrec_video.timeline.backpressure import Backpressure
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.counts import Tally
from torchrec_video.timeline.counts_saver import SECONDS_BETWEEN_SAVES, CountsSaver
from torchrec_video.timeline.history import MAX_GRID_ENVS
from torchrec_video.timeline.named_keys import NamedKeys
from torchrec_video.timeline.row import Episode, Episodes
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.timeline import Timeline
from torchrec_video.timeline.triggers import Progress, StartRequest
from torchrec_video.timeline.watcher import LastEvent
from torchrec_video.turns import Turns

T = TypeVar("T")
_MAX_REQUESTED_FRAMES = 1800  # an episode may never end, and nobody is there to call dump


class Adapter(Protocol):
    """Turns the calls of one env, one loop or one stream of stored data into steps and resets."""

    def settle(self, is_cut: bool) -> None:
        """Pass on what is known by now. Before a cut, that includes an unfinished step."""

    def remove_hooks(self) -> None:
        """Take any hooks off the env, as the recorder is closed."""


@dataclass(frozen=True)
class Stats:
    """What a recorder has done so far. Call `flush` first to count what is still queued.

    Attributes:
        clips: The clips that were finished and kept.
        frames: Their frames.
        seconds_waited: How long steps have waited for the encoders or a logger.
        events: The events that got a clip.
        events_missed: Those that got none, because of an `Event`'s `limit`.
        counts: All events, with or without a clip, by `"name"` or `"name/cause"`.
    """

    clips: int
    frames: int
    seconds_waited: float
    events: int
    events_missed: int
    counts: Counter[str] = dataclasses.field(default_factory=Counter, hash=False)


class Recording:
    """Builds a recorder's parts, follows one adapter at a time, and ends the clips.

    Any thread may call it, and so may a signal handler.

    Attributes:
        turns: Every use of the timeline goes through it.
        render: The setting, or under `Replay.mujoco()` the function that reads the states.
        readings: Those behind that function.
        notes: What `Recorder.note` gave for the next step.
        drops_undumped: Whether clips that still await a dump at the very end are dropped.
        wants_last_steps: Says at the end whether to save the history, though nothing has crashed.
        has_missed_steps: Whether the env stepped before, so that its first episodes are not whole.
    """

    def __init__(self, settings: Settings, enabled: bool = True) -> None:
        self.settings = settings
        self.problems = Problems()
        self.adapter: Adapter | None = None
        self.notes: dict[str, object] = {}
        self.drops_undumped = False
        self.wants_last_steps: Callable[[], bool] = lambda: False
        self.has_missed_steps = False

        self._readings = Readings(settings, self.problems)
        self.render = settings.render
        self.readings: Readings | None = None
        if settings.replay and settings.render is True:
            self.render = self._read_simulator
            self.readings = self._readings
        self._build_stages()
        destinations = self._delivery.destinations
        files = CountsFiles(destinations, self.problems)
        self._saver = CountsSaver(settings, files, self._in_background)
        self.progress = Progress(self._saver.counts, self._saver.table, enabled=enabled)
        self._composer = Composer(
            settings, self._preparer, self._saver.table, self.problems, self._note_work_begun
        )
        self._outbox = self._composer.outbox
        self._pressure = Backpressure(self._preparer, self._delivery, self.problems)
        self.turns = Turns(self._outbox, self._composer.streams, self._pressure, self.problems)
        self.named_keys = NamedKeys(settings, self._composer.needs)
        folders = [folder for to in destinations for folder in to.folders()]
        self._requests = Requests([] if settings.only_counts else folders)

        self._closed_at = -1  # the steps so far, at the last close
        self._exit_hook: shutdown.ExitHook | None = None
        self._ticker: Ticker | None = None
        self._is_save_due = False
        self._is_idle = True  # no clip has opened since the last close
        self._crashes = shutdown.CrashWatch()
        shutdown.watch_forks(self)

    def _build_stages(self) -> None:
        """Build what runs in the background: preparing, drawing if there are states, delivering."""
        settings, problems = self.settings, self.problems
        self._drawing: Drawing | None = None
        self._preparer: Preparer
        if settings.replay:
            self._delivery = Delivery(
                states_destinations(settings), settings.keep, settings.retention, problems
            )
            self._drawing = Drawing(settings, self._delivery, problems)
            self._delivery.draw = self._drawing.add
            stage = self._drawing.gltf if settings.events else None
            self._snapshots = Snapshots(self._delivery.destinations, settings.tag, stage)
            needs, save = self._drawing.needs, self._snapshots.save
            self._preparer = StatesPreparer(
                settings, self._readings, self._delivery, needs, save, problems
            )
        else:
            self._delivery = Delivery(
                settings.destinations(), settings.keep, settings.retention, problems
            )
            self._preparer = Preparer(
                settings.overlays, settings.encodings, self._delivery, problems
            )
            self._snapshots = Snapshots(self._delivery.destinations, settings.tag, None)

    def __reduce__(self) -> tuple[object, ...]:
        return Recording, (self.settings, self.progress.enabled)

    def after_fork(self) -> None:
        shutdown.abandon(dict(vars(self)))
        if self._exit_hook:
            self._exit_hook.cancel()
        Recording.__init__(self, self.settings, self.progress.enabled)

    # For adapters.

    @property
    def timeline(self) -> Timeline | None:
        return self.turns.timeline

    @property
    def is_closed(self) -> bool:
        """Whether `close` came after the last step."""
        return self._closed_at == self.progress.steps

    def follow(self, batch: Batch) -> Timeline:
        """Make the timeline for a new adapter's batch."""
        timeline = Timeline(self.settings, batch, self.progress, self._composer, self.problems)
        self.turns.timeline = timeline
        self._pressure.start_clock()
        self._saver.follow(batch)
        if self.settings.saves_episodes:
            self._note_work_begun()  # so that the table is saved at exit
        if self.has_missed_steps:
            timeline.rows.mark_joined_late()
        if self._drawing:
            self._note_work_begun()  # so that the process is stopped at exit
            self._drawing.start()
            if len(batch.envs) > MAX_GRID_ENVS and self.settings.schedule.has_live_grid:
                self.problems.warn_once(
                    f"Each frame of this grid draws {len(batch.envs):,} envs, one after another. "
                    "Choose fewer with envs=, or use event_trigger= alone."
                )
        return timeline

    def detach(self) -> None:
        """Stop following the current adapter, and end its clips."""
        self._end_clips(None)
        self.progress.episodes = self.counters()[1]
        self.adapter = self.turns.timeline = None
        self._readings.leave_env(self._after_frames)

    def record_step(
        self, function: Callable[..., object], *args: object, is_live: bool = True
    ) -> None:
        """Record a step, look for a request, and let a real-time window hold the env back."""
        self.turns.record(function, *args, is_live=is_live)
        if self._is_save_due:
            self.turns.prepare(self._catch_up_and_save)
        if self._requests.is_due():
            self._answer_requests()
        if self._composer.open_clips:
            for destination in self._delivery.destinations:
                destination.pace(1 / (self._composer.fps * self.settings.schedule.skip))

    def look_for_request(self) -> None:
        """See twice a second whether a user has asked for a clip, or has Live open."""
        if self._requests.is_due():
            self._answer_requests()

    def _answer_requests(self) -> None:
        if self._requests.poll():
            self.progress.start = StartRequest(None, limit=_MAX_REQUESTED_FRAMES)
        frames_so_far = self.progress.steps // self.settings.schedule.skip
        if self._snapshots.is_due(frames_so_far) and self.timeline:
            self.turns.record(self.timeline.take_snapshot, SECONDS_BETWEEN)

    def take_notes(self) -> dict[str, object]:
        notes, self.notes = self.notes, {}
        return notes

    def may_want_first_picture(self) -> bool:
        """Say so before there is a timeline. The trigger's answer is kept for that."""
        schedule, progress = self.settings.schedule, self.progress
        is_sure = schedule.continuous or schedule.has_history or schedule.opens_at_full_reset
        if is_sure or not progress.start.served:
            return True
        if schedule.episode_trigger is None:
            return False
        for number in set(progress.episodes or [0]) - progress.answers.keys():
            progress.answers[number] = bool(schedule.episode_trigger(number))
        return any(progress.answers.values())

    def close_when_collected(self, env: T, adapter: Adapter) -> weakref.ref[T]:
        """Return a reference that finishes the adapter's clips when `env` is garbage-collected."""
        weak_recording, weak_adapter = weakref.ref(self), weakref.ref(adapter)

        def collected(_: object) -> None:
            if (recording := weak_recording()) and (adapter := weak_adapter()):
                recording.close_collected(adapter)

        return weakref.ref(env, collected)

    # For `run`, which gives a recorder an env's calls only around its clips.

    @property
    def has_open_clips(self) -> bool:
        return bool(self._composer.open_clips)

    def join_at(self, steps: int, episode: int, is_late: bool) -> None:
        """Number the next env's steps and first episodes so. With `is_late`, those have begun."""
        self.progress.steps, self.progress.episodes = steps, [episode]
        self.has_missed_steps = is_late

    def leave(self) -> None:
        """End the clips and stop following the env, without waiting for them."""

        def leave() -> None:
            if self.adapter:
                self.adapter.remove_hooks()
            self.detach()

        self.turns.run_or_defer(leave)

    def end_clips_for_good(self) -> None:
        """Do the first part of `close`, which waits for nothing."""
        self.turns.run_or_defer(self._end_all, None)

    def first_envs_episode(self) -> Episode:
        """Return the episode that the first chosen env's next step is in, so far."""

        def read() -> Episode:
            if not (self.adapter and self.timeline):
                return Episode()
            self.adapter.settle(is_cut=False)
            self.timeline.catch_up()
            episode = self.timeline.rows.episodes.of(0)
            return Episode(episode.number + 1) if episode.outcome else episode

        return self.turns.run(read)

    def hold_counts(self, is_held: bool) -> None:
        """Keep the counts and the table out of the folder, or let them go there from now on."""
        self._saver.is_held = is_held

    # For the recorder's public methods.

    def start(self, suffix: str | None, length: int | None) -> None:
        self.progress.start = StartRequest(suffix, length)

    def flush(self) -> None:
        def close_ended() -> None:
            if self.adapter:
                self.adapter.settle(is_cut=False)
            if self.timeline:
                self.timeline.flush()
            self._saver.save()

        if not self.turns.must_defer:
            self.turns.run(close_ended)
            self._wait()
            self.problems.report()

    def dump(self, suffix: str | None, step: int | None, tag: str | None = None) -> list[Clip]:
        changes: Changes = {}
        if step is not None:
            changes["step"] = step
        if suffix is not None:
            changes["tag"] = self.settings.tag_with(suffix)
        if tag is not None:
            changes["tag"] = tag
        if self.turns.must_defer:
            self.turns.defer(self.turns.run, self._end_clips, changes)
            return []
        self.turns.run(self._end_clips, changes)
        self._wait()
        self.problems.clear_failures()
        self.problems.report()
        clips = self.turns.run(self._delivery.take_delivered)
        if self.settings.retention is None:
            return clips
        return [clip for clip in clips if clip.path is None or clip.path.exists()]

    def close(self) -> None:
        if current_problems() is not None:  # the env must not wait for the logger that asks
            self.turns.defer(self.turns.run, self._end_clips, None)
        elif self.turns.must_defer:
            self.turns.defer(self._close)
        else:
            self._close()
            self.problems.report()

    def hurry(self, seconds: float | None = None) -> None:
        """Until the next `close` is over, draw only for so long, or by default very briefly."""
        if self._drawing:
            self._drawing.hurry(seconds)

    def discard(self) -> None:
        """Drop the clips that a dump would take."""
        self.turns.run(self._end_clips, DISCARD)

    def read_undumped(self) -> list[Tensor]:
        """Return the frames of the clips that a dump would take."""
        if self._delivery.formats & {*VIDEO_FORMATS}:  # a video must be finished to be read
            self.turns.run(self._cut, None, True)
        self.flush()
        return [_frames_of(clip, path) for path, clip in self._delivery.undumped()]

    def close_collected(self, adapter: Adapter | None = None) -> None:
        """Finish the clips of a recorder that was garbage-collected, or of `adapter`'s env."""
        if self._exit_hook is None or adapter not in (None, self.adapter):
            return
        close = self._finish if adapter is None else functools.partial(self._lose_env, adapter)
        shutdown.close_from_finalizer(close, may_wait=not self.turns.must_defer)

    def stats(self) -> Stats:
        tally = self.progress.counts.total
        if timeline := self.timeline:
            _, tally = self._count(timeline)
        clips, frames = self._delivery.totals
        return Stats(
            clips=clips,
            frames=frames,
            seconds_waited=self._pressure.seconds_waited,
            events=self.progress.events,
            events_missed=tally.missed,
            counts=self.progress.counts.by_name(tally),
        )

    def counters(self) -> tuple[int, list[int]]:
        """Return the steps taken, and the number of each chosen env's next episode."""
        timeline = self.timeline
        if timeline is None or not self.settings.counts_episodes:
            return self.progress.steps, self.progress.episodes
        episodes, _ = self._count(timeline)
        return self.progress.steps, episodes.next_numbers()

    def restore(self, steps: int, episodes: list[int]) -> None:
        """Go on from the `counters` of a checkpoint."""

        def restore() -> None:
            if self.timeline:
                self.timeline.catch_up()
            if steps != self.progress.steps:
                self._saver.begin_anew()
            self.progress.steps, self.progress.episodes = steps, episodes
            if self.timeline:
                self.timeline.resume()

        self.turns.run_or_defer(restore)

    def _count(self, timeline: Timeline) -> tuple[Episodes, Tally]:
        """Return the episodes and the events so far. Where it can, this waits for the device."""
        if timeline.has_unread_rows and not self.turns.must_defer:
            self.turns.run(timeline.catch_up)
        return timeline.peek()

    def _in_background(self, task: Callable[[], None]) -> None:
        self._note_work_begun()  # so that the thread is stopped at exit
        self._delivery.worker.submit(task)

    def _save_by_the_clock(self) -> None:
        """Save the counts and the table from the ticker's thread, as the env may stand still."""

        def save() -> None:
            if self.settings.only_counts and self.adapter:
                self.adapter.settle(is_cut=False)
            # A device is waited for only if steps are too slow to fill their blocks.
            is_slow = self.timeline and self.timeline.has_unread_rows and not self._saver.has_news
            if is_slow and self.settings.clips_call_functions:
                self._is_save_due = True  # those may need the env's thread, or a lock that it holds
            elif is_slow:
                self._catch_up_and_save()
            else:
                self._saver.save()

        may_have_steps = self.settings.only_counts or (
            self.timeline and self.timeline.has_unread_rows
        )
        if may_have_steps or self._saver.has_news:
            self.turns.run_from_own_thread(save)

    def _catch_up_and_save(self) -> None:
        self._is_save_due = False
        if self.timeline:
            self.timeline.catch_up()
        self._saver.save()

    def _read_simulator(self, env: object) -> EachEnv:
        row = self.timeline.newest_serial if self.timeline else -1
        return self._readings.take(env, self.progress.steps, row, self._after_frames)

    def _after_frames(self, task: Callable[[], None]) -> None:
        self._note_work_begun()  # so that the thread is stopped at exit
        self._outbox.call(task)

    def _note_work_begun(self) -> None:
        """See that the work is finished at exit, and that a table is saved by the clock."""
        self._is_idle = False
        self._exit_hook = self._exit_hook or shutdown.ExitHook(self._finish)
        if self._ticker is None and self.settings.saves_episodes:
            self._ticker = Ticker("save", SECONDS_BETWEEN_SAVES, self._save_by_the_clock)

    def _cut(self, changes: Changes | None = None, awaits_dump: bool = False) -> None:
        composer = self._composer
        try:
            composer.changes, composer.awaits_dump = changes, awaits_dump
            if self.adapter:
                self.adapter.settle(is_cut=True)
            if self.timeline:
                self.timeline.cut()
        finally:
            composer.changes, composer.awaits_dump = None, False

    def _end_clips(self, changes: Changes | None) -> None:
        """End the open clips. `changes` are those of a dump, and `None` for any other reason."""
        if self.timeline:
            self.timeline.catch_up()
        self._outbox.settle_closed()  # they ended before, and may await this dump
        # Without an exit hook, no clip has opened since the threads were stopped.
        if self._exit_hook and (changes is not None or self.settings.step != "dump"):
            self._outbox.call(self._delivery.release, changes or {})
        self._cut(changes)
        self._saver.save()

    def _end_all(self, changes: Changes | None) -> None:
        if self._saver.is_held and self.wants_last_steps():  # it has proved to be the training
            self._saver.is_held = False
        self._end_clips(changes)
        if self.adapter:
            self.adapter.remove_hooks()
        if self.timeline:
            self.timeline.close(self._last_event())
            if changes is not None and self._exit_hook:
                self._outbox.call(self._delivery.release, changes)

    def _last_event(self) -> LastEvent | None:
        if self._crashes.is_crashing():
            return "crash"
        return "last" if self.wants_last_steps() else None

    def _finish(self) -> None:
        """Close for good: no dump can follow, so the clips that await one are delivered."""
        self.hurry()
        self.turns.run(self._end_all, DISCARD if self.drops_undumped else {})
        self.close()

    def _close(self) -> None:
        self._closed_at = self.progress.steps
        if self._crashes.is_crashing() or multiprocessing.parent_process():  # it may soon be killed
            self.hurry()
        try:
            self.turns.run(self._end_all, None)
        finally:
            self._shut_down()

    def _lose_env(self, adapter: Adapter) -> None:
        """Finish the env's files. The user may still name them, with a `dump` that comes next."""
        self.turns.run(lambda: self._cut(awaits_dump=True) if adapter is self.adapter else None)
        self._wait(loggers=False)

    def _shut_down(self) -> None:
        def free() -> None:
            if self._exit_hook and not self._composer.open_clips:
                self._is_idle = True
                self._composer.free_canvases()
                self._outbox.call(self._preparer.shut_down)

        def forget_exit() -> None:
            if self._exit_hook and self._is_idle and not self._delivery.awaits_dump:
                self._exit_hook.cancel()
                self._exit_hook = None
            if self._is_idle:
                release_borrowed(wait=True)
                self._composer.streams.newest.clear()

        ticker, self._ticker = self._ticker, None
        if ticker:
            ticker.stop()
        self.turns.run(free)
        self._wait(stop=True)
        self._snapshots.close()
        self.problems.clear_failures()
        self.turns.run(forget_exit)

    def _wait(self, stop: bool = False, loggers: bool = True) -> None:
        """Wait for what is queued, stage by stage. The env may go on stepping meanwhile."""

        def wait_for(worker: Worker) -> None:
            wait = self.turns.run(worker.mark, stop)
            wait()

        self.turns.send_everything(stop)
        for worker in (self._preparer.worker, *self._preparer.pool.workers, self._delivery.worker):
            wait_for(worker)
        if not loggers:
            return
        if self._drawing:
            self._drawing.wait(stop, wait_for)
        for worker, _ in self._delivery.loggers.values():
            wait_for(worker)


def _frames_of(clip: Clip, path: Path) -> Tensor:
    clip = dataclasses.replace(clip, path=path)
    if path.suffix == ".npy":
        return load_spool(path, clip)[0].clone()
    return clip.frames()
