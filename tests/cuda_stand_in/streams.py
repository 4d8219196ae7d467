"""Streams, events and each thread's device. A clock says how far each stream is known to be."""

import contextlib
import itertools
import threading
from dataclasses import dataclass
from typing import NamedTuple

import torch

from tests.cuda_stand_in.log import entry, log

DEVICES = 2
lock = threading.RLock()


@dataclass
class Behaviour:
    """What a test may set."""

    lag: int = 1  # an event has passed once it has been asked so many times in vain
    has_failed: bool = False  # as after a device-side assert, every call raises
    refuses_waits: bool = False  # torch's `set_sync_debug_mode("error")`


behaviour = Behaviour()


class Clock(dict):
    """For each stream, how many of its launches are over."""

    def merge(self, other):
        for stream, launches in other.items():
            self[stream] = max(launches, self.get(stream, 0))

    def has_seen(self, stream, launches):
        return self.get(stream, 0) >= launches


class Transfer(NamedTuple):
    """A copy to pinned memory that is under way."""

    stream: "Stream"
    launch: int
    target: torch.Tensor
    values: torch.Tensor


class _Thread(threading.local):
    def __init__(self):
        self.device = 0
        self.has_chosen_device = threading.current_thread() is threading.main_thread()
        self.streams = {}


host_clock = Clock()
transfers = []
_thread = _Thread()


def check_device():
    if behaviour.has_failed:
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")


def index_of(device=None):
    """The index of a device in any form that torch takes."""
    if isinstance(device, str | torch.device):
        device = torch.device(device).index
    return _thread.device if device is None or device < 0 else device


def finish(clock):
    """Let the host know that this work is over, which ends its transfers."""
    with lock, torch.inference_mode():
        host_clock.merge(clock)
        for transfer in transfers:
            if host_clock.has_seen(transfer.stream, transfer.launch):
                transfer.target.copy_(transfer.values)
        transfers[:] = [x for x in transfers if not host_clock.has_seen(x.stream, x.launch)]


def wait_for(stream, why):
    """Make the host wait for all work of a stream."""
    log.waits.append(entry(why))
    if behaviour.refuses_waits:
        raise RuntimeError("called a synchronizing CUDA operation")
    finish(stream.clock)


class Stream:
    _numbers = itertools.count()

    def __init__(self, device=None, priority=0):
        check_device()
        self.device = torch.device("cuda", index_of(device))
        self.cuda_stream = self.stream_id = next(self._numbers)
        self.clock = Clock()

    def launch(self):
        """Count one more launch, and return its number."""
        check_device()
        log.devices.add(self.device.index)
        self.clock.merge(host_clock)
        self.clock[self] = self.clock.get(self, 0) + 1
        return self.clock[self]

    def wait_stream(self, other):
        check_device()
        with lock:
            self.clock.merge(other.clock)

    wait_event = wait_stream

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self):
        check_device()
        wait_for(self, "a stream")


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.clock, self._queries = Clock(), 0

    def record(self, stream=None):
        check_device()
        with lock:
            self.clock, self._queries = Clock((stream or current_stream()).clock), 0

    def query(self):
        check_device()
        self._queries += 1
        if self._queries > behaviour.lag:
            finish(self.clock)
        return self._has_passed()

    def synchronize(self):
        check_device()
        if not _thread.has_chosen_device:  # CUDA's runtime then begins with device 0
            log.devices.add(0)
        if not self._has_passed():
            log.waits.append(entry("an event"))
            finish(self.clock)

    def _has_passed(self):
        with lock:
            return all(itertools.starmap(host_clock.has_seen, self.clock.items()))


_default_streams = [Stream(index) for index in range(DEVICES)]


def default_stream(device=None):
    return _default_streams[index_of(device)]


def current_stream(device=None):
    return _thread.streams.get(index_of(device)) or default_stream(device)


def set_device(device):
    _thread.device, _thread.has_chosen_device = index_of(device), True
    log.devices.add(_thread.device)


def synchronize(device=None):
    check_device()
    log.waits.append(entry("the device"))
    with lock:
        for stream in {*_default_streams, *(x.stream for x in transfers), current_stream(device)}:
            finish(stream.clock)


class on_device:
    """`torch.cuda.device`. Going back makes no context on the earlier device."""

    def __init__(self, device):
        self._index = index_of(device)

    def __enter__(self):
        self._earlier = _thread.device
        set_device(self._index)

    def __exit__(self, *exception):
        _thread.device = self._earlier


@contextlib.contextmanager
def on_stream(stream):
    """`torch.cuda.stream`. Going back sets the earlier device, which makes a context there."""
    check_device()
    earlier_device, earlier_streams = _thread.device, _thread.streams
    try:
        if stream is not None:
            set_device(stream.device)
            _thread.streams = earlier_streams | {stream.device.index: stream}
        yield
    finally:
        _thread.streams = earlier_streams
        set_device(earlier_device)
