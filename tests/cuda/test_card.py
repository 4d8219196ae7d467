"""What CUDA adds to a recording: graphs, NVENC, and torch's own check for waits."""

import threading
import time

import pytest
import torch

from tests.cuda.kit import OPTIONS, drive, step_data
from tests.kit import Tape, attach, decode, error, scene, single, transitions
from torchrec_video import Encoding, Recorder
from torchrec_video.threads import native


@pytest.mark.cuda
def test_frames_that_a_device_made_yuv_are_encoded_and_checked_for_black(tmp_path):
    frames = scene(3, 33, 47)
    data = transitions(frames, dark=frames * 0).cuda()
    recorder = Recorder(tmp_path, in_keys=["pixels", "dark"], encoding=Encoding(backend="av"))
    with pytest.warns(UserWarning, match="'dark' is black") as caught:
        recorder(data), recorder.close()
    (clip,) = recorder.dump()
    assert (error(decode(clip.path)[:, :33, :47], frames) < 5, len(caught)) == (True, 1)


@pytest.mark.cuda
def test_the_preparing_thread_waits_for_a_frame_in_a_way_that_spares_a_graph_capture(monkeypatch):
    calls = []

    class Driver:
        def cuThreadExchangeStreamCaptureMode(self, mode):
            calls.append((mode._obj.value, threading.current_thread().name))

    monkeypatch.setattr(native, "_cuda_driver", Driver)
    with Recorder(Tape()) as recorder:
        recorder(transitions(scene(1).cuda()))
    assert calls == [(2, "torchrec_video prepare")]  # CU_STREAM_CAPTURE_MODE_RELAXED


def test_capturing_the_recorder_into_a_graph_is_refused(monkeypatch):
    env, _, _ = attach(single())
    data = env.rand_action(env.reset())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="Capture only the policy"):
        env.step(data)


@pytest.mark.card
def test_a_policy_is_captured_while_frames_are_in_flight():
    tape, data, graph = Tape(), step_data(1024), torch.cuda.CUDAGraph()
    with Recorder(tape) as recorder, torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(6):
            torch.cuda._sleep(10**8)
            recorder._step(data, data)
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()  # torch.cuda.graph would first wait for the frames
            doubled = data["reward"] * 2
            time.sleep(1)
            graph.capture_end()
    graph.replay()
    assert (len(tape.videos[0]), doubled.sum().item()) == (6, 2048)


@pytest.mark.cuda
@pytest.mark.parametrize("case", OPTIONS)
def test_a_steady_step_never_synchronises(case):
    tape, data = Tape(), step_data(64)
    with Recorder(tape, **OPTIONS[case]) as recorder:
        recorder._reset(data.empty(), data)
        drive(recorder, data)
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(20):
                drive(recorder, data)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert len(tape.videos[0]) == 43


@pytest.mark.card
def test_nvenc_takes_cuda_frames_or_says_that_the_card_has_no_encoder(tmp_path):
    try:
        recorder = Recorder(tmp_path, encoding=Encoding(codec="h264_nvenc"))
    except ValueError as refusal:
        pytest.skip(str(refusal))
    frames = scene(10, 256, 256)
    recorder(transitions(frames.cuda()))
    assert error(decode(recorder.dump()[0].path), frames) < 5


@pytest.mark.skipif(torch.cuda.is_available(), reason="the card may have an encoder")
def test_nvenc_without_a_card_is_refused_when_the_recorder_is_built(tmp_path):
    with pytest.raises(ValueError, match="card with a video encoder"):
        Recorder(tmp_path, encoding=Encoding(codec="h264_nvenc"))
