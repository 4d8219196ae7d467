"""The history's work stays in order on any CUDA streams. The CPU stands in for the device."""

import contextlib
import threading

import numpy as np
import pytest
import torch

from tests.kit import Tape, moments
from tests.test_timeline import pictures
from torchrec_video import Event, Recorder
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.threads import native, streams
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline.history import History


def add(recorder, time, falls=False):
    """The flags are on the host, so only the pictures are late."""
    recorder.add(pictures(time), reward=np.ones(4), values={"fell": np.full(4, falls)})


class Stream:
    """Its work runs when something waits for it, which is as late as CUDA allows, or at once."""

    lock = threading.RLock()

    def __init__(self, is_fast=False):
        self.is_fast, self.work, self.done = is_fast, [], 0

    def queue(self, work):
        with self.lock:
            self.work.append(work)
            if self.is_fast:
                self.event()()

    def event(self):
        """What waits for the work so far."""
        end = len(self.work)

        def wait():
            with self.lock:
                while self.done < end:
                    self.done += 1
                    self.work[self.done - 1]()

        return wait

    def wait_stream(self, other):
        self.queue(other.event())


class Device(threading.local):
    """Each thread begins on the default stream."""

    default = None

    @property
    def current(self):
        return vars(self).get("chosen", self.default)

    @contextlib.contextmanager
    def on(self, stream):
        before, self.chosen = self.current, stream
        try:
            yield
        finally:
            self.chosen = before


@pytest.fixture
def device(monkeypatch):
    """It delays the copies into the history and out of it."""
    monkeypatch.setattr(Device, "default", Stream())
    device, copy, select = Device(), torch._foreach_copy_, torch.Tensor.index_select
    start_copy, get = HostCopy.__init__, HostCopy.get

    def late_copy(targets, sources):
        targets, sources = list(targets), [source.clone() for source in sources]
        device.current.queue(lambda: copy(targets, sources))

    def late_select(tensor, dim, index):
        result = torch.zeros_like(select(tensor, dim, index))
        device.current.queue(lambda: result.copy_(select(tensor, dim, index)))
        return result

    def noted_copy(self, columns, is_private=False):
        start_copy(self, columns, is_private)
        self.wait = device.current.event() if is_private else lambda: None

    def waiting_get(self, in_background=False):
        if in_background:
            self.wait()
        return get(self)

    monkeypatch.setattr(streams, "_has_streams", lambda device: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: device.current)
    monkeypatch.setattr(torch.cuda, "stream", device.on)
    monkeypatch.setattr(torch, "_foreach_copy_", late_copy)
    monkeypatch.setattr(torch.Tensor, "index_select", late_select)
    monkeypatch.setattr(HostCopy, "__init__", noted_copy)
    monkeypatch.setattr(HostCopy, "get", waiting_get)
    return device


@pytest.fixture
def relaxed_threads(monkeypatch):
    """The threads that have allowed their work beside a graph's capture."""
    threads = []

    class Driver:
        def cuThreadExchangeStreamCaptureMode(self, mode):
            threads.append(threading.current_thread())

    monkeypatch.setattr(native, "_cuda_driver", Driver)
    return threads


def test_the_sending_thread_gathers_on_the_side_stream_of_the_env(
    device, relaxed_threads, monkeypatch
):
    monkeypatch.setattr("torchrec_video.deliver.preparer.BACKLOG_BYTES", 1)
    gathers, gather = [], History.gather

    def noted(*arguments):
        gathers.append((threading.current_thread(), device.current))
        return gather(*arguments)

    monkeypatch.setattr(History, "gather", noted)
    opened, finished, write = threading.Event(), threading.Semaphore(0), ClipWriter.write
    monkeypatch.setattr(ClipWriter, "write", lambda *x: opened.wait(60) and write(*x))
    event = Event("fell", before=20, after=0)

    def keep(clip):
        return finished.release() or True

    with Recorder(tape := Tape(), event_trigger=event, keep=keep) as recorder:
        with device.on(side := Stream()):
            for time in range(8):
                add(recorder, time, time == 7)
        opened.set()
        assert [finished.acquire(timeout=20) for _ in range(4)] == [True] * 4
    assert [moments(video) for video in tape.videos] == [[(0, t) for t in range(8)]] * 4
    senders = {thread for thread, _ in gathers} - {threading.main_thread()}
    assert (len(senders), senders <= set(relaxed_threads)) == (1, True)
    assert {stream for _, stream in gathers} == {side}


def test_a_gather_comes_before_an_env_on_another_stream_overwrites_its_slots(device, monkeypatch):
    may_read, get = threading.Event(), HostCopy.get

    def late_get(self, in_background=False):
        assert not in_background or may_read.wait(60)
        return get(self, in_background)

    monkeypatch.setattr(HostCopy, "get", late_get)
    with Recorder(tape := Tape(), event_trigger=Event("fell", before=3, after=0)) as recorder:
        for time in range(9):
            add(recorder, time, time == 7)
            if time == 6:
                device.current.event()()
        with device.on(Stream(is_fast=True)):
            for time in range(9, 30):
                add(recorder, time)
        may_read.set()
    assert [moments(video) for video in tape.videos] == [[(0, t) for t in range(4, 8)]] * 4


def test_a_crash_clip_that_another_stream_asks_for_has_the_newest_steps(device):
    recorder = Recorder(tape := Tape(), event_trigger=Event(before=3))
    with contextlib.suppress(ZeroDivisionError), recorder, device.on(Stream()):
        for time in range(9):
            add(recorder, time)
        raise ZeroDivisionError
    assert moments(tape.videos[0]) == [(0, t) for t in range(5, 9)]
