"""`values=`, `terms`, labels and an episode's last state. `tests/sims` has them on real mjlab."""

import copy
import functools
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import ParallelEnv

from tests.kit import (
    AnyModeWrapper,
    Clock,
    GymClock,
    Tape,
    batched,
    needs,
    rare,
    run,
    slow,
    warnings_as,
)
from tests.states.kit import Table, frames_of, play
from torchrec_video import Event, Label, Recorder, Replay, read_clips

FALLS = {"event_trigger": Event("terminated", before=9, after=0, per=1)}
GAP = pytest.approx(np.nan, nan_ok=True)


class ContactSensor:
    primary_names = ("left", "right")

    def __init__(self, env):
        self.env, self.reads = env, 0

    @property
    def data(self):
        self.reads += 1
        return SimpleNamespace(force=self.env.time.view(-1, 1, 1).expand(-1, 2, 3))


class Managed:
    """With mjlab's managers, whose time and command a reset clears. Env `n` falls after `3 + n`."""

    num_envs, step_dt, auto_reset = 2, 0.5, True

    def __init__(self):
        self.time, self.command = torch.zeros(2), torch.zeros(2, 1)
        self.fell = torch.zeros(2, dtype=torch.bool)
        self.scene = SimpleNamespace(sensors={"feet": ContactSensor(self)})
        self.reward_manager = SimpleNamespace(active_terms=["a", "b/c"])
        self.reward_manager._step_reward = torch.zeros(2, 2)
        self.command_manager = SimpleNamespace(active_terms=["go"], get_command=self.get_command)
        self.termination_manager = SimpleNamespace(
            active_terms=["time_out", "fell"],
            get_term=self.get_term,
            get_term_cfg=lambda name: SimpleNamespace(time_out=name == "time_out"),
        )

    def get_command(self, name):
        return self.command

    def get_term(self, name):
        return self.fell

    def _reset_idx(self, envs):
        self.time[envs] = self.command[envs] = 0

    def reset(self):
        self._reset_idx(slice(None))
        return self.time, {}

    def step(self, action):
        self.time += 1
        self.fell[:] = self.time >= torch.tensor([3, 4])
        self.reward_manager._step_reward[:] = self.time[:, None] * torch.tensor([2, 4])
        self.reward_buf = 3 * self.time
        self.command += 10
        if self.fell.any():
            self._reset_idx(self.fell.nonzero().flatten())
        return self.time, self.reward_buf, self.fell, self.fell & False, {"log": {"x": 1.0}}


def clips_of(folder, env, steps=12, **options):
    options = {"render": Replay(state=lambda env: env.time)} | options
    with Recorder(folder, **options) as recorder:
        (env := recorder.wrap(env)).reset()
        for _ in range(steps):
            env.step(torch.zeros(2, 1))
    return [clip for clip in read_clips(folder, undrawn=True) if clip.complete]


@pytest.mark.parametrize("schedule", [FALLS, {"per_episode": True}])
def test_states_values_and_terms_end_on_the_fall(tmp_path, schedule):
    options = {"values": lambda env: {"t": env.time}, "data": ["terms", "t"], "info": {"t": "t"}}
    with warnings_as("error"):
        clips = clips_of(tmp_path, Managed(), 72, **options, **schedule)
    assert len(clips) == 24 + 18
    for clip in clips:
        data, times = {k: x.tolist() for k, x in clip.data().items()}, [*range(4 + clip.env)]
        assert (data["state"], data["t"][1:], clip.info) == (times, times[1:], {"t": times[-1]})
        assert data["terms/reward/a"] == [GAP, *times[1:]]
        assert (
            np.add(data["terms/reward/a"], data["terms/reward/b/c"])[1:].tolist()
            == data["reward"][1:]
        )
        assert data["terms/termination/fell"] == data["terminated"]
        assert data["terms/command/go"][1:] == [[10 * t] for t in times[:-1]]
        assert data["terms/contact/feet"][1:] == [[[t] * 3] * 2 for t in times[1:]]
        assert "terms/termination/time_out" not in data
        assert clip.labels() == {"terms/contact/feet": ["left", "right"]}


