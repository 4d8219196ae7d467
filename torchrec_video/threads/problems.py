"""Errors and warnings that wait to be raised where the user's code can see them."""

from __future__ import annotations

import collections
import contextlib
import sys
import warnings
from collections.abc import Callable


def with_note(error: BaseException, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{note}",)


def is_gpu_failure(error: BaseException) -> bool:
    """Say whether CUDA has failed, as at a device-side assert. Every later call then raises too."""
    text = str(error) if isinstance(error, RuntimeError) else ""
    return text.startswith("CUDA error") and not text.startswith("CUDA error: out of memory")


class Problems:
    """Any thread may add one. The user's next step, `dump`, `flush` or `close` reports them.

    It uses only atomic operations, so there is no lock that a signal handler could meet.
    """

    def __init__(self) -> None:
        self.listener: Callable[[BaseException], None] | None = None  # takes them all instead
        self._failing: set[tuple[object, bool]] = set()
        self._waiting: collections.deque[BaseException] = collections.deque()
        self._warned: set[str] = set()

    def add(self, problem: BaseException) -> None:
        """A failed GPU is one warning, as the job's own next use of it raises the error."""
        if is_gpu_failure(problem):
            text = str(problem).partition("\n")[0]
            self.warn_once(f"The open clips end where the GPU failed ({text}).", "gpu", problem)
        else:
            self._waiting.append(problem)

    def warn_once(
        self, message: str | None, key: str | None = None, cause: BaseException | None = None
    ) -> None:
        """Give advice as a `UserWarning`. With a `cause` it is a failure, and a `RuntimeWarning`.

        Messages with one `key` count as one.
        """
        if message is not None and (key or message) not in self._warned:
            self._warned.add(key or message)
            warning = UserWarning(message) if cause is None else RuntimeWarning(message)
            warning.__cause__ = cause
            self.add(warning)

    def add_failure(
        self, destination: object, message: str, cause: Exception, is_loss: bool = False
    ) -> None:
        """A destination's first failure is an error, and so is a logger's first loss of a clip.

        Until it recovers, the others are warnings.
        """
        is_known = (destination, is_loss) in self._failing
        problem = (RuntimeWarning if is_known else RuntimeError)(message)
        problem.__cause__ = cause
        self._failing |= {(destination, False), (destination, is_loss)}
        self.add(problem)

    def note_recovery(self, destination: object) -> None:
        self._failing -= {(destination, False), (destination, True)}

    def clear_failures(self) -> None:
        self._failing.clear()

    def report(self) -> None:
        """Issue the warnings, then raise the first error with any later ones as notes on it."""
        first = None
        while self._waiting:
            with contextlib.suppress(IndexError):  # another thread is reporting too
                problem = self._waiting.popleft()
                if self.listener:
                    self.listener(problem)
                elif isinstance(problem, Warning):
                    warnings.warn(problem, stacklevel=2)
                elif first is None:
                    first = problem
                else:
                    with_note(first, f"Also: {problem}")
        if first is not None:
            raise first
