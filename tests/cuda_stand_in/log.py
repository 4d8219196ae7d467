"""What has happened on the stand-in's devices, and which line of the package caused it."""

import sys
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

_PACKAGE = "/torchrec_video/"
# These pass the job's own calls on, so what happens below them is not the package's doing.
_PASSING_ON = "launch/call.py", "launch/batches.py", "loops/wrapper.py", "hooks.py"


class Entry(NamedTuple):
    what: str
    line: str | None  # of the package, if that caused it
    thread: threading.Thread


@dataclass
class Log:
    launches: list[Entry] = field(default_factory=list)
    waits: list[Entry] = field(default_factory=list)
    races: list[str] = field(default_factory=list)
    devices: set[int] = field(default_factory=set)  # those that would have a context by now

    def clear(self):
        """Forget all but the races."""
        self.launches.clear()
        self.waits.clear()
        self.devices.clear()

    def own_launches(self):
        """The launches that the package has made on this thread."""
        return _own(self.launches)

    def own_waits(self):
        """The waits that the package has made this thread do."""
        return _own(self.waits)


def _own(entries):
    thread = threading.current_thread()
    return [f"{x.what} at {x.line}" for x in entries if x.line and x.thread is thread]


def entry(what):
    return Entry(what, line_of_package(), threading.current_thread())


def line_of_package():
    """The innermost line of the package among the callers, or `None`."""
    frame = sys._getframe(1)
    while frame and _PACKAGE not in frame.f_code.co_filename:
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename.endswith(_PASSING_ON):
        return None
    return f"{frame.f_code.co_filename.rpartition(_PACKAGE)[2]}:{frame.f_lineno}"


log = Log()
