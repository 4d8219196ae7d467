"""A call of a batch's or a collector's method, on its way past the recorders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol


class Call(NamedTuple):
    owner: Any
    name: str
    method: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]

    def run(self) -> Any:
        return self.method(self.owner, *self.args, **self.options)


class Route(Protocol):
    """Takes a batch's calls past its recorders. It does not keep the batch alive."""

    def run(self, call: Call) -> Any:
        """Run the call, and tell the recorders."""

    def close(self, in_background: bool) -> None:
        """Finish the clips, and free the threads and processes."""
