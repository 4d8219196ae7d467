"""A background thread that runs tasks in order."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from torchrec_video.threads.native import free_openmp_helpers
from torchrec_video.threads.problems import Problems

THREAD_PREFIX = "torchrec_video "  # of the names of all our threads
_IDLE_SECONDS = 0.05


class _Current(threading.local):
    problems: Problems | None = None


_current = _Current()


def current_problems() -> Problems | None:
    """On a worker's thread, where it reports to, which also tells whose worker it is."""
    return _current.problems


def release_if_held(lock: threading.RLock) -> None:
    """After an interrupt, which may have come before or after the lock was taken."""
    with contextlib.suppress(RuntimeError):
        lock.release()


class WhenIdle(NamedTuple):
    """A task for a worker that has had none for so long."""

    seconds: float
    task: Callable[[], None]


class Worker:
    """Its thread starts with the first task. A task that raises does not stop the later ones."""

    def __init__(self, name: str, problems: Problems, when_idle: WhenIdle | None = None) -> None:
        self._name = THREAD_PREFIX + name
        self._problems = problems
        self._tasks: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._lock = threading.RLock()  # for starting and stopping the thread
        self._thread: threading.Thread | None = None
        self._is_stopping = False
        self._idle_tasks = [WhenIdle(_IDLE_SECONDS, free_openmp_helpers)]
        if when_idle:
            self._idle_tasks.append(when_idle)

    @property
    def has_thread(self) -> bool:
        return self._thread is not None

    def submit(self, task: Callable[..., Any], *args: Any) -> None:
        try:
            self._lock.acquire()
            if (
                has_thread := (self._thread is not None and self._thread.is_alive())
                or self._start()
            ):
                self._tasks.put((task, args))
            self._lock.release()
        except BaseException:
            release_if_held(self._lock)
            raise
        if not has_thread:  # Python 3.12 starts no thread at exit
            self._run_task(task, args)

    def mark(self, stop: bool = False) -> Callable[[], None]:
        """Returns a function that waits for all tasks so far. With `stop`, an idle thread ends."""
        # An Event would deadlock with a signal handler that interrupts its wait.
        reached: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._lock.acquire()  # or a thread that is just ending would be started anew
            if (thread := self._thread) is not None:
                self.submit(self._reach, reached, stop)
            self._lock.release()
        except BaseException:
            release_if_held(self._lock)
            raise
        if thread is None:
            return lambda: None

        def wait() -> None:
            reached.get()
            if self._thread is not thread and thread.is_alive():
                thread.join()

        return wait

    def _reach(self, reached: queue.SimpleQueue[None], stop: bool) -> None:
        with self._lock:
            self._is_stopping |= stop
            if self._is_stopping and self._tasks.empty():
                self._thread = None
        reached.put(None)

    def _start(self) -> bool:
        # A daemon, as Python waits for other threads before it runs the hook that stops this one.
        self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._thread = None
        return self._thread is not None

    def _run(self) -> None:
        while self._thread is threading.current_thread():
            task, args = self._next_task()
            self._is_stopping &= task == self._reach  # another's mark is no reason to go on
            self._run_task(task, args)
            del task, args  # they may hold a canvas

    def _next_task(self) -> tuple[Any, Any]:
        for seconds, idle_task in self._idle_tasks:
            with contextlib.suppress(queue.Empty):
                return self._tasks.get(timeout=seconds)
            self._run_task(idle_task, ())
        return self._tasks.get()

    def _run_task(self, task: Callable[..., Any], args: Any) -> None:
        outer, _current.problems = current_problems(), self._problems
        try:
            task(*args)
        except BaseException as error:
            self._problems.add(error)
        finally:
            _current.problems = outer
