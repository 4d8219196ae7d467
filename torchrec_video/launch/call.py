"""A call of a batch's or a collector's method, on its way past the recorders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    owner: Any
    name: str
    method: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]

    def run(self) -> Any:
        return self.method(self.owner, *self.args, **self.options)


Route = Callable[[Call], Any]  # runs a call, and tells the recorders
