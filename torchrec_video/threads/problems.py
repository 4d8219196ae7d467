"""Errors and warnings that wait to be raised where the user's code can see them."""

from __future__ import annotations

import collections
import contextlib
import warnings


class Problems:
    """Any thread may add one. The user's next step, `dump`, `flush` or `close` reports them."""

    def __init__(self) -> None:
        self.failing: set[object] = set()  # destinations whose error has been raised
        self._waiting: collections.deque[BaseException] = collections.deque()
        self._warned: set[str] = set()

    def add(self, problem: BaseException) -> None:
        self._waiting.append(problem)

    def warn_once(self, message: str | None) -> None:
        if message is not None and message not in self._warned:
            self._warned.add(message)
            self.add(UserWarning(message))

    def add_failure(self, destination: object, message: str, cause: Exception) -> None:
        """A destination's first failure is an error. Until it recovers, the others are warnings."""
        problem = (RuntimeWarning if destination in self.failing else RuntimeError)(message)
        problem.__cause__ = cause
        self.failing.add(destination)
        self.add(problem)

    def report(self) -> None:
        """Issue the warnings, then raise the first error with any later ones as notes on it."""
        first = None
        while self._waiting:
            with contextlib.suppress(IndexError):  # another thread is reporting too
                problem = self._waiting.popleft()
                if isinstance(problem, Warning):
                    warnings.warn(problem, stacklevel=2)
                elif first is None:
                    first = problem
                else:
                    first.add_note(f"Also: {problem}")
        if first is not None:
            raise first
