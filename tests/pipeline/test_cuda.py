"""A steady step on CUDA never waits for the device. Fake tensors show that without a GPU."""

import contextlib

import pytest
import torch
from tensordict import TensorDict
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.conftest import needs_cuda
from tests.kit import Tape, decode, error, scene, transitions
from torchrec_video import Camera, Encoding, Label, Outcome, Plot, Recorder
from torchrec_video.recording.background import Background

OPTIONS = {
    "plain": {},
    "chosen envs": {"envs": [3, 0, 2]},
    "everything": {
        "in_keys": [
            "pixels",
            Camera("floats", size=8),
            Camera("depth", kind="depth", crop=12),
            Camera("ids", kind="segmentation", size=32),
        ],
        "overlays": [Label("env", "return", "reward"), Outcome(), Plot()],
    },
}


def step_data(envs):
    def ones(*shape, dtype=torch.float32):
        return torch.ones(envs, *shape, dtype=dtype, device="cuda")

    return TensorDict(
        pixels=ones(16, 16, 3, dtype=torch.uint8),
        floats=ones(3, 16, 16),
        depth=ones(16, 16),
        ids=ones(16, 16, dtype=torch.int32),
        reward=ones(1),
        done=ones(1, dtype=torch.bool),
        terminated=ones(1, dtype=torch.bool),
        batch_size=[envs],
    )


def drive(recorder, data):
    """A step, a masked reset and a partial step."""
    recorder._step(data, data)
    recorder._reset(data.empty().set("_reset", data["done"]), data)
    recorder._step(data.empty().set("_step", data["done"].view(-1)), data)


class Log(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.blocking = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not op.is_view:
            self.ops.append(op)
            devices = {
                x.device.type for x in (result, *args) if isinstance(x, torch.Tensor) and x.ndim
            }
            if len(devices) > 1 and not ((kwargs or {}).get("non_blocking") or args[2:] == (True,)):
                self.blocking.append(op)
        return result


@pytest.fixture
def streams(monkeypatch):
    """Stands in for CUDA's streams and for the worker's read, and notes the order of the calls."""
    if not torch.backends.cuda.is_built():
        pytest.skip("a CPU build of torch cannot index fake CUDA tensors")
    calls = []

    class Noted:
        def __init__(self, *args, **kwargs):
            pass

        def __getattr__(self, name):
            return lambda *args: calls.append(name)

    monkeypatch.setattr(torch.cuda, "Stream", Noted)
    monkeypatch.setattr(torch.cuda, "Event", Noted)
    monkeypatch.setattr(torch.cuda, "current_stream", Noted)
    monkeypatch.setattr(
        torch.cuda, "stream", lambda _: calls.append("copy") or contextlib.nullcontext()
    )
    monkeypatch.setattr(Background, "write", lambda _, reel, slot, *rest: reel.ring.release(slot))
    return calls


@pytest.mark.filterwarnings("ignore:.*black throughout")
@pytest.mark.parametrize("case", OPTIONS)
def test_no_value_is_read_and_the_op_count_is_the_same_for_any_batch(case, streams):
    counts = []
    for envs in (4, 64, 1024):
        with Recorder(Tape(), **OPTIONS[case]) as recorder, FakeTensorMode():
            data = step_data(envs)
            recorder._reset(data.empty(), data)
            for _ in range(3):
                drive(recorder, data)
            streams.clear()
            with Log() as log:  # reading a fake tensor's values raises
                drive(recorder, data)
        assert log.blocking == []
        assert streams[:6] == ["wait_stream", "copy", "record"] * 2
        counts.append(
            len([op for op in log.ops if "zeros" not in str(op) and "empty" not in str(op)])
        )
    assert counts[0] == counts[1] == counts[2]


@needs_cuda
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


@needs_cuda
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
