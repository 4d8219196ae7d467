"""`add_rollout`, flags of any dtype, and stored states. `test_blocks` has random programs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Composite

from tests.kit import Clock, Tape, moments, needs
from torchrec_video import Event, Recorder, Replay, read_clips

STEPS, ENVS = 70, 4


def trajectory(dtype=np.float32):
    """A state is its env and its step. Env 2 falls on step 50."""
    time, env = np.mgrid[:STEPS, :ENVS]
    done = ((time == 50) & (env == 2)).astype(dtype)
    results = {"reward": np.ones((STEPS, ENVS)), "terminated": done, "first": done}
    return np.stack([env, time], -1).astype(np.float32), results


def saved(folder):
    """The arrays of each clip that was not drawn."""
    return [dict(np.load(file)) for file in sorted(folder.rglob("*.npz"))]


def watching(folder, **options):
    fell = Event("terminated", before=10, after=0)
    return Recorder(folder, render=Replay(), event_trigger=fell, **options)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("form", [np.asarray, torch.from_numpy, read_only, list])
@pytest.mark.parametrize("dtype", [bool, np.float32, np.int64, np.uint8])
@pytest.mark.parametrize("way", ["add", "add_rollout"])
def test_a_flag_of_any_dtype_gives_the_clip(way, dtype, form, tmp_path):
    states, results = trajectory(dtype)
    states, results = form(states), {name: form(x) for name, x in results.items()}
    with watching(tmp_path) as recorder:
        if way == "add_rollout":
            recorder.add_rollout(states, **results)
        for step in range(STEPS if way == "add" else 0):
            recorder.add(states[step], **{name: x[step] for name, x in results.items()})
    (clip,) = saved(tmp_path)
    assert clip["state"].tolist() == [[2, time] for time in [*range(40, 50), 49]]
    assert (clip["return"][-1], clip["terminated"][-1]) == (51, True)


def test_an_episode_and_its_clip_run_across_rollouts(tmp_path):
    states, results = trajectory()
    with watching(tmp_path, data="action") as recorder:
        for steps in (slice(0, 45), slice(45, 45), slice(45, None)):
            part = {name: x[steps] for name, x in results.items()}
            recorder.add_rollout(states[steps], policy_values={"action": -states[steps]}, **part)
        assert recorder.stats.events == 1
    (clip,) = saved(tmp_path)
    assert clip["state"][:, 1].tolist() == [*range(40, 50), 49]
    assert clip["action"][:-1, 1].tolist() == [-time for time in range(41, 51)]


def test_pictures_without_flags_are_one_clip():
    frames = torch.zeros(5, 8, 8, 3, dtype=torch.uint8)
    frames[..., 0], frames[..., 2] = 1, torch.arange(5).view(-1, 1, 1)
    with Recorder(tape := Tape()) as recorder:
        recorder.add_rollout(frames)
    assert moments(tape.videos[0]) == [(0, time) for time in range(5)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.ones((ENVS, STEPS))}, "frames has 70 steps, but reward has 4.*time first"),
        ({"values": {"height": np.ones(ENVS)}}, r"values\['height'\] has 4"),
        ({"reward": 1.0}, "needs reward for each step.*call add"),
        ({"frames": print}, "got a function"),
        ({"frames": None}, "needs frames for each step"),
    ],
)
def test_a_rollout_without_time_first_is_refused_before_any_step(change, message, tmp_path):
    states, results = trajectory()
    with watching(tmp_path) as recorder:
        with pytest.raises((TypeError, ValueError), match=message):
            recorder.add_rollout(**{"frames": states} | results | change)
        assert recorder.state_dict()["counters"][0] == 0


def test_add_of_a_whole_trajectory_hints_at_add_rollout(tmp_path):
    states, results = trajectory()
    with watching(tmp_path) as recorder:  # noqa: SIM117
        with pytest.warns(UserWarning, match=r"\[70, 4\].*70 envs with 4 agents.*add_rollout"):
            recorder.add(states, reward=results["reward"], values={"terminated": np.zeros(STEPS)})
    with watching(tmp_path) as recorder:
        recorder.add(states[0])
        with pytest.raises(ValueError, match=r"first frames were of 4 envs.*add_rollout"):
            recorder.add(states, **results)
        recorder.add(states[1], terminated=results["terminated"][1])
        with pytest.raises(ValueError, match="add_rollout"):
            recorder.add(states, **results)


def test_a_when_that_fails_in_a_rollout_is_called_once_for_each_step(tmp_path):
    states, results = trajectory()
    asked = []

    def when(step):
        asked.append(int(step["time"][0]))
        return step["time"] > 1 // (asked[-1] - 40) + 99

    with Recorder(tmp_path, render=Replay(), event_trigger=Event(when)) as recorder:
        with pytest.raises(ValueError, match="ZeroDivisionError"):
            recorder.add_rollout(states, values={"time": states[..., 1]}, **results)
        assert recorder.state_dict()["counters"][0] == 40
    assert asked == list(range(41))


@pytest.mark.parametrize("way", ["add", "add_rollout", "a list of MjData"])
def test_any_object_with_the_fields_of_mjdata_is_a_state(way, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    mujoco = needs("mujoco", "3")
    model = mujoco.MjModel.from_xml_string(
        "<mujoco><worldbody><light pos='0 -2 2'/><camera pos='0 -2 0' xyaxes='1 0 0 0 0 1'/>"
        "<body><joint type='slide' axis='1 0 0'/><geom size='.1' rgba='1 0 0 1'/></body>"
        "</worldbody></mujoco>"
    )
    qpos, reward = np.linspace(-0.5, 0.5, 3).reshape(3, 1, 1), np.ones((3, 1))
    options = {"render": Replay.mujoco(model, camera=0, size=32), "format": "png"}
    with Recorder(tmp_path, per_episode=True, **options) as recorder:
        if way == "add_rollout":
            data = SimpleNamespace(qpos=qpos, mocap_pos=np.zeros((3, 1, 0, 3)), ncon=0)
            recorder.add_rollout(data, reward=reward)
        for step in range(0 if way == "add_rollout" else 3):
            data = mujoco.MjData(model)
            data.qpos[:] = qpos[step, 0]
            state = SimpleNamespace(qpos=qpos[step]) if way == "add" else [data]
            recorder.add(state, reward=reward[step])
    (clip,) = read_clips(tmp_path)
    is_red = clip.frames().float().diff(dim=1)[:, 0] < -50
    places = [columns.nonzero()[:, 1].float().mean().item() for columns in is_red]
    assert places == pytest.approx([5.8, 15.5, 25.2], abs=1)


@pytest.mark.parametrize("state", ["pixels", "robot"])
def test_stored_batches_of_states_give_the_clips_of_a_live_recorder(state, tmp_path):
    def recorder(name):
        fell = Event("terminated", before=4, after=0, limit=1, per=9)
        return Recorder(
            tmp_path / name, render=Replay(state=state), event_trigger=fell, data="action"
        )

    class Robots(Clock):
        def observe(self, rows, size):
            data = super().observe(rows, size)
            return data.set("robot", TensorDict(pose=data["pixels"][:, 0, 0], batch_size=size))

    base = Robots([7, 5])
    spec = base.observation_spec.clone()
    base.observation_spec = spec.set("robot", Composite(pose=spec["pixels"][:, 0, 0], shape=[2]))
    with recorder("live") as live, recorder("stored") as stored:
        data = base.append_transform(live).rollout(30, break_when_any_done=False)
        for batch in data.split(4, -1):
            stored(batch)
    assert len(saved(tmp_path / "live")) == 3
    np.testing.assert_equal(saved(tmp_path / "stored"), saved(tmp_path / "live"))


def test_a_lone_tensor_holds_for_every_step(tmp_path):
    states, results = trajectory()
    times, event = (
        states[..., 1],
        Event(lambda step: step["time"] % 20 == 9, after=0, limit=1, per=1),
    )
    with Recorder(tmp_path, render=Replay(), event_trigger=event, data="gain") as recorder:
        recorder.add_rollout(states, values={"time": times, "gain": torch.tensor(0.5)}, **results)
    assert [(x["state"][-1, 1], x["gain"][-1]) for x in saved(tmp_path)] == [
        (time, 0.5) for time in (9, 29, 49, 69)
    ]
