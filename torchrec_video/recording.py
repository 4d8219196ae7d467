"""The one recording that a `Recorder` and all its clones share: its parts and their lifetime."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from torchrec_video.backpressure import Backpressure
from torchrec_video.capture import Capture
from torchrec_video.clip import Clip
from torchrec_video.composer import Composer
from torchrec_video.deliver.delivery import Delivery
from torchrec_video.encode.encoder_pool import EncoderPool
from torchrec_video.schedule.scheduler import Progress, StartRequest
from torchrec_video.settings import Settings
from torchrec_video.step import Batch
from torchrec_video.threads import shutdown
from torchrec_video.threads.calls import Calls
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import current_problems


@dataclass(frozen=True)
class Stats:
    """What a recorder has done so far. Call `flush` first to count what is still queued.

    Attributes:
        clips: The clips that were finished and kept.
        frames: Their frames.
        seconds_waited: How long steps have waited for the encoders or a logger.
    """

    clips: int
    frames: int
    seconds_waited: float


class Adapter(Protocol):
    """Follows one env, or one stream of stored data, and feeds its `capture`."""

    capture: Capture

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
        self._is_closed = True  # no clip has opened since the last close
        self._pressure = Backpressure(self._encoders, self._delivery, self.problems)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording, (self.settings, self.progress.enabled)

    def after_fork(self) -> None:
        shutdown.abandon(dict(vars(self)))
        if self._exit_hook:
            self._exit_hook.cancel()
        self._start_afresh(self.progress.enabled)

    def detach_adapter(self) -> None:
        """Stop following the current adapter. The caller then puts a new one in `adapter`."""
        self._end_clips({})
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
        self.calls.run(function, *args)
        self._pressure.wait(is_live)
        self.problems.report()

    def pace(self) -> None:
        """After a step, let a real-time window hold the env back."""
        if self._composer.open_clips and (adapter := self.adapter):
            for destination in self._delivery.destinations:
                destination.pace(1 / (adapter.capture.fps * self.settings.schedule.skip))

    def start(self, suffix: str | None) -> None:
        self.progress.start = StartRequest(suffix)

    def flush(self) -> None:
        def close_ended() -> None:
            if self.adapter:
                self.adapter.settle(is_cut=False)
                self.adapter.capture.flush()

        if not self.calls.must_defer:
            self.calls.run(close_ended)
            self._wait()
            self.problems.report()

    def dump(self, suffix: str | None, step: int | None) -> list[Clip]:
        changes: dict[str, Any] = {} if step is None else {"step": step}
        changes |= {} if suffix is None else {"tag": self.settings.tag_with(suffix)}
        if self.calls.must_defer:
            self.calls.defer(self.calls.run, self._end_clips, changes)
            return []
        self.calls.run(self._end_clips, changes)
        self._wait()
        self.problems.clear_failures()
        self.problems.report()
        delivered = self._delivery.delivered
        return self.calls.run(lambda: [delivered.popleft() for _ in range(len(delivered))])

    def close(self) -> None:
        if current_problems() is not None:  # the env must not wait for the logger that asks
            self.calls.defer(self.calls.run, self._end_clips, {})
        elif self.calls.must_defer:
            self.calls.defer(self._close)
        else:
            self._close()
            self.problems.report()

    def close_collected(self, adapter: Adapter | None = None) -> None:
        """For a finalizer: of the recorder, or of the env that `adapter` follows."""
        if self._exit_hook is not None and adapter in (None, self.adapter):
            close = self.close if adapter is None else functools.partial(self._lose_env, adapter)
            shutdown.close_from_finalizer(close, may_wait=not self.calls.must_defer)

    def stats(self) -> Stats:
        return Stats(*self._delivery.totals, self._pressure.seconds_waited)

    def counters(self) -> tuple[int, list[int]]:
        """The steps taken, and the number of each chosen env's next episode. It takes no turn."""
        adapter = self.adapter
        stats = adapter.capture.episodes if adapter else None
        return self.progress.steps, stats.next_numbers() if stats else self.progress.episodes

    def restore(self, steps: int, episodes: list[int]) -> None:
        def restore() -> None:
            self.progress.steps, self.progress.episodes = steps, episodes
            if self.adapter:
                self.adapter.capture.resume()

        if self.calls.must_defer:
            self.calls.defer(self.calls.run, restore)
        else:
            self.calls.run(restore)

    def _note_clip_opened(self) -> None:
        self._is_closed = False
        self._exit_hook = self._exit_hook or shutdown.ExitHook(self.close)

    def _cut(self, changes: dict[str, Any] | None = None, awaits_dump: bool = False) -> None:
        composer = self._composer
        try:
            composer.changes, composer.awaits_dump = changes or {}, awaits_dump
            if self.adapter:
                self.adapter.settle(is_cut=True)
                self.adapter.capture.cut()
        finally:
            composer.close_all()
            composer.changes, composer.awaits_dump = {}, False

    def _end_clips(self, changes: dict[str, Any]) -> None:
        if self._exit_hook:  # else no clip has opened since the threads were stopped
            self._encoders.release(changes)
        self._cut(changes)

    def _close(self) -> None:
        try:
            self.calls.run(self._end_clips, {})
        finally:
            self._shut_down()

    def _lose_env(self, adapter: Adapter) -> None:
        """Finish the env's files. The user may still name them, with a `dump` that comes next."""
        self.calls.run(lambda: self._cut(awaits_dump=True) if adapter is self.adapter else None)
        self._wait(loggers=False)

    def _shut_down(self) -> None:
        def free() -> None:
            if self._exit_hook and not self._composer.open_clips:
                self._is_closed = True
                self._composer.free_canvases()
                self._encoders.shut_down()

        def forget_exit() -> None:
            if self._exit_hook and self._is_closed:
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
