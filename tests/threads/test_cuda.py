"""A steady step on CUDA never waits for the device. Fake tensors show that without a GPU."""

import collections
import contextlib
import functools
import threading
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.conftest import needs_cuda
from tests.kit import Tape, attach, decode, error, needs, scene, single, transitions
from torchrec_video import (
    Bars,
    Camera,
    Draw,
    Encoding,
    Event,
    Heatmap,
    Label,
    Outcome,
    Plot,
    Recorder,
    Text,
)
from torchrec_video.adapters.torchrl import facts
from torchrec_video.deliver.preparer import Preparer
from torchrec_video.encode.frame_pool import Slot
from torchrec_video.threads import host_copy, native
from torchrec_video.timeline import ring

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
    "the policy's": {
        "overlays": [Label("q"), Plot("q"), Bars("q"), Heatmap("q"), Draw(print, "q")],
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
    policys = data.empty().set("q", data["reward"].expand(-1, 4))
    recorder._step(policys, data)
    recorder._reset(data.empty().set("_reset", data["done"]), data)
    recorder._step(policys.set("_step", data["done"].view(-1)), data)


class Log(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.blocking, self.sizes = [], [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op is torch.ops.aten._foreach_copy_.default:
            self.ops.append(op)
            self.sizes += [tensor.numel() for tensor in args[0]]
        elif isinstance(result, torch.Tensor) and not op.is_view:
            self.ops.append(op)
            self.sizes.append(result.numel())
            devices = {
                x.device.type for x in (result, *args) if isinstance(x, torch.Tensor) and x.ndim
            }
            if len(devices) > 1 and not ((kwargs or {}).get("non_blocking") or args[2:] == (True,)):
                self.blocking.append(op)
        return result


class Streams(list):
    """The calls to CUDA's streams and events. The device is one `tick` behind, until a wait."""

    now = waits = 0

    def tick(self):
        self.now += 1


@pytest.fixture
def streams(monkeypatch):
    """Stands in for CUDA's streams and for the host's reads, which give zeros."""
    if not torch.backends.cuda.is_built():
        pytest.skip("a CPU build of torch cannot index fake CUDA tensors")
    needs("torch", "2.11")
    calls = Streams()

    class Noted:
        def __init__(self, *args, **kwargs):
            self.made = calls.now

        def query(self):
            return self.made < calls.now

        def synchronize(self):
            if not self.query() and threading.current_thread() is threading.main_thread():
                calls.waits += 1
                calls.tick()

        def __getattr__(self, name):
            return lambda *args: calls.append(name)

    def as_column(tensor, real=host_copy.as_column):
        if tensor.is_cpu and isinstance(tensor, FakeTensor):
            return np.zeros(tensor.shape, str(tensor.dtype).removeprefix("torch."))
        return real(tensor)

    monkeypatch.setattr(torch.cuda, "Stream", Noted)
    monkeypatch.setattr(torch.cuda, "Event", Noted)
    monkeypatch.setattr(torch.cuda, "current_stream", Noted)
    monkeypatch.setattr(
        torch.cuda, "stream", lambda _: calls.append("copy") or contextlib.nullcontext()
    )
    monkeypatch.setattr(host_copy, "as_column", as_column)
    monkeypatch.setattr(ring, "free_memory", lambda device: 1e12)
    monkeypatch.setattr(Preparer, "write", lambda _, group, slot, *rest: slot.release())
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
                drive(recorder, data), streams.tick()
            streams.clear()
            with Log() as log:  # reading a fake tensor's values raises
                drive(recorder, data)
            assert (log.blocking, streams.waits) == ([], 0)
            streams.tick()
        assert [call for call in streams if call != "record"] == ["wait_stream", "copy"] * 2
        counts.append(
            len([op for op in log.ops if "zeros" not in str(op) and "empty" not in str(op)])
        )
    assert counts[0] == counts[1] == counts[2]


WATCHED = {
    "plain": {},
    "overlays": {"overlays": [Label(), Outcome(), Text(key="reward")]},
    "everything": {
        "data": ["action", "depth"],
        "success": "terminated",
        "info": {"paid": "reward"},
        "step_trigger": lambda step: False,
    },
}


def watched_step(way, recorder, envs):
    data = step_data(envs)
    policys = data.select().set("action", data["depth"][:, 0])
    if way in ("transform", "native autoreset"):
        return functools.partial(recorder._step, policys, data)
    done = data["done"].float()
    if way == "wrap":
        results = (
            data["pixels"],
            data["reward"],
            data["done"],
            data["done"],
            {"depth": data["depth"]},
        )
        env = SimpleNamespace(num_envs=envs, auto_reset=True, step=lambda action: results)
        return functools.partial(recorder.wrap(env).step, policys["action"])
    flags = {"reward": data["reward"], "terminated": done, "first": done if way == "add" else None}
    values = {"values": {"depth": data["depth"]}, "policy_values": dict(policys.items())}
    return functools.partial(recorder.add, data["pixels"], **flags, **values)


@pytest.mark.parametrize("case", WATCHED)
@pytest.mark.parametrize("way", ["transform", "native autoreset", "add", "add, next step", "wrap"])
def test_a_watched_step_makes_one_copy_and_its_block_goes_to_the_host_whole(
    way, case, streams, monkeypatch, tmp_path
):
    if way == "native autoreset":
        monkeypatch.setattr(facts, "autoreset_of", lambda _: facts.Autoreset.NATIVE)
    events = [Event(lambda step: step["reward"] < 0), Event("terminated")]
    options = WATCHED[case] | {"in_keys": "observation" if way == "wrap" else None}
    with Recorder(tmp_path, event_trigger=events, **options) as recorder, FakeTensorMode():
        step = watched_step(way, recorder, 1024)
        for _ in range(3):
            step(), streams.tick()
        streams.waits = 0
        with Log() as log:
            for _ in range(64):
                step(), streams.tick()
        assert (log.blocking, streams.waits) == ([], 0)
    ops = collections.Counter(op.__name__.partition(".")[0] for op in log.ops)
    assert ops.pop("_to_copy") / 64 <= 0.2
    assert ops == {"_foreach_copy_": 64, "lt": 64}
    assert log.sizes.count(1024 * 16 * 16 * 3) == 64


@pytest.mark.parametrize("resets_every", [1, 3])
def test_masked_resets_between_watched_steps_never_wait(resets_every, streams):
    with FakeTensorMode(), Recorder(Tape(), event_trigger=Event("terminated")) as recorder:
        data = step_data(64)
        for step in range(40):
            recorder._step(data, data)
            if step % resets_every == 0:
                recorder._reset(data.empty().set("_reset", data["done"]), data)
            streams.tick()
        assert streams.waits == 0


def test_a_caption_on_the_device_is_not_read_between_clips(streams):
    options = {"overlays": Text(key="reward"), "episode_trigger": lambda episode: False}
    with Recorder(Tape(), **options) as recorder, FakeTensorMode():
        data = step_data(4)
        with Log() as log:  # reading a fake tensor's values raises
            recorder._step(data, data), recorder._step(data, data)
    assert log.blocking == []


@pytest.mark.filterwarnings("ignore:.*black throughout")
@pytest.mark.parametrize("same_step", [False, True])
def test_add_waits_for_the_device_no_more_than_the_transform(same_step, streams):
    with Recorder(Tape(), envs=[3, 1], overlays=Label()) as recorder, FakeTensorMode():
        data = step_data(4)
        flags = {"reward": data["reward"], "terminated": data["done"]}
        flags |= {"first": data["done"]} if same_step else {}
        recorder.add(data["pixels"])
        recorder.add(data["pixels"], **flags)
        with Log() as log:
            recorder.add(data["pixels"], **flags)
    assert (log.blocking, len(log.ops) > 0) == ([], True)


class Robots(gymnasium.vector.VectorEnv):
    """Its results are tensors on the GPU."""

    num_envs, render_mode = 4, "rgb_array"
    metadata = {"autoreset_mode": "SameStep"}  # noqa: RUF012

    def render(self):
        return step_data(4)["pixels"]

    def reset(self, **options):
        return step_data(4)["reward"], {}

    def step(self, action):
        data = step_data(4)
        return action, data["reward"][:, 0], data["done"][:, 0], data["done"][:, 0], {}


@pytest.mark.filterwarnings("ignore:.*black throughout")
@pytest.mark.parametrize("way", ["transform", "add", "add, same step", "wrap"])
@pytest.mark.parametrize(
    ("options", "waits"),
    [
        ({}, 0),
        ({"overlays": [Label(), Outcome(), Plot()]}, 0),
        ({"step_trigger": 2, "video_length": 9}, 0),
        ({"event_trigger": Event("terminated")}, 0),
        ({"episode_trigger": False}, 0),
        ({"episode_trigger": lambda episode: False}, 1),
        ({"per_episode": True}, 1),
    ],
)
def test_a_step_waits_once_if_episodes_decide_the_cuts_and_else_never(way, options, waits, streams):
    with Recorder(Tape(), **options) as recorder, FakeTensorMode():
        data, env = step_data(4), Robots()
        if way == "transform":
            recorder._reset(data.empty(), data)
            step = functools.partial(recorder._step, data, data)
        elif way == "wrap":
            (env := recorder.wrap(env)).reset()
            step = functools.partial(env.step, data["reward"])
        else:
            flags = {"reward": data["reward"], "terminated": data["done"]}
            flags |= {"first": data["done"]} if "same" in way else {}
            recorder.add(env.render)
            step = functools.partial(recorder.add, env.render, **flags)
        step(), streams.tick(), step(), streams.tick()
        before = streams.waits
        for _ in range(5):
            step(), streams.tick()
        assert streams.waits - before == 5 * waits


def test_with_av_half_the_bytes_leave_the_device(tmp_path, streams, monkeypatch):
    sent = []
    monkeypatch.setattr(Preparer, "write", lambda _, group, slot, *rest: sent.append(slot.frame))
    with Recorder(tmp_path, encoding=Encoding(backend="av")) as recorder, FakeTensorMode():
        data = step_data(4)
        with Log() as log:
            recorder._step(data, data)
        recorder._step(data, data)
    assert [(x.device.type, x.numel()) for x in sent] == [("cpu", data["pixels"].numel() // 2)] * 2
    assert log.blocking == []


def test_frames_that_a_device_made_yuv_are_encoded_and_checked_for_black(tmp_path, monkeypatch):
    monkeypatch.setattr("torchrec_video.timeline.composer._is_on_host", lambda canvas: False)
    frames = scene(3, 33, 47)
    recorder = Recorder(tmp_path, in_keys=["pixels", "dark"], encoding=Encoding(backend="av"))
    with pytest.warns(UserWarning, match="'dark' is black") as caught:
        recorder(transitions(frames, dark=frames * 0)), recorder.close()
    (clip,) = recorder.dump()
    assert (error(decode(clip.path)[:, :33, :47], frames) < 5, len(caught)) == (True, 1)


def test_the_preparing_thread_waits_for_a_frame_in_a_way_that_spares_a_graph_capture(monkeypatch):
    calls = []

    class Driver:
        def cuThreadExchangeStreamCaptureMode(self, mode):
            calls.append(mode._obj.value)

        def synchronize(self):
            calls.append(threading.current_thread().name)

    def send(slot, *arguments, send=Slot.send):
        send(slot, *arguments)
        slot._arrived = Driver()

    monkeypatch.setattr(native, "_cuda_driver", Driver)
    monkeypatch.setattr(Slot, "send", send)
    with Recorder(Tape()) as recorder:
        recorder(transitions(scene(1)))
    assert calls == [2, "torchrec_video prepare"]  # CU_STREAM_CAPTURE_MODE_RELAXED


def test_capturing_the_recorder_into_a_graph_is_refused(monkeypatch):
    env, _, _ = attach(single())
    data = env.rand_action(env.reset())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="Capture only the policy"):
        env.step(data)


@needs_cuda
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


def test_before_torch_2_11_no_copy_on_cuda_mixes_the_dtypes_of_its_targets(streams, monkeypatch):
    dtypes, copy = [], torch._foreach_copy_

    def noted(targets, sources):
        dtypes.append({target.dtype for target in targets})
        copy(targets, sources)

    monkeypatch.setattr(host_copy, "_MIXES_DTYPES", False)
    monkeypatch.setattr(torch, "_foreach_copy_", noted)
    with Recorder(Tape(), event_trigger=Event("terminated")) as recorder, FakeTensorMode():
        data = step_data(4)
        for _ in range(4):
            recorder.add(data["floats"], reward=data["reward"], terminated=data["reward"])
    assert {torch.bool} in dtypes
    assert max(map(len, dtypes)) == 1
