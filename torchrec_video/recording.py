"""The one recording that a `Recorder` and all its clones share: its parts and their lifetime."""

from __future__ import annotations

import dataclasses
import functools
import multiprocessing
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from torchrec_video.deliver.delivery import DISCARD, Delivery
from torchrec_video.deliver.preparer import Preparer
from torchrec_video.encode.encoding import VIDEO_FORMATS
from torchrec_video.encode.spool import load_spool
from torchrec_video.intake import Adapter, Intake
from torchrec_video.states.drawing import Drawing
from torchrec_video.states.readings import Readings
from torchrec_video.states.saving import StatesPreparer
from torchrec_video.steps.step import Batch
from torchrec_video.stored.clip import Clip
from torchrec_video.threads import shutdown
from torchrec_video.threads.foreign_arrays import release_borrowed
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import current_problems
from torchrec_video.timeline.history import MAX_GRID_ENVS
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.timeline import Timeline
from torchrec_video.timeline.triggers import StartRequest
from torchrec_video.timeline.watcher import LastEvent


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


class Recording(Intake):
    """Any thread may call it, and so may a signal handler."""

    def __init__(self, settings: Settings, enabled: bool = True) -> None:
        problems = Problems()
        self._drawing: Drawing | None = None
        self._readings = Readings(settings, problems)
        delivery: Delivery
        preparer: Preparer
        if settings.replay:
            delivery = self._drawing = Drawing(settings, problems)
            preparer = StatesPreparer(settings, self._readings, delivery, problems)
            preparer.painter.needs = self._drawing.needs  # whose painter has to learn the names
        else:
            rules = settings.keep, settings.retention
            delivery = Delivery(settings.destinations(), *rules, problems)
            preparer = Preparer(settings.overlays, settings.encodings, delivery, problems)
        super().__init__(settings, enabled, problems, delivery, preparer)
        if settings.replay and settings.render is True:
            self.render, self.readings = self._read_simulator, self._readings
        self.drops_undumped = False  # at the very end, instead of delivering them
        self.wants_last_steps: Callable[[], bool] = lambda: False  # also without a crash
        self.has_missed_steps = False  # so the first episodes that it sees are not whole
        self._exit_hook: shutdown.ExitHook | None = None
        self._is_idle = True  # no clip has opened since the last close
        self._crashes = shutdown.CrashWatch()
        shutdown.watch_forks(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording, (self.settings, self.progress.enabled)

    def after_fork(self) -> None:
        shutdown.abandon(dict(vars(self)))
        if self._exit_hook:
            self._exit_hook.cancel()
        Recording.__init__(self, self.settings, self.progress.enabled)

    def detach(self) -> None:
        super().detach()
        self._readings.leave_env(self._after_frames)

    def follow(self, batch: Batch) -> Timeline:
        timeline = super().follow(batch)
        if self.has_missed_steps:
            timeline.rows.doubt()
        if self._drawing:
            self._note_clip_opened()  # so that the process is stopped at exit
            self._drawing.start()
            if len(batch.envs) > MAX_GRID_ENVS and timeline.live.is_one_grid:
                self.problems.warn_once(
                    f"Each frame of this grid draws {len(batch.envs):,} envs, one after another. "
                    "Choose fewer with envs=, or use event_trigger= alone."
                )
        return timeline

    def start(self, suffix: str | None, length: int | None) -> None:
        self.progress.start = StartRequest(suffix, length)

    def flush(self) -> None:
        def close_ended() -> None:
            if self.adapter:
                self.adapter.settle(is_cut=False)
            if self.timeline:
                self.timeline.flush()
            self.progress.counts.save()

        if not self.calls.must_defer:
            self.turn(close_ended)
            self._wait()
            self.problems.report()

    def dump(self, suffix: str | None, step: int | None, tag: str | None = None) -> list[Clip]:
        changes: dict[str, Any] = {} if step is None else {"step": step}
        changes |= {} if suffix is None else {"tag": self.settings.tag_with(suffix)}
        changes |= {} if tag is None else {"tag": tag}
        if self.calls.must_defer:
            self.calls.defer(self.turn, self._end_clips, changes)
            return []
        self.turn(self._end_clips, changes)
        self._wait()
        self.problems.clear_failures()
        self.problems.report()
        delivered = self._delivery.delivered
        clips = self.turn(lambda: [delivered.popleft() for _ in range(len(delivered))])
        if self.settings.retention is None:
            return clips
        return [clip for clip in clips if clip.path is None or clip.path.exists()]

    def close(self) -> None:
        if current_problems() is not None:  # the env must not wait for the logger that asks
            self.calls.defer(self.turn, self._end_clips, None)
        elif self.calls.must_defer:
            self.calls.defer(self._close)
        else:
            self._close()
            self.problems.report()

    def hurry(self, seconds: float | None = None) -> None:
        """Until the next `close` is over, draw only for so long, or by default very briefly."""
        if self._drawing:
            self._drawing.hurry(seconds)

    def discard(self) -> None:
        """Drop the clips that a dump would take."""
        self.turn(self._end_clips, DISCARD)

    def read_undumped(self) -> list[Tensor]:
        """The frames of the clips that a dump would take. A video must be finished to be read."""
        if self._delivery.formats & {*VIDEO_FORMATS}:
            self.turn(self._cut, None, True)
        self.flush()
        clips = [dataclasses.replace(clip, path=path) for path, clip in self._delivery.undumped()]
        return [
            load_spool(c.path, c)[0].clone() if c.path and c.path.suffix == ".npy" else c.frames()
            for c in clips
        ]

    def close_collected(self, adapter: Adapter | None = None) -> None:
        """For a finalizer: of the recorder, or of the env that `adapter` follows."""
        if self._exit_hook is not None and adapter in (None, self.adapter):
            close = self._finish if adapter is None else functools.partial(self._lose_env, adapter)
            shutdown.close_from_finalizer(close, may_wait=not self.calls.must_defer)

    def stats(self) -> Stats:
        timeline = self.timeline
        tally = self.count(timeline)[1] if timeline else self.progress.counts.total
        (clips, frames), waited = self._delivery.totals, self._pressure.seconds_waited
        counts = self.progress.counts.by_name(tally)
        return Stats(clips, frames, waited, self.progress.events, tally.missed, counts)

    def restore(self, steps: int, episodes: list[int]) -> None:
        def restore() -> None:
            if self.timeline:
                self.timeline.rows.catch_up()
            self.progress.steps, self.progress.episodes = steps, episodes
            if self.timeline:
                self.timeline.resume()

        if self.calls.must_defer:
            self.calls.defer(self.turn, restore)
        else:
            self.turn(restore)

    def _read_simulator(self, env: Any) -> Any:
        row = self.timeline.rows.newest.serial if self.timeline else -1
        return self._readings.take(env, self.progress.steps, row, self._after_frames)

    def _after_frames(self, task: Callable[[], None]) -> None:
        self._note_clip_opened()  # so that the thread is stopped at exit
        self._outbox.call(task)

    def _note_clip_opened(self) -> None:
        self._is_idle = False
        self._exit_hook = self._exit_hook or shutdown.ExitHook(self._finish)

    def _cut(self, changes: dict[str, Any] | None = None, awaits_dump: bool = False) -> None:
        composer = self._composer
        try:
            composer.changes, composer.awaits_dump = changes, awaits_dump
            if self.adapter:
                self.adapter.settle(is_cut=True)
            if self.timeline:
                self.timeline.cut()
        finally:
            composer.changes, composer.awaits_dump = None, False

    def _end_clips(self, changes: dict[str, Any] | None) -> None:
        """For a dump with these `changes`, or with `None` for any other reason."""
        if self.timeline:
            self.timeline.rows.catch_up()
        self._outbox.settle_closed()  # they ended before, and may await this dump
        # Without an exit hook, no clip has opened since the threads were stopped.
        if self._exit_hook and (changes is not None or self.settings.step != "dump"):
            self._outbox.call(self._delivery.release, changes or {})
        self._cut(changes)
        self.progress.counts.save()

    def _end_all(self, changes: dict[str, Any] | None) -> None:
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
        self.turn(self._end_all, DISCARD if self.drops_undumped else {})
        self.close()

    def _close(self) -> None:
        self._closed_at = self.progress.steps
        if self._crashes.is_crashing() or multiprocessing.parent_process():  # it may soon be killed
            self.hurry()
        try:
            self.turn(self._end_all, None)
        finally:
            self._shut_down()

    def _lose_env(self, adapter: Adapter) -> None:
        """Finish the env's files. The user may still name them, with a `dump` that comes next."""
        self.turn(lambda: self._cut(awaits_dump=True) if adapter is self.adapter else None)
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
                self._streams.newest.clear()

        self.turn(free)
        self._wait(stop=True)
        self.problems.clear_failures()
        self.turn(forget_exit)

    def _wait(self, stop: bool = False, loggers: bool = True) -> None:
        """Wait for what is queued, stage by stage. The env may go on stepping meanwhile."""
        self.turn(self._outbox.send)
        sender = self._sender
        self._send(everything=True)
        if stop and sender and sender.is_alive() and sender is not threading.current_thread():
            sender.join()
        for worker in (self._preparer.worker, *self._preparer.pool.workers, self._delivery.worker):
            self.turn(worker.mark, stop)()
        if self._drawing and loggers:
            self._drawing.wait(stop, lambda worker: self.turn(worker.mark, stop)())
        for worker, _ in self._delivery.loggers.values() if loggers else ():
            self.turn(worker.mark, stop)()
