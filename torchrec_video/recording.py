"""The one recording that a `Recorder` and all its clones share: its parts and their lifetime."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from torchrec_video.backpressure import Backpressure
from torchrec_video.capture import Capture
from torchrec_video.clip import Clip
from torchrec_video.composer import Composer
from torchrec_video.deliver.delivery import DISCARD, Delivery
from torchrec_video.deliver.requests import Requests
from torchrec_video.encode.encoder_pool import EncoderPool
from torchrec_video.encode.formats import VIDEO_FORMATS
from torchrec_video.encode.read_back import read_frames
from torchrec_video.schedule.scheduler import Progress, StartRequest
from torchrec_video.settings import Settings
from torchrec_video.step import Batch
from torchrec_video.threads import shutdown
from torchrec_video.threads.calls import Calls
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import current_problems

_MAX_REQUESTED_FRAMES = 1800  # an episode may never end, and nobody is there to call dump


@dataclass(frozen=True)
class Stats:
    """What a recorder has done so far. Call `flush` first to count what is still queued.

    Attributes:
        clips: The clips that were finished and kept.
        frames: Their frames.
        seconds_waited: How long steps have waited for the encoders or a logger.
        events: The events that got a clip.
        events_missed: Those that got none, because of an `Event`'s `limit`.
    """

    clips: int
    frames: int
    seconds_waited: float
    events: int
    events_missed: int


class Adapter(Protocol):
    """Follows one env, one loop or one stream of stored data, and feeds its `capture`."""

    @property
    def capture(self) -> Capture | None: ...

    def settle(self, is_cut: bool) -> None:
        """Pass on what is known by now. Before a cut, that includes an unfinished step."""


class Recording:
    """Follows one adapter at a time. Any thread may call it, and so may a signal handler."""

    def __init__(self, settings: Settings, enabled: bool = True) -> None:
        self.settings = settings
        self._start_afresh(enabled)
        shutdown.watch_forks(self)

    def _start_afresh(self, enabled: bool) -> None:
        self.progress = Progress(enabled=enabled)
        self.adapter: Adapter | None = None
        self.problems = Problems()
        self.calls = Calls(self.problems)
        self._delivery = Delivery(self.settings, self.problems)
        self._encoders = EncoderPool(self.settings, self._delivery, self.problems)
        self._composer = Composer(
            self.settings, self._encoders, self.problems, self._note_clip_opened
        )
        self._exit_hook: shutdown.ExitHook | None = None
        self._is_idle = True  # no clip has opened since the last close
        self._closed_at = -1
        self._requests = Requests([f for to in self._delivery.destinations for f in to.folders()])
        self._crashes = shutdown.CrashWatch()
        self._pressure = Backpressure(self._encoders, self._delivery, self.problems)

    @property
    def is_closed(self) -> bool:
        """Whether `close` came after the last step."""
        return self._closed_at == self.progress.steps

    @property
    def _capture(self) -> Capture | None:
        adapter = self.adapter
        return adapter.capture if adapter else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording, (self.settings, self.progress.enabled)

    def after_fork(self) -> None:
        shutdown.abandon(dict(vars(self)))
        if self._exit_hook:
            self._exit_hook.cancel()
        self._start_afresh(self.progress.enabled)

    def detach_adapter(self) -> None:
        """Stop following the current adapter. The caller then puts a new one in `adapter`."""
        self._end_clips(None)
        self.progress.episodes = self.counters()[1]
        self.adapter = None

    def make_capture(self, batch: Batch) -> Capture:
        return Capture(self.settings, batch, self.progress, self._composer, self.problems)

    def close_when_collected(self, env: Any, adapter: Adapter) -> weakref.ref[Any]:
        """A reference that finishes the adapter's clips when `env` is garbage-collected."""
        recording, watcher = weakref.ref(self), weakref.ref(adapter)

        def collected(_: object) -> None:
            if (alive := recording()) and (adapter := watcher()):
                alive.close_collected(adapter)

        return weakref.ref(env, collected)

    def record(self, function: Callable[..., Any], *args: Any, is_live: bool = True) -> None:
        """Run an adapter's step or reset. Then, after its turn, wait if a queue is full."""
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "A Recorder cannot be captured into a CUDA graph, because a replay runs no Python "
                "and would record nothing. Capture only the policy, or use torch.compile(env.step)."
            )
        self.calls.run(function, *args)
        self._pressure.wait(is_live)
        self.problems.report()

    def after_step(self) -> None:
        """Look for a request, and let a real-time window hold the env back."""
        if self._requests.poll():
            self.progress.start = StartRequest(None, limit=_MAX_REQUESTED_FRAMES)
        if self._composer.open_clips and (capture := self._capture):
            for destination in self._delivery.destinations:
                destination.pace(1 / (capture.fps * self.settings.schedule.skip))

    def may_want_first_picture(self) -> bool:
        """For an adapter that cannot make its capture yet. The trigger's answer is kept for it."""
        schedule, progress = self.settings.schedule, self.progress
        if schedule.continuous or schedule.has_history or not progress.start.served:
            return True
        if schedule.episode_trigger is None:
            return False
        for number in set(progress.episodes or [0]) - progress.answers.keys():
            progress.answers[number] = bool(schedule.episode_trigger(number))
        return any(progress.answers.values())

    def start(self, suffix: str | None, length: int | None) -> None:
        self.progress.start = StartRequest(suffix, length)

    def flush(self) -> None:
        def close_ended() -> None:
            if self.adapter:
                self.adapter.settle(is_cut=False)
            if capture := self._capture:
                capture.flush()

        if not self.calls.must_defer:
            self.calls.run(close_ended)
            self._wait()
            self.problems.report()

    def dump(self, suffix: str | None, step: int | None, tag: str | None = None) -> list[Clip]:
        changes: dict[str, Any] = {} if step is None else {"step": step}
        changes |= {} if suffix is None else {"tag": self.settings.tag_with(suffix)}
        changes |= {} if tag is None else {"tag": tag}
        if self.calls.must_defer:
            self.calls.defer(self.calls.run, self._end_clips, changes)
            return []
        self.calls.run(self._end_clips, changes)
        self._wait()
        self.problems.clear_failures()
        self.problems.report()
        delivered = self._delivery.delivered
        clips = self.calls.run(lambda: [delivered.popleft() for _ in range(len(delivered))])
        if self.settings.retention is None:
            return clips
        return [clip for clip in clips if clip.path is None or clip.path.exists()]

    def close(self) -> None:
        if current_problems() is not None:  # the env must not wait for the logger that asks
            self.calls.defer(self.calls.run, self._end_clips, None)
        elif self.calls.must_defer:
            self.calls.defer(self._close)
        else:
            self._close()
            self.problems.report()

    def discard(self) -> None:
        """Drop the clips that a dump would take."""
        self.calls.run(self._end_clips, DISCARD)

    def read_undumped(self) -> list[Tensor]:
        """The frames of the clips that a dump would take. A video must be finished to be read."""
        if self._delivery.formats & {*VIDEO_FORMATS}:
            self.calls.run(self._cut, None, True)
        self.flush()
        return [read_frames(path, clip) for path, clip in self._delivery.undumped()]

    def close_collected(self, adapter: Adapter | None = None) -> None:
        """For a finalizer: of the recorder, or of the env that `adapter` follows."""
        if self._exit_hook is not None and adapter in (None, self.adapter):
            close = self._finish if adapter is None else functools.partial(self._lose_env, adapter)
            shutdown.close_from_finalizer(close, may_wait=not self.calls.must_defer)

    def stats(self) -> Stats:
        events = self.progress.events, self.progress.events_missed
        return Stats(*self._delivery.totals, self._pressure.seconds_waited, *events)

    def counters(self) -> tuple[int, list[int]]:
        """The steps taken, and the number of each chosen env's next episode. It takes no turn."""
        capture = self._capture
        stats = capture.episodes if capture else None
        return self.progress.steps, stats.next_numbers() if stats else self.progress.episodes

    def restore(self, steps: int, episodes: list[int]) -> None:
        def restore() -> None:
            self.progress.steps, self.progress.episodes = steps, episodes
            if capture := self._capture:
                capture.resume()

        if self.calls.must_defer:
            self.calls.defer(self.calls.run, restore)
        else:
            self.calls.run(restore)

    def _note_clip_opened(self) -> None:
        self._is_idle = False
        self._exit_hook = self._exit_hook or shutdown.ExitHook(self._finish)

    def _cut(self, changes: dict[str, Any] | None = None, awaits_dump: bool = False) -> None:
        composer = self._composer
        try:
            composer.changes, composer.awaits_dump = changes, awaits_dump
            if self.adapter:
                self.adapter.settle(is_cut=True)
            if capture := self._capture:
                capture.cut()
        finally:
            composer.close_all()
            composer.changes, composer.awaits_dump = None, False

    def _end_clips(self, changes: dict[str, Any] | None) -> None:
        """For a dump with these `changes`, or with `None` for any other reason."""
        self._composer.unsent.send_endings()  # they ended before, and may await this dump
        # Without an exit hook, no clip has opened since the threads were stopped.
        if self._exit_hook and (changes is not None or self.settings.step != "dump"):
            self._encoders.release(changes or {})
        self._cut(changes)

    def _end_all(self, changes: dict[str, Any] | None) -> None:
        self._end_clips(changes)
        if capture := self._capture:
            capture.close(self._crashes.is_crashing())
            if changes is not None and self._exit_hook:
                self._encoders.release(changes)

    def _finish(self) -> None:
        """Close for good: no dump can follow, so the clips that await one are delivered."""
        self.calls.run(self._end_all, {})
        self.close()

    def _close(self) -> None:
        self._closed_at = self.progress.steps
        try:
            self.calls.run(self._end_all, None)
        finally:
            self._shut_down()

    def _lose_env(self, adapter: Adapter) -> None:
        """Finish the env's files. The user may still name them, with a `dump` that comes next."""
        self.calls.run(lambda: self._cut(awaits_dump=True) if adapter is self.adapter else None)
        self._wait(loggers=False)

    def _shut_down(self) -> None:
        def free() -> None:
            if self._exit_hook and not self._composer.open_clips:
                self._is_idle = True
                self._composer.free_canvases()
                self._encoders.shut_down()

        def forget_exit() -> None:
            if self._exit_hook and self._is_idle and not self._delivery.awaits_dump:
                self._exit_hook.cancel()
                self._exit_hook = None

        self.calls.run(free)
        self._wait(stop=True)
        self.problems.clear_failures()
        self.calls.run(forget_exit)

    def _wait(self, stop: bool = False, loggers: bool = True) -> None:
        """Wait for what is queued, stage by stage. The env may go on stepping meanwhile."""
        workers = [*self._encoders.workers, self._delivery.worker]
        workers += [worker for worker, _ in self._delivery.loggers.values() if loggers]
        for worker in workers:
            self.calls.run(worker.mark, stop)()
