"""Steps that go into blocks give the clips, numbers and counts of steps that go one by one."""

import collections
import contextlib
import functools
import gc
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.kit import Tape, slow
from tests.programs import play
from tests.test_timeline import interrupted, pictures
from torchrec_video import Event, Recorder, Replay
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline import history, timeline
from torchrec_video.timeline.blocks import block, block_steps


def as_on_a_gpu(monkeypatch, seed):
    """Copies arrive at random, and nothing is read before its block is full."""
    arrivals = random.Random(seed)
    monkeypatch.setitem(history.LATE_STEPS, "cpu", 3)
    monkeypatch.setattr(HostCopy, "has_arrived", lambda _: arrivals.random() < 0.2)
    monkeypatch.setattr(block, "_is_on_host", lambda kind: False)


def outcome(seed, way, folder, painted):
    painted.clear()
    return play(seed, way, folder) | {"painted": sorted(painted)}


@pytest.mark.parametrize("seeds", [range(3), slow(range(3, 40))])
@pytest.mark.parametrize("way", ["add", "add_rollout", "wrap", "transform"])
def test_random_programs_leave_the_same_with_blocks_and_without(
    way, seeds, tmp_path, monkeypatch, painted
):
    clips = 0
    for seed in seeds:
        with monkeypatch.context() as patch:
            patch.setattr(timeline, "USES_BLOCKS", False)
            expected = outcome(
                seed, way.replace("_rollout", " copies"), tmp_path / f"{seed}a", painted
            )
        with monkeypatch.context() as patch:
            patch.setattr(block, "BLOCK_STEPS", [2, 5, 32][seed % 3])
            patch.setattr(block_steps, "SHORT_RUN", [1, 1, 1, 24][seed % 4])
            found = outcome(seed, way, tmp_path / f"{seed}b", painted)
        for name, part in expected.items():
            assert found[name] == part, (seed, name)
        clips += len(found["clips"])
    assert clips > len(seeds)


def states_at(time, envs=2):
    return np.tile(np.float32([time]), (envs, 1))


def step_at(time, falls=False):
    values = {"fell": np.full(2, falls)}
    return {"frames": states_at(time), "reward": np.ones(2), "values": values}


def rollout_at(times, fall):
    values = {"fell": np.array([[time == fall] * 2 for time in times])}
    states = np.stack([states_at(time) for time in times])
    return {"frames": states, "reward": np.ones((len(times), 2)), "values": values}


MOMENTS = {
    "a plan is made": (2, lambda recorder: recorder.add(**step_at(2))),
    "a planned step": (4, lambda recorder: recorder.add(**step_at(4))),
    "a block is full": (7, lambda recorder: recorder.add(**step_at(7))),
    "an event in a block": (12, lambda recorder: recorder.add(**step_at(12, True))),
    "a rollout": (12, lambda recorder: recorder.add_rollout(**rollout_at(range(12, 19), 17))),
    "a look at the counts": (12, lambda recorder: recorder.stats and None),
}


@pytest.mark.parametrize("stride", [97, slow(1)])
@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.timeout(600)  # it makes a recorder for each of thousands of lines
def test_after_ctrl_c_at_any_line_of_a_block_each_clip_is_true(
    moment, is_late, goes_on, stride, tmp_path, monkeypatch
):
    monkeypatch.setattr(block, "BLOCK_STEPS", 6 if is_late else 2)
    first, call = MOMENTS[moment]
    for line in itertools.count(0, stride):
        if is_late:
            as_on_a_gpu(monkeypatch, 0)
        folder, event = tmp_path / str(line), Event("fell", before=3, after=0, limit=2, per=1)
        recorder = Recorder(folder, render=Replay(), event_trigger=event)
        with contextlib.suppress(KeyboardInterrupt), recorder:
            recorder.add(states_at(0))
            for time in range(1, first):
                recorder.add(**step_at(time))
            came = interrupted(functools.partial(call, recorder), line)
            if not goes_on:
                raise KeyboardInterrupt  # for a clip of the crash
            for time in range(30, 40):
                recorder.add(**step_at(time, time == 38))
        clips = [np.load(file)["state"] for file in sorted(folder.glob("*.npz"))]
        times = [clip.reshape(len(clip), -1)[:, 0].tolist() for clip in clips]
        assert all(each == list(range(int(each[0]), int(each[-1]) + 1)) for each in times), line
        assert not goes_on or times[-2:] == [[35, 36, 37, 38]] * 2, line
        assert len(times) <= 5, line  # the clip that was opening may be opened again
        if not came:
            break
    assert line > 20


