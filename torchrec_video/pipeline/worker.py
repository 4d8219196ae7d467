"""The background thread, and the problems that it reports back to the env's thread."""

from __future__ import annotations

import collections
import queue
import threading
import warnings
from collections.abc import Callable
from typing import Any

_THREAD_NAME = "torchrec_video"


class Problems:
    """Errors and warnings that wait to be raised where the user's code can see them."""

    def __init__(self) -> None:
        self._waiting: collections.deque[BaseException] = collections.deque()

    def add(self, problem: BaseException) -> None:
        self._waiting.append(problem)

    def report(self) -> None:
        """Issue the warnings, then raise the first error with any later ones as notes on it."""
        first = None
        while self._waiting:
            problem = self._waiting.popleft()
            if isinstance(problem, Warning):
                warnings.warn(problem, stacklevel=2)
            elif first is None:
                first = problem
            else:
                first.add_note(f"Also: {problem}")
        if first is not None:
            raise first


class Worker:
    """Runs tasks in order on one thread. A task that raises does not stop the later ones."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._tasks: queue.SimpleQueue[tuple[Callable[..., Any], Any] | None] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self.is_stopping = False
        # Python waits for other threads before it runs the exit hook that would stop this one.
        self._thread = threading.Thread(target=self._run, name=_THREAD_NAME, daemon=True)
        self._thread.start()

    def submit(self, task: Callable[..., Any], *args: Any) -> None:
        self._tasks.put((task, args))

    def mark(self) -> threading.Event:
        """An event that is set once everything submitted so far has run."""
        if self.is_stopping:
            return self._stopped
        reached = threading.Event()
        self.submit(reached.set)
        return reached

    def stop(self) -> None:
        """Run what is queued and end the thread. It can be called again after a Ctrl-C."""
        self.is_stopping = True
        self._tasks.put(None)
        self._stopped.wait()  # an interrupted Thread.join takes a live thread for ended
        self._thread.join()

    def _run(self) -> None:
        while (entry := self._tasks.get()) is not None:
            try:
                entry[0](*entry[1])
            except BaseException as error:
                self._problems.add(error)
            del entry  # it may hold a canvas
        self._stopped.set()


def on_worker_thread() -> bool:
    return threading.current_thread().name == _THREAD_NAME