def test_a_grid_shows_each_envs_fall_and_then_its_next_episode(tmp_path):
    (clip,) = clips_of(tmp_path, Managed(), 5, video_length=6)
    assert clip.data()["state"].T.tolist() == [[0, 1, 2, 3, 1, 2], [0, 1, 2, 3, 4, 1]]


def test_only_what_is_named_is_read_and_a_star_names_no_term(tmp_path):
    event = Event("terms/termination", after=0, name="fell")
    options = {"event_trigger": event, "data": "*", "info": {"c": "terms/reward/b/c"}}
    first, *_ = clips_of(tmp_path, env := Managed(), **options)
    assert (first.cause, first.info, env.scene.sensors["feet"].reads) == ("fell", {"c": 6}, 0)
    assert not any(name.startswith("terms") for name in first.data())


def test_a_function_names_a_term_by_asking_for_it(tmp_path):
    seen = []

    def pressed(step):
        seen.append(step["terms"]["command"]["go"][0].item())
        return step["terms/contact/feet"][:, 0, 0] == 3

    clips = clips_of(tmp_path, Managed(), 4, event_trigger=Event(pressed, after=0))
    assert (seen, [clip.data()["state"][-1] for clip in clips]) == ([0, 10, 20, 0], [3, 3])


def test_a_function_gets_a_whole_group_of_which_another_option_names_a_part(tmp_path):
    event = Event(lambda step: sum(step["terms"]["reward"].values()) != step["reward"])
    assert clips_of(tmp_path, Managed(), event_trigger=event, data="terms/reward/a") == []


@pytest.mark.parametrize(
    ("term", "expected"), [("contact/feet", [3, 4]), ("command/go", [20, 30]), ("reward/a", [3, 4])]
)
@pytest.mark.parametrize("asker", ["event", "success"])
def test_a_term_that_is_first_asked_for_at_a_fall_has_that_steps_value(
    tmp_path, asker, term, expected
):
    seen = []

    def when(step):
        if step["terminated"].any():
            seen.append(step[f"terms/{term}"][step["terminated"]].mean().item())
        return step["truncated"]

    options = {"event_trigger": Event(when)} if asker == "event" else {"success": when}
    clips_of(tmp_path, Managed(), 4, **options)
    assert seen == expected


@pytest.mark.parametrize("key", ["terms/termination/fell_ovr", ("terms", "terminaton", "fell")])
@pytest.mark.parametrize("asker", ["event", "success"])
def test_a_misspelt_term_is_an_error_at_the_first_step_with_the_true_names(tmp_path, asker, key):
    options = {"event_trigger": Event(key)} if asker == "event" else {"success": key}
    with Recorder(tmp_path, render=Replay(state=lambda env: env.time), **options) as recorder:
        (env := recorder.wrap(Managed())).reset()
        with pytest.raises(ValueError, match="'terms/termination/fell'"):
            env.step(torch.zeros(2, 1))


def test_a_cause_that_isaac_lab_keeps_into_the_next_episode_is_no_new_fall(tmp_path):
    manager = (env := Managed()).termination_manager
    manager._term_dones, manager.terminated = torch.zeros(2, dtype=torch.bool), env.fell
    manager.get_term = lambda name: manager._term_dones.logical_or_(env.fell)
    clips = clips_of(tmp_path, env, event_trigger=Event("terms/termination", after=0, per=1))
    assert sorted(clip.episode_length for clip in clips) == [3, 3, 3, 3, 4, 4, 4]


def test_an_action_repeat_inside_the_recorder_gets_a_warning(tmp_path):
    class Repeating(Managed):
        common_step_counter = 0

        def step(self, action):
            self.common_step_counter += 2
            return super().step(action)

    with pytest.warns(UserWarning, match="repeats actions"):
        clips_of(tmp_path, Repeating(), data="terms", **FALLS)


def test_an_env_may_use_the_names_of_a_batch_or_a_manager_for_other_things(tmp_path):
    env = GymClock(2)
    env.reward_manager = env.envs = object()
    options = {"render": False, "data": ["action", "*ion"], "success": lambda step: True}
    event = Event("terms/termination", after=0)
    with warnings_as("error"):
        (clip,) = clips_of(tmp_path, env, 2, event_trigger=event, **options)
    assert (clip.cause, clip.success) == ("terminated", True)


