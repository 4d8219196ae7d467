"""Running the calls of the user's threads one at a time, and passing on the frames they make."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

import torch

from torchrec_video.threads.calls import Calls
from torchrec_video.threads.foreign_arrays import release_borrowed
from torchrec_video.threads.native import allow_beside_graph_capture, one_torch_thread
from torchrec_video.threads.problems import Problems, is_gpu_failure
from torchrec_video.threads.streams import Streams
from torchrec_video.threads.worker import THREAD_PREFIX
from torchrec_video.timeline.backpressure import Backpressure
from torchrec_video.timeline.outbox import Outbox
from torchrec_video.timeline.timeline import Timeline

T = TypeVar("T")
Arguments = tuple[object, ...]


class _IsCapturing(RuntimeError):
    """The env's stream is being captured into a CUDA graph."""


class Turns:
    """Gives one call at a time the use of the timeline. Waiting happens only between two turns.

    Attributes:
        timeline: That of the env or loop that is followed now.
        avoids_openmp: Whether torch runs on one thread during a turn. Once a thread has used
            OpenMP, the children that it forks hang in torch's large ops.
    """

    def __init__(
        self, outbox: Outbox, streams: Streams, pressure: Backpressure, problems: Problems
    ) -> None:
        self.timeline: Timeline | None = None
        self.avoids_openmp = False
        self._calls = Calls(problems)
        self._outbox = outbox
        self._streams = streams
        self._pressure = pressure
        self._problems = problems
        self._sender: threading.Thread | None = None

    @property
    def must_defer(self) -> bool:
        """Whether this thread cannot have a turn, as in a trigger, `keep` or a signal handler."""
        return self._calls.must_defer

    def defer(self, function: Callable[..., object], *args: object) -> None:
        """Call `function` once the current or the next turn is over."""
        self._calls.defer(function, *args)

    def run(self, function: Callable[..., T], *args: object) -> T:
        """Call `function` in a turn, from any thread, on the env's CUDA stream."""
        return self._calls.run(self._on_envs_stream, function, args)

    def run_or_defer(self, function: Callable[..., object], *args: object) -> None:
        if self.must_defer:
            self.defer(self.run, function, *args)
        else:
            self.run(function, *args)

    def prepare(self, function: Callable[..., T], *args: object) -> T:
        """Call `function` in a turn on the env's thread, before or after a step or a reset."""
        return self._calls.run(self._in_turn, function, args)

    def record(self, function: Callable[..., object], *args: object, is_live: bool = True) -> None:
        """Call `function` in a turn to record a step or a reset. Then wait if a queue is full."""
        self._calls.run(self._in_turn, function, args, True)
        is_recording = self.timeline is not None and self.timeline.is_making_frames
        if self._outbox.ready or is_recording:
            self._send_urgent(is_live)
            if is_recording:  # so that the next frame has room
                self._pressure.wait_for_encoders(is_live)
        self._pressure.wait_for_loggers()
        self._problems.report()

    def run_from_own_thread(self, function: Callable[[], object]) -> None:
        """Call `function` in a turn, from a thread of the package's that can try again later."""
        try:
            if self._streams.newest:
                allow_beside_graph_capture()
            self.run(function)
        except _IsCapturing:
            pass
        except Exception as error:
            self._problems.add(error)

    def send_everything(self, stop: bool) -> None:
        """Wait until the outbox is empty, and with `stop` until its thread has ended too."""
        self.run(self._outbox.send)
        sender = self._sender
        while self._outbox.ready:
            self._pressure.wait_for_encoders(is_live=False, is_counted=False)
            self.run(self._outbox.send)
        if stop and sender and sender.is_alive() and sender is not threading.current_thread():
            sender.join()

    def _on_envs_stream(self, function: Callable[..., T], args: Arguments) -> T:
        try:
            with self._streams.of_env():
                return self._in_turn(function, args)
        except RuntimeError as error:
            if not is_gpu_failure(error):
                raise
            self._problems.add(error)
        self._streams.newest.clear()
        if self.timeline:
            self.timeline.give_up_gpu()
        return self._in_turn(function, args)

    def _in_turn(self, function: Callable[..., T], args: Arguments, is_step: bool = False) -> T:
        may_use_gpu = (is_step or self._streams.newest) and torch.cuda.is_initialized()
        if may_use_gpu and torch.cuda.is_current_stream_capturing():
            raise _IsCapturing(
                "A Recorder cannot be captured into a CUDA graph, because a replay runs no Python "
                "and would record nothing. Capture only the policy, or use torch.compile(env.step)."
            )
        if self._streams.newest:
            self._streams.follow_env()
        if self._calls.was_interrupted:
            if self.timeline:
                self.timeline.recover()
            self._calls.was_interrupted = False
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

    def _send_urgent(self, is_live: bool) -> None:
        """Wait until what is urgent has left the outbox, and leave the rest to a thread."""
        while self._outbox.is_urgent():
            self._pressure.wait_for_encoders(is_live)
            self.run(self._outbox.send)
        if self._outbox.ready and self._sender is None:
            sender = threading.Thread(
                target=self._send_rest, name=f"{THREAD_PREFIX}send", daemon=True
            )
            self._sender = sender
            sender.start()

    def _send_rest(self) -> None:
        """Empty the outbox from a thread of its own, as the loop may not call again for minutes."""

        def send_some() -> bool:
            if self._streams.newest:
                allow_beside_graph_capture()
            self._outbox.send()
            if not self._outbox.ready:
                self._sender = None
            return self._sender is not None

        try:
            while self.run(send_some):
                self._pressure.wait_for_encoders(is_live=False, is_counted=False)
        except Exception as error:
            self._sender = None
            self._problems.add(error)
