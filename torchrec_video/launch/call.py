"""A call of an env's or a collector's method, on its way past the recorders."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from torchrec_video.launch.role import Role


class Call(NamedTuple):
    owner: Any
    name: str
    method: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]

    def run(self) -> Any:
        return self.method(self.owner, *self.args, **self.options)


class PastReset(NamedTuple):
    """A reset that no step has followed, for a recorder that was not listening then."""

    args: tuple[Any, ...]
    options: dict[str, Any]
    result: object


class Route(Protocol):
    """Takes an env's calls past its recorders. It does not keep the env alive."""

    role: Role

    def run(self, call: Call) -> Any:
        """Run the call, and tell the recorders."""

    def close(self, in_background: bool) -> None:
        """Finish the clips, and free the threads and processes."""