@pytest.mark.parametrize("fault", ["gone", "other scale", "other shape"])
def test_a_manager_of_another_version_costs_one_entry_and_a_warning(tmp_path, fault):
    env, lost = Managed(), "terms/reward"
    if fault == "gone":
        env.command_manager.get_command, lost = None, "terms/command/go"
    elif fault == "other scale":
        env.step_dt = 0.25
    else:
        env.reward_manager.active_terms = ["a"]
    with pytest.warns(UserWarning, match=f"'{lost}' cannot be read|leaves out 'go'") as caught:
        first, *_ = clips_of(tmp_path, env, data="terms", **FALLS)
    groups = {name.split("/")[1] for name in first.data() if name.startswith("terms/")}
    warnings = 2 if fault == "gone" else 1  # the table of episodes loses the command too
    assert (len(caught), len(groups), lost.split("/")[1] in groups) == (warnings, 3, False)


def test_the_batchs_averages_are_not_offered_as_one_envs(tmp_path):
    with pytest.warns(UserWarning, match="choose from") as caught:
        clips_of(tmp_path, Managed(), data="rewards", **FALLS)
    assert "log" not in str(caught[0].message)
    with pytest.warns(UserWarning, match="averages over its whole batch"):
        clips_of(tmp_path, Managed(), data="log", **FALLS)


def test_stacked_recorders_both_end_on_the_fall_and_a_copy_of_the_env_is_its_own(tmp_path):
    inner = Recorder(tmp_path / "inner", render=Replay(state=lambda env: env.time), **FALLS)
    base = Managed()
    base.unwrapped = base
    outer = clips_of(tmp_path / "outer", inner.wrap(base), 4, per_episode=True)
    inner.close()
    for clips in outer, read_clips(tmp_path / "inner", undrawn=True):
        assert [clip.data()["state"].tolist() for clip in clips] == [[0, 1, 2, 3], [0, 1, 2, 3, 4]]
    (twin := copy.deepcopy(base)).reset()
    assert (twin.time.tolist(), base.time.tolist()) == ([0, 0], [1, 0])


def test_an_envs_own_terms_stay(tmp_path):
    env = Managed()
    env.step = lambda action: (*Managed.step(env, action)[:4], {"terms": {"mine": env.fell}})
    first, *_ = clips_of(tmp_path, env, data="*", event_trigger=Event("terms", after=0))
    assert (first.cause, "terms/mine" in first.data()) == ("mine", True)


def test_in_torchrl_terms_are_terminated_and_values_join_the_step(tmp_path, written):
    events = [
        Event("terms/termination", after=0, name="fell"),
        Event(lambda step: (step["own", "t"] == 2) & ~step["terms", "termination", "terminated"]),
    ]
    options = {"data": ["terms", "own"], "overlays": Label("own/t"), "event_trigger": events}
    values = lambda env: {"own": {"t": torch.tensor(env.time)}}  # noqa: E731
    run(
        Clock([3], side=96).append_transform(
            recorder := Recorder(tmp_path, values=values, **options)
        ),
        3,
    )
    clips = {clip.event: clip for clip in recorder.dump()}
    assert (clips["fell"].cause, clips["event"].event_frame) == ("terminated", 2)
    assert clips["fell"].data()["own/t"].tolist() == [0, 1, 2, 3]
    assert clips["fell"].data()["terms/termination/terminated"].tolist() == [0, 0, 0, 1]
    assert written[-1][0].endswith("3")


@pytest.mark.slow
def test_a_parallel_env_is_not_asked_for_managers(tmp_path):
    fell = Event("terms/termination", after=0, name="fell")
    recorder = Recorder(tmp_path, event_trigger=fell, data="terms")
    run(env := batched(ParallelEnv, [2, 9]).append_transform(recorder), 4)
    env.close()
    assert {(clip.env, clip.cause) for clip in read_clips(tmp_path)} == {(0, "terminated")}


def clocks(kind):
    makers = [functools.partial(GymClock, length, at) for at, length in enumerate([2, 3, 2])]
    if kind.endswith("VecEnv"):
        return getattr(pytest.importorskip("stable_baselines3.common.vec_env"), kind)(makers)
    needs("gymnasium", "1.1")
    workers = {"context": "spawn"} if kind == "AsyncVectorEnv" else {}
    return getattr(gymnasium.vector, kind)(makers, autoreset_mode="SameStep", **workers)


