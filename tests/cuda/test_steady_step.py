"""Ceilings on the launches of a steady step, and on its waits for the device."""

import functools
from types import SimpleNamespace

import gymnasium
import pytest
import torch

from tests.cuda.kit import OPTIONS, drive, launches_of, step_data, usual, without_waits
from tests.cuda_stand_in.log import log
from tests.kit import Tape
from torchrec_video import Encoding, Event, Label, Outcome, Plot, Recorder, Replay, Text
from torchrec_video.deliver.preparer import Preparer
from torchrec_video.timeline.blocks.block_writer import BlockWriter
from torchrec_video.torchrl import facts

pytestmark = pytest.mark.stand_in
WATCHED = {
    "plain": {},
    "overlays": {"overlays": [Label(), Outcome(), Text(key="reward")]},
    "everything": {
        "data": ["action", "height"],
        "success": "terminated",
        "info": {"paid": "reward"},
        "step_trigger": lambda step: False,
    },
}
WAYS = "transform", "native autoreset", "add", "add, next step", "wrap"


def watched_step(way, recorder, data, monkeypatch):
    data["height"] = data["reward"] * 2
    policys = data.select().set("action", data["reward"].repeat(1, 12))
    if way == "native autoreset":
        monkeypatch.setattr(facts, "autoreset_of", lambda _: facts.Autoreset.NATIVE)
    if way in ("transform", "native autoreset"):
        return functools.partial(recorder._step, policys, data)
    done, values = data["done"], {"height": data["height"]}
    if way == "wrap":
        results = {"pixels": data["pixels"]}, data["reward"], data["terminated"], done, values
        env = SimpleNamespace(num_envs=len(data), auto_reset=True, step=lambda action: results)
        return functools.partial(recorder.wrap(env).step, policys["action"])
    flags = {"terminated": data["terminated"], "first": done if way == "add" else None}
    values = {"reward": data["reward"], "values": values, "policy_values": dict(policys.items())}
    return functools.partial(recorder.add, data["pixels"], **flags, **values)


def watching(folder, case):
    events = [Event(lambda step: step["reward"] < 0), Event("terminated")]
    return Recorder(folder, in_keys="pixels", event_trigger=events, **WATCHED[case])


@pytest.mark.parametrize("case", ["plain", "everything"])
@pytest.mark.parametrize("way", WAYS)
def test_a_watched_step_follows_a_plan_with_a_launch_for_each_dtype(
    way, case, monkeypatch, tmp_path
):
    with watching(tmp_path, case) as recorder:
        step = watched_step(way, recorder, step_data(64), monkeypatch)
        launches_of(step, 3)
        if "info" not in WATCHED[case]:
            monkeypatch.setattr(BlockWriter, "write", None)  # which searches a step
        launches = launches_of(step, 64)
    own = [x for x in usual(launches) if not x.startswith("lt ")]  # that is the event's function
    assert len(own) == 3, own  # pixels, floats and bools
    assert sum(map(len, launches)) <= 64 * 4.2


def test_adding_watched_states_takes_three_launches_with_the_events_own(tmp_path):
    def columns(*shape, dtype=torch.float32):
        return torch.zeros(64, *shape, dtype=dtype, device="cuda")

    flags = {name: columns(dtype=torch.bool) for name in ("terminated", "truncated", "first")}
    given = {"reward": columns(), "policy_values": {"action": columns(12)}}
    events = [Event("terminated"), Event(lambda step: step["reward"].isnan(), name="nan")]
    with Recorder(tmp_path, render=Replay(), event_trigger=events, data="action") as recorder:
        step = functools.partial(recorder.add, columns(19), **flags, **given)
        assert len(usual(launches_of(step, 64))) == 3


@pytest.mark.parametrize("devices", ["cuda cuda", "cpu cuda", "cuda cpu"])
@pytest.mark.parametrize("case", WATCHED)
@pytest.mark.parametrize("way", WAYS)
def test_a_watched_step_never_waits_wherever_its_pictures_and_flags_are(
    way, case, devices, monkeypatch, tmp_path
):
    with watching(tmp_path, case) as recorder:
        step = watched_step(way, recorder, step_data(8, *devices.split()), monkeypatch)
        launches_of(step, 3)
        with without_waits():
            launches_of(step, 70)


@pytest.mark.parametrize("pictures", ["cuda", "cpu"])
@pytest.mark.parametrize("resets_every", [1, 3])
def test_masked_resets_between_watched_steps_never_wait(resets_every, pictures):
    data = step_data(64, pictures)
    with Recorder(Tape(), event_trigger=Event("terminated")) as recorder, without_waits():
        for step in range(40):
            recorder._step(data, data)
            if step % resets_every == 0:
                recorder._reset(data.empty().set("_reset", data["done"]), data)


@pytest.mark.parametrize("case", OPTIONS)
def test_a_recorded_step_never_waits_and_takes_the_same_launches_for_any_batch(case):
    counts = []
    for envs in (4, 64, 256):
        data = step_data(envs)
        with Recorder(Tape(), **OPTIONS[case]) as recorder:
            recorder._reset(data.empty(), data)
            step = functools.partial(drive, recorder, data)
            launches_of(step, 2)
            with without_waits():
                launches = usual(launches_of(step, 3))
        counts.append(len([x for x in launches if "blank_canvas" not in x and "zero" not in x]))
    assert counts[0] == counts[1] == counts[2] > 0


def test_a_caption_on_the_device_is_not_read_between_clips():
    data, options = step_data(4), {"step_trigger": False, "video_length": 9}
    with Recorder(Tape(), overlays=Text(key="reward"), **options) as recorder, without_waits():
        launches_of(functools.partial(recorder._step, data, data), 5)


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


@pytest.mark.parametrize("way", ["transform", "add", "add, same step", "wrap"])
@pytest.mark.parametrize(
    ("options", "waits"),
    [
        ({}, 0),
        ({"envs": [3, 1], "overlays": [Label(), Outcome(), Plot()]}, 0),
        ({"step_trigger": 2, "video_length": 9}, 0),
        ({"event_trigger": Event("terminated")}, 0),
        ({"episode_trigger": False}, 0),
        ({"episode_trigger": lambda episode: False}, 1),
        ({"per_episode": True}, 1),
    ],
)
def test_a_step_waits_once_if_episodes_decide_the_cuts_and_else_never(way, options, waits):
    with Recorder(Tape(), **options) as recorder:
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
        launches_of(step, 2)
        log.clear()
        launches_of(step, 5)
        assert len(log.own_waits()) == 5 * waits, log.own_waits()


def test_with_av_half_the_bytes_leave_the_device(tmp_path, monkeypatch):
    sent, write = [], Preparer.write

    def noted(preparer, group, slot, *rest):
        sent.append((slot.frame.device.type, slot.frame.numel()))
        write(preparer, group, slot, *rest)

    monkeypatch.setattr(Preparer, "write", noted)
    data = step_data(4)
    data["pixels"] *= 99
    with Recorder(tmp_path, encoding=Encoding(backend="av")) as recorder, without_waits():
        recorder._step(data, data), recorder._step(data, data)
    assert sent == [("cpu", data["pixels"].numel() // 2)] * 2