def test_a_failing_when_or_state_is_called_once_for_its_step(tmp_path):
    calls, states = collections.Counter(), np.zeros((2, 3))

    def fails_once(name, result):
        calls[name] += 1
        if calls[name] == 20:
            raise ZeroDivisionError
        return result

    env = SimpleNamespace(num_envs=2, auto_reset=True, reset=lambda: (states, {}))
    env.step = lambda action: (states, np.ones(2), np.zeros(2, bool), np.zeros(2, bool), {})
    event = Event(lambda step: fails_once("when", step["truncated"]))
    replay = Replay(state=lambda env: fails_once("state", states))
    with Recorder(tmp_path, render=replay, event_trigger=event) as recorder:
        (env := recorder.wrap(env)).reset()
        failures = 0
        for _ in range(30):
            try:
                env.step(None)
            except (ValueError, ZeroDivisionError):
                failures += 1
    assert (calls, failures) == ({"when": 30, "state": 31}, 2)


def test_a_plan_gives_way_when_the_steps_change(tmp_path):
    """One array becomes two, an entry comes late, and another changes its dtype and order."""
    event = Event("terminated", before=60, after=0)
    with Recorder(tmp_path, render=Replay(), event_trigger=event, data="*") as recorder:
        for time in range(50):
            state, never = np.full((3, 2), time, np.float32), np.zeros(3, bool)
            action = state if time < 9 else -state
            values = {"late": state[:, 0] * 2} if time >= 20 else {}
            values["turned"] = np.arange(6).reshape(3, 2)
            if time >= 40:
                values["turned"] = np.asfortranarray(values["turned"] + 0.5)
            ends = {"terminated": never if time < 49 else np.arange(3) == 1, "truncated": never}
            recorder.add(state, values=values | {"action": action}, **ends)
    (clip,) = map(np.load, tmp_path.glob("*.npz"))
    assert clip["action"][:, 0].tolist() == [*range(9), *range(-9, -50, -1)]
    assert clip["late"][20:].tolist() == list(range(40, 100, 2))
    assert clip["turned"].tolist() == [[2, 3]] * 40 + [[2.5, 3.5]] * 10
    assert (clip["terminated"][-1], clip["truncated"][-1]) == (True, False)


def test_a_callback_sees_the_counts_of_the_open_block():
    seen = []

    def trigger(step):
        seen.append((recorder.stats.events_missed, recorder.state_dict()["counters"].tolist()))
        return False

    event = Event("terminated", before=1, after=0, limit=1, per=999)
    with Recorder(Tape(), event_trigger=event, step_trigger=trigger, video_length=2) as recorder:
        recorder.add(pictures(0, 2))
        for time in range(1, 42):
            done = np.full(2, time % 4 == 0)
            recorder.add(pictures(time, 2), terminated=done, first=done)
    assert seen[40] == (19, [40, 10, 10])


@pytest.mark.parametrize("dtype", [">f4", np.longdouble, object])
def test_flags_of_dtypes_that_torch_lacks_are_counted(dtype):
    with Recorder(Tape(), event_trigger=Event("fell", after=0, limit=1)) as recorder:
        recorder.add(pictures(0, 2))
        for time in range(1, 10):
            kind = dtype if time > 1 else float
            ends = {"terminated": np.full(2, time == 4, kind), "first": np.full(2, time == 4)}
            values = {"fell": np.full(2, time == 9)}
            recorder.add(pictures(time, 2), reward=np.ones(2), values=values, **ends)
        (clip,) = recorder.dump()
    assert (clip.episode, clip.episode_return) == (1, 5)


def test_flags_by_agent_beside_a_plain_one_lose_no_end():
    with Recorder(Tape(), event_trigger=Event()) as recorder:
        recorder.add(pictures(0, 2))
        for time in range(1, 12):
            ends = {
                "terminated": {"__all__": np.zeros(2, bool)},
                "truncated": np.full(2, time == 9),
            }
            recorder.add(pictures(time, 2), reward=np.full(2, time != 10), **ends)
        assert recorder.state_dict()["counters"].tolist() == [11, 2, 2]


def test_close_frees_a_history_that_a_plan_writes(tmp_path):
    def histories():
        gc.collect()
        return [x for x in gc.get_objects() if type(x) is torch.Tensor and x.shape[:1] == (773,)]

    with Recorder(tmp_path, render=Replay(), event_trigger=Event("fell", before=770)) as recorder:
        for time in range(9):
            recorder.add(**step_at(time))
        assert histories()
    assert not histories()