def clips_with_times(folder, kind, **options):
    """Returns the clips of six steps, and the counts of steps that had the time 0 and 2."""

    def values(batch):
        times = np.array(batch.get_attr("time"))
        return {"t": times.astype(float), "whole": times}

    events = [Event(lambda step, t=t: step["t"] == t, name=f"at {t}") for t in (0, 2)]
    options |= {"data": ["t", "whole"], "info": {"t": "t"}, "in_keys": "pixels"}
    options["event_trigger"] = [*events, *options.get("event_trigger", [])]
    with Recorder(folder, values=values, **options) as recorder:
        (envs := recorder.wrap(clocks(kind))).reset()
        for _ in range(6):
            envs.step(np.zeros(3, int))
    envs.close()
    clips = [x for x in read_clips(folder) if x.complete and x.event in (None, "event")]
    return clips, recorder.stats.counts


@pytest.mark.parametrize("kind", ["SyncVectorEnv", "DummyVecEnv"])
@pytest.mark.parametrize(
    "schedule",
    [{"per_episode": True, "episode_trigger": 1}, {"event_trigger": [Event("terminated", per=1)]}],
)
def test_values_are_the_last_ones_where_a_batch_resets_in_the_step(tmp_path, kind, schedule):
    clips, counts = clips_with_times(tmp_path, kind, **schedule)
    assert (len(clips), counts["at 0"], counts["at 2"]) == (8, 0, 8)
    for clip in clips:
        data, times = clip.data(), [*range(3 + clip.env % 2)]
        assert data["t"][1:].tolist() == data["whole"][1:].tolist() == times[1:]
        assert clip.info == {"t": times[-1]}


