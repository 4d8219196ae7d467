"""Taking the calls of one loop at a time, and passing its rows to a timeline."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import torch

from torchrec_video.deliver.counts_files import CountsFiles
from torchrec_video.deliver.delivery import Delivery
from torchrec_video.deliver.preparer import Preparer
from torchrec_video.deliver.requests import Requests
from torchrec_video.steps.step import Batch
from torchrec_video.stored.clip import Labels
from torchrec_video.stored.counts import CountsLine
from torchrec_video.threads.calls import Calls
from torchrec_video.threads.foreign_arrays import release_borrowed
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.native import allow_beside_graph_capture, one_torch_thread
from torchrec_video.threads.problems import Problems, is_gpu_failure
from torchrec_video.threads.worker import THREAD_PREFIX
from torchrec_video.timeline.backpressure import Backpressure
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.counts import Counts, Tally
from torchrec_video.timeline.named_keys import NamedKeys
from torchrec_video.timeline.row import Episodes
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.timeline import Timeline
from torchrec_video.timeline.triggers import Progress, StartRequest

T = TypeVar("T")
_MAX_REQUESTED_FRAMES = 1800  # an episode may never end, and nobody is there to call dump


class Adapter(Protocol):
    """Follows one env, one loop or one stream of stored data."""

    def settle(self, is_cut: bool) -> None:
        """Pass on what is known by now. Before a cut, that includes an unfinished step."""

    def remove_hooks(self) -> None:
        """Take any hooks off the env, as the recorder is closed."""


class SimulatorReadings(Protocol):
    """Behind the states of `Replay.mujoco()`."""

    reads_before_resets: bool  # of a batch's members

    def before_resets(self, ended: Column | None) -> Any:
        """The newest states, but those of the `ended` envs from just before their reset."""

    def moving_arrays(self, states: Any) -> Any:
        """Return what changes on every step of these states, as arrays with the envs first."""

    def labels(self) -> Labels:
        """Those of the newest models, if they all have the same."""


class Intake:
    """The part of a recording that adapters use. Its subclass adds the lifetime."""

    def __init__(
        self,
        settings: Settings,
        enabled: bool,
        problems: Problems,
        delivery: Delivery,
        preparer: Preparer,
    ) -> None:
        self.settings, self.problems, self._delivery = settings, problems, delivery
        self.render = settings.render
        self.readings: SimulatorReadings | None = None
        self.moving_arrays: Callable[[], Any] = lambda: None  # of the newest step's states
        self.progress = Progress(Counts(settings.events, self._save_counts), enabled=enabled)
        self.calls = Calls(self.problems)
        self.adapter: Adapter | None = None
        self.timeline: Timeline | None = None
        self.notes: dict[str, Any] = {}  # for the next step
        # Once a thread has used OpenMP, the children that it forks hang in torch's large ops.
        self.avoids_openmp = False
        self._closed_at = -1
        self._sender: threading.Thread | None = None
        self._preparer = preparer
        self._composer = Composer(settings, self._preparer, self.problems, self._note_clip_opened)
        self._outbox, self._streams = self._composer.outbox, self._composer.streams
        self._requests = Requests(
            [folder for to in delivery.destinations for folder in to.folders()]
        )
        self.named_keys = NamedKeys(settings, self._composer.needs)
        self._counts_files = CountsFiles(delivery.destinations, problems)
        self._pressure = Backpressure(self._preparer, delivery, self.problems)

    @property
    def is_closed(self) -> bool:
        """Whether `close` came after the last step."""
        return self._closed_at == self.progress.steps

    def detach(self) -> None:
        """Stop following the current adapter, and end its clips."""
        self._end_clips(None)
        self.progress.episodes = self.counters()[1]
        self.adapter = self.timeline = None

    def follow(self, batch: Batch) -> Timeline:
        self.timeline = Timeline(self.settings, batch, self.progress, self._composer, self.problems)
        return self.timeline

    def turn(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` while no other thread uses the recording. It must not wait."""
        return self.calls.run(self._on_envs_stream, function, args)

    def prepare(self, function: Callable[..., T], *args: Any) -> T:
        """Likewise for an adapter's work around a step or a reset, on the env's thread."""
        return self.calls.run(self._in_turn, function, args)

    def record(self, function: Callable[..., Any], *args: Any, is_live: bool = True) -> None:
        """Run an adapter's step or reset. Then, after its turn, wait if a queue is full."""
        self.calls.run(self._in_turn, function, args, True)
        self._pressure.began = self._pressure.began or time.monotonic()
        is_recording = self._composer.open_clips and self.timeline and self.timeline.is_recording
        if self._outbox.ready or is_recording:
            self._send(is_live=is_live)
            if self._outbox.ready and self._sender is None:
                self._sender = sender = threading.Thread(
                    target=self._send_rest, name=f"{THREAD_PREFIX}send", daemon=True
                )
                sender.start()
            if is_recording:  # so that the next frame has room
                self._pressure.wait_for_encoders(is_live)
        self._pressure.wait_for_loggers()
        self.problems.report()

    def after_step(self) -> None:
        """Look for a request, and let a real-time window hold the env back."""
        if self._requests.poll():
            self.progress.start = StartRequest(None, limit=_MAX_REQUESTED_FRAMES)
        if self._composer.open_clips:
            for destination in self._delivery.destinations:
                destination.pace(1 / (self._composer.fps * self.settings.schedule.skip))

    def take_notes(self) -> dict[str, Any]:
        notes, self.notes = self.notes, {}
        return notes

    def may_want_first_picture(self) -> bool:
        """For an adapter that has no timeline yet. The trigger's answer is kept for that."""
        schedule, progress = self.settings.schedule, self.progress
        is_sure = schedule.continuous or schedule.has_history or schedule.opens_at_full_reset
        if is_sure or not progress.start.served:
            return True
        if schedule.episode_trigger is None:
            return False
        for number in set(progress.episodes or [0]) - progress.answers.keys():
            progress.answers[number] = bool(schedule.episode_trigger(number))
        return any(progress.answers.values())

    def counters(self) -> tuple[int, list[int]]:
        """The steps taken, and the number of each chosen env's next episode."""
        timeline = self.timeline
        if timeline is None or not self.settings.counts_episodes:
            return self.progress.steps, self.progress.episodes
        episodes, _ = self.count(timeline)
        return self.progress.steps, episodes.next_numbers()

    def count(self, timeline: Timeline) -> tuple[Episodes, Tally]:
        """The episodes and the events so far. Where it can, this waits for the device."""
        if timeline.rows.unread and not self.calls.must_defer:
            self.turn(timeline.rows.catch_up)
        return timeline.peek()

    def close_when_collected(self, env: Any, adapter: Adapter) -> weakref.ref[Any]:
        """A reference that finishes the adapter's clips when `env` is garbage-collected."""
        recording, watcher = weakref.ref(self), weakref.ref(adapter)

        def collected(_: object) -> None:
            if (alive := recording()) and (adapter := watcher()):
                alive.close_collected(adapter)

        return weakref.ref(env, collected)

    def close_collected(self, adapter: Adapter | None = None) -> None:
        raise NotImplementedError

    def _note_clip_opened(self) -> None:
        raise NotImplementedError

    def _end_clips(self, changes: dict[str, Any] | None) -> None:
        raise NotImplementedError

    def _save_counts(self, lines: Sequence[CountsLine]) -> None:
        if self._counts_files.folders:
            self._note_clip_opened()  # so that the thread is stopped at exit
            self._delivery.worker.submit(self._counts_files.write, lines)

    def _on_envs_stream(self, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        try:
            with self._streams.of_env():
                return self._in_turn(function, args)
        except RuntimeError as error:
            if not is_gpu_failure(error):
                raise
            self.problems.add(error)
        self._streams.newest.clear()
        if self.timeline:
            self.timeline.give_up_gpu()
        return self._in_turn(function, args)

    def _in_turn(
        self, function: Callable[..., T], args: tuple[Any, ...], is_step: bool = False
    ) -> T:
        may_use_gpu = (is_step or self._streams.newest) and torch.cuda.is_initialized()
        if may_use_gpu and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "A Recorder cannot be captured into a CUDA graph, because a replay runs no Python "
                "and would record nothing. Capture only the policy, or use torch.compile(env.step)."
            )
        if self._streams.newest:
            self._streams.follow_env()
        if self.calls.was_interrupted:
            if self.timeline:
                self.timeline.recover()
            self.calls.was_interrupted = False
        if self.avoids_openmp:
            with one_torch_thread():
                result = function(*args)
                self._outbox.send()
        else:
            result = function(*args)
            self._outbox.send()
        if may_use_gpu:
            release_borrowed()
        return result

    def _send(self, everything: bool = False, is_live: bool = False) -> None:
        """Wait for room until the outbox has sent what is urgent, or `everything`."""
        while self._outbox.ready if everything else self._outbox.is_urgent():
            self._pressure.wait_for_encoders(is_live, is_counted=not everything)
            self.turn(self._outbox.send)

    def _send_rest(self) -> None:
        """On a thread of its own, as the loop may not call again for minutes."""

        def send() -> bool:
            if self._streams.newest:
                allow_beside_graph_capture()
            self._outbox.send()
            self._sender = self._sender if self._outbox.ready else None
            return self._sender is not None

        try:
            while self.turn(send):
                self._pressure.wait_for_encoders(is_live=False, is_counted=False)
        except Exception as error:
            self._sender = None
            self.problems.add(error)
