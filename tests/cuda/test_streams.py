"""A recording's work stays in order on any streams. The stand-in fails a test that has a race."""

import contextlib
import threading

import numpy as np
import pytest
import torch

from tests.cuda_stand_in.foreign_array import ForeignArray
from tests.cuda_stand_in.log import log
from tests.cuda_stand_in.streams import behaviour
from tests.kit import Tape, moments
from tests.test_timeline import pictures
from torchrec_video import Event, Recorder, Replay
from torchrec_video.encode import frame_pool
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.threads import foreign_arrays, host_copy, native
from torchrec_video.threads.streams import Streams
from torchrec_video.timeline.history import History

pytestmark = pytest.mark.stand_in


def on_gpu(array, device="cuda:1"):
    return torch.as_tensor(array).to(device, non_blocking=True)


def add(recorder, time, falls=False):
    """The flags are on the host, so only the pictures are late."""
    recorder.add(on_gpu(pictures(time)), reward=np.ones(4), values={"fell": np.full(4, falls)})


@contextlib.contextmanager
def on_new_stream():
    with torch.cuda.device(1), torch.cuda.stream(stream := torch.cuda.Stream()):
        yield stream


def test_the_sending_thread_gathers_on_the_envs_stream_and_touches_no_other_gpu(monkeypatch):
    gathers, gather, relaxed = [], History.gather, set()

    def noted(*arguments):
        gathers.append((threading.current_thread(), torch.cuda.current_stream(1)))
        return gather(*arguments)

    class Driver:
        def cuThreadExchangeStreamCaptureMode(self, mode):
            relaxed.add(threading.current_thread())

    monkeypatch.setattr(native, "_cuda_driver", Driver)
    monkeypatch.setattr("torchrec_video.deliver.preparer.BACKLOG_BYTES", 1)
    monkeypatch.setattr(History, "gather", noted)
    opened, finished, write = threading.Event(), threading.Semaphore(0), ClipWriter.write
    monkeypatch.setattr(ClipWriter, "write", lambda *x: opened.wait(60) and write(*x))
    event = Event("fell", before=20, after=0)

    def keep(clip):
        return finished.release() or True

    with Recorder(tape := Tape(), event_trigger=event, keep=keep) as recorder:
        with on_new_stream() as side:
            for time in range(8):
                add(recorder, time, time == 7)
        opened.set()
        assert [finished.acquire(timeout=20) for _ in range(4)] == [True] * 4
    assert [moments(video) for video in tape.videos] == [[(0, t) for t in range(8)]] * 4
    senders = {thread for thread, _ in gathers} - {threading.main_thread()}
    assert (len(senders), senders <= relaxed) == (1, True)
    assert {stream for _, stream in gathers} == {side}
    assert log.devices == {1}


def an_env_that_changes_its_stream():
    with Recorder(tape := Tape(), event_trigger=Event("fell", before=3, after=0)) as recorder:
        for time in range(5):
            add(recorder, time)
        with on_new_stream():
            for time in range(5, 60):
                add(recorder, time, time == 7)
    assert [moments(video) for video in tape.videos] == [[(0, t) for t in range(4, 8)]] * 4


def a_grid_whose_frames_wait():
    """Its frames wait on their canvases until all steps are over."""
    with Recorder(tape := Tape()) as recorder:
        may_go_on = threading.Event()
        recorder._recording._preparer.worker.submit(may_go_on.wait, 60)
        try:
            for time in range(5):
                recorder.add(on_gpu(pictures(time)))
        finally:
            may_go_on.set()
    assert moments(tape.videos[0]) == [(0, t) for t in range(5)]


def test_an_env_may_change_its_stream():
    an_env_that_changes_its_stream()


def test_frames_reach_the_host_on_a_stream_of_their_own():
    a_grid_whose_frames_wait()
    assert log.devices == {1}


def test_a_crash_clip_that_another_stream_asks_for_has_the_newest_steps():
    recorder = Recorder(tape := Tape(), event_trigger=Event(before=3))
    with contextlib.suppress(ZeroDivisionError), recorder, on_new_stream():
        for time in range(9):
            add(recorder, time)
        raise ZeroDivisionError
    assert moments(tape.videos[0]) == [(0, t) for t in range(5, 9)]


def foreign_steps(way, folder):
    """Record 40 steps of another library's arrays, which the loop drops after each call."""
    behaviour.lag = 5
    times = np.arange(40, dtype=np.float32)[:, None].repeat(2, 1)
    given = {"frames": times[..., None], "reward": times, "terminated": times == 39}
    event = Event("terminated", before=30, after=0, limit=1)
    with Recorder(folder, render=Replay(), event_trigger=event) as recorder:
        for part in range(40) if way == "add" else np.split(np.arange(40), 4):
            getattr(recorder, way)(**{name: ForeignArray(x[part]) for name, x in given.items()})
    (arrays,) = map(np.load, folder.glob("*.npz"))
    assert arrays["state"][:, 0].tolist() == arrays["reward"].tolist() == [*range(9, 40)]


@pytest.mark.parametrize("way", ["add", "add_rollout"])
def test_another_librarys_arrays_are_held_until_their_copies_have_passed(way, tmp_path):
    foreign_steps(way, tmp_path)
    assert not foreign_arrays._held


def test_a_gpu_array_beside_a_cpu_build_of_torch_goes_through_numpy(monkeypatch):
    frames = [ForeignArray(np.asarray(pictures(time))) for time in range(3)]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "from_dlpack", None)
    with Recorder(tape := Tape()) as recorder:
        for frame in frames:
            recorder.add(frame)
    assert moments(tape.videos[0]) == [(0, 0), (0, 1), (0, 2)]


class TestAFaultTurnsATestRed:
    """Each puts one fault into the package, and runs what passes above."""

    @pytest.fixture
    def races(self):
        yield log.races
        log.races.clear()

    def test_a_missing_wait_for_the_envs_earlier_stream(self, monkeypatch, races):
        monkeypatch.setattr(Streams, "follow_env", lambda streams: None)
        an_env_that_changes_its_stream()
        assert any("does not wait for threads/copies.py" in race for race in races)

    def test_a_missing_wait_for_the_canvas(self, monkeypatch, races):
        monkeypatch.setattr(torch.cuda.Stream, "wait_stream", lambda stream, other: None)
        a_grid_whose_frames_wait()
        assert any(race.startswith("encode/frame_pool.py") for race in races)

    def test_a_frame_that_is_read_before_it_arrives(self, monkeypatch, races):
        monkeypatch.setattr(frame_pool.Slot, "wait", lambda slot: None)
        with pytest.raises(AssertionError):
            a_grid_whose_frames_wait()

    def test_a_canvas_that_is_reused_too_early(self, monkeypatch, races):
        send = frame_pool.Slot.send
        monkeypatch.setattr(frame_pool.Slot, "send", lambda x, *rest: (send(x, *rest), x.release()))
        with pytest.raises(AssertionError):
            a_grid_whose_frames_wait()
        assert any("does not wait for encode/frame_pool.py" in race for race in races)

    def test_another_librarys_array_that_is_dropped_too_early(self, monkeypatch, tmp_path, races):
        monkeypatch.setattr("torchrec_video.compose.shapes.borrow", torch.from_dlpack)
        foreign_steps("add", tmp_path)
        assert any("memory is freed" in race for race in races)

    def test_numpy_on_the_device(self, monkeypatch, tmp_path):
        monkeypatch.setattr(host_copy, "as_column", lambda tensor: tensor.numpy())
        with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
            foreign_steps("add", tmp_path)