@pytest.mark.parametrize("kind", [slow("AsyncVectorEnv"), rare("SubprocVecEnv")])
def test_values_are_a_gap_where_a_worker_has_reset_its_env(tmp_path, kind):
    (first, *_), counts = clips_with_times(tmp_path, kind, per_episode=True, episode_trigger=1)
    data = {name: array.tolist() for name, array in first.data().items()}
    assert (data["t"], data["whole"], first.info) == ([0, 1, GAP], [0, 1, 0], {})
    assert data["t.present"] == data["whole.present"] == [True, True, False]
    assert counts == {"at 2": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": {"a": 1}}, "function of the base env"),
        ({"values": lambda env: env.time}, "mapping of arrays"),
        ({"values": lambda env: {"a": np.zeros(3)}}, "envs first"),
        ({"labels": ["hip"]}, "labels must be like"),
        ({"labels": {"action": "hip"}}, "must be a list"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        clips_of(tmp_path, Managed(), **options, **FALLS)


def test_add_has_no_env_for_values():
    with pytest.raises(ValueError, match=r"add\(values=\)"):
        Recorder(Tape(), values=lambda env: {}).add(np.zeros((8, 8, 3)))


def test_labels_are_saved_unless_they_do_not_fit(tmp_path):
    labels = {"action": np.array(["hip"]), ("terms", "command", "go"): ["x", "y"]}
    with pytest.warns(UserWarning, match=r"'terms/command/go'\] has 2 names"):
        first, *_ = clips_of(
            tmp_path, Managed(), data=["action", "terms/command"], labels=labels, **FALLS
        )
    assert first.labels() == {"action": ["hip"]}


def hopper():
    return gymnasium.make("Hopper-v5", terminate_when_unhealthy=False, max_episode_steps=3)


def batch_of(kind):
    if kind in ("DummyVecEnv", "SubprocVecEnv"):
        (
            envs := getattr(pytest.importorskip("stable_baselines3.common.vec_env"), kind)(
                [hopper] * 2
            )
        ).seed(0)
        return envs, {}
    workers = {"context": "spawn"} if kind == "AsyncVectorEnv" else {}
    envs = getattr(gymnasium.vector, kind)([hopper] * 2, autoreset_mode="SameStep", **workers)
    return envs, {"seed": 0}


@pytest.mark.parametrize(
    "schedule", [{"event_trigger": Event("truncated", per=1)}, {"per_episode": True}]
)
@pytest.mark.parametrize(
    "kind", ["SyncVectorEnv", "DummyVecEnv", slow("AsyncVectorEnv"), slow("SubprocVecEnv")]
)
def test_a_mujoco_batch_that_resets_in_the_step_gives_the_last_state(
    tmp_path, monkeypatch, kind, schedule
):
    pytest.importorskip("mujoco"), needs("gymnasium", "1.1")

    def observations(envs, seed):
        envs.reset(**seed)
        found = [envs.step(np.ones((2, 3)))[0].tolist() for _ in range(9)]
        envs.close()
        return found

    recorder = Recorder(
        tmp_path, render=Replay.mujoco(), data=["observation", "action"], **schedule
    )
    monkeypatch.setattr(recorder._recording._drawing, "start", lambda: None)
    envs, seed = batch_of(kind)
    assert observations(recorder.wrap(envs), seed) == observations(*batch_of(kind))
    clips = [clip for clip in read_clips(tmp_path, undrawn=True) if clip.complete]
    assert len(clips) == 6
    for clip in clips:
        data = clip.data()
        assert data["state/qpos"][:, 1:].tolist() == data["observation"][:, :5].tolist()
        assert clip.labels()["action"] == clip.labels()["state/qpos"][3:]
        assert clip.labels()["action"] == ["thigh_joint", "leg_joint", "foot_joint"]


def test_so_does_one_under_two_recorders_whose_steps_differ(tmp_path):
    pytest.importorskip("mujoco"), needs("gymnasium", "1.1")
    envs, seed = batch_of("SyncVectorEnv")
    for steps in 0, 1000:
        options = {"render": Replay.mujoco(), "data": "observation", "per_episode": True}
        recorder = Recorder(tmp_path / str(steps), **options)
        recorder.load_state_dict({"counters": torch.tensor([steps, 0])})
        recorder._recording._drawing.start = lambda: None
        envs = recorder.wrap(envs)
    envs.reset(**seed), [envs.step(np.ones((2, 3))) for _ in range(6)], envs.close()
    for clip in (clips := [x for x in read_clips(tmp_path, undrawn=True) if x.complete]):
        assert (
            clip.data()["state/qpos"][:, 1:].tolist() == clip.data()["observation"][:, :5].tolist()
        )
    assert len(clips) == 8


def test_so_does_one_in_torchrl(tmp_path, monkeypatch):
    pytest.importorskip("mujoco"), needs("gymnasium", "1.1")

    recorder = Recorder(tmp_path, render=Replay.mujoco(), data="observation", per_episode=True)
    monkeypatch.setattr(recorder._recording._drawing, "start", lambda: None)
    run(env := AnyModeWrapper(batch_of("SyncVectorEnv")[0]).append_transform(recorder), 6)
    env.close()
    for clip in (clips := [x for x in read_clips(tmp_path, undrawn=True) if x.complete]):
        assert np.allclose(clip.data()["state/qpos"][:, 1:], clip.data()["observation"][:, :5])
    assert len(clips) == 4


def test_a_function_gives_points_and_arrows_that_are_stored_and_drawn(tmp_path):
    pytest.importorskip("mujoco")

    def markers(env):
        return {"goal": np.array([[0.8, 0.8, 0.5], [np.nan] * 3]), "push": [-1, -0.8, 0.5, 2, 0, 0]}

    def drawn(name, markers):
        replay = Replay.mujoco(camera=0, size=200, markers=markers)
        with Recorder(tmp_path / name, render=replay, per_episode=True, format="png") as recorder:
            play(recorder.wrap(Table()), 1)
        return read_clips(tmp_path / name)

    marked, plain = drawn("marked", markers), drawn("plain", False)
    rows, columns = np.nonzero((frames_of(marked)[2] != frames_of(plain)[2]).any(2))
    pixels_a_metre = 100 / np.tan(np.pi / 8) / 2.5
    goal, push = columns[rows < 100], columns[rows > 100]
    assert goal.mean() == pytest.approx(100 + 0.8 * pixels_a_metre, abs=2)
    assert [push.min(), push.max()] == pytest.approx(
        [100 - pixels_a_metre, 100 + pixels_a_metre], abs=10
    )
    assert marked[0].data()["state/markers/push"].shape == (3, 6)
    with pytest.raises(ValueError, match=r"'goal' has \[2\] numbers"):
        drawn("bad", lambda env: {"goal": np.zeros(2)})


class LazyContactSensor:
    """As in Isaac Lab 2, each read of `data` looks for outdated envs, which waits for a GPU."""

    def __init__(self, env):
        self.env, self.waits, self._is_outdated = env, 0, torch.ones(2, dtype=torch.bool)

    def update(self):
        self._is_outdated[:] = True

    reset = update

    def _update_outdated_buffers(self):
        self.waits += 1
        if self._is_outdated.any():
            self._data = SimpleNamespace(net_forces_w=self.env.time.view(-1, 1).clone())
            self._is_outdated[:] = False

    @property
    def data(self):
        self._update_outdated_buffers()
        return self._data


class WithLazySensor(Managed):
    def __init__(self, reads_it):
        super().__init__()
        self.sensor = self.scene.sensors["feet"] = LazyContactSensor(self)
        self.reads_it, self.unwrapped = reads_it, self

    def step(self, action):
        self.time += 1
        self.sensor.update()
        if self.reads_it:
            assert self.sensor.data
        self.reward_buf, self.fell[:] = self.time * 0, self.time >= 3
        if self.fell.any():
            self._reset_idx(self.fell)
            self.sensor.reset()
        return self.time, self.reward_buf, self.fell, self.fell & False, {}


@pytest.mark.parametrize("env_reads_it", [False, True])
def test_two_recorders_read_a_lazy_sensor_only_if_its_env_has_not(tmp_path, env_reads_it):
    env, options = WithLazySensor(env_reads_it), FALLS | {"data": "terms/contact"}
    with Recorder(tmp_path / "a", render=Replay(state=lambda env: env.time), **options) as inner:
        clips = clips_of(tmp_path / "b", inner.wrap(env), 30, **options)
    assert env.sensor.waits <= 30 + 2  # each recorder's first read
    assert {str(clip.data()["terms/contact/feet"][1:, 0]) for clip in clips} == {"[1. 2. 3.]"}


@pytest.mark.parametrize("way", ["trigger", "start", "start within the step"])
def test_an_idle_recorder_reads_nothing_and_its_clips_still_end_on_the_fall(tmp_path, way):
    def start_and_step(action):
        del env.step
        recorder.start()
        return env.step(action)

    env, reads = Managed(), []
    replay = Replay(state=lambda env: reads.append("state") or env.time)
    trigger = (lambda step: step == 41) if way == "trigger" else False
    options = {"step_trigger": trigger, "video_length": 4, "data": "terms", "envs": 1}
    with Recorder(tmp_path, render=replay, **options) as recorder:
        (wrapped := recorder.wrap(env)).reset()
        reads.clear()
        for step in range(45):
            if step == 40 and way == "start within the step":
                env.step = start_and_step
            if step == 41:
                assert (reads, env.scene.sensors["feet"].reads) == ([], 0)
                if way == "start":
                    recorder.start()
            wrapped.step(torch.zeros(2, 1))
    data = read_clips(tmp_path, undrawn=True)[0].data()
    assert data["state"].tolist() == data["terms/reward/a"].tolist() == [3, 1, 2, 3]
    assert data["terms/command/go"][:, 0].tolist() == [20, 0, 10, 20]


def test_a_copy_of_a_recorded_env_steps_itself_and_close_takes_the_hooks_away(tmp_path):
    class Own(Managed):
        def _reset_idx(self, envs):
            super()._reset_idx(envs)

    env, plain = Own(), vars(Own)["_reset_idx"]
    attributes = set(vars(env))
    recorder = Recorder(tmp_path, render=Replay(state=lambda env: env.time), **FALLS)
    (wrapped := recorder.wrap(env)).reset(), wrapped.step(None)
    twin = copy.copy(env)
    twin.time = torch.full((2,), 9.0)
    twin._reset_idx(slice(None))
    assert (twin.time.tolist(), env.time.tolist()) == ([0, 0], [1, 1])
    assert set(vars(env)) - {"reward_buf"} == attributes
    assert vars(Own)["_reset_idx"] is not plain
    wrapped.close()
    assert vars(Own)["_reset_idx"] is plain
