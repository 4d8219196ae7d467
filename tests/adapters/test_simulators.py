"""`wrap` on envs that behave as the simulators do. `tests/sims` has the real ones."""

import copy
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from tests.kit import GymClock, Tape, gym_vector, moments, needs, picture, story, warnings_as
from torchrec_video import Camera, Event, Label, Recorder
from torchrec_video.compose.canvas import _averaged_by_products


class Robots:
    """A batch in torch ops that reuses its buffers. Env `n` has episodes of `3 + n` steps."""

    render_mode, step_dt = "rgb_array", 0.02

    def __init__(self, num_envs=2, resets_itself=True, gives_final=False):
        self.num_envs, self._resets_itself, self._gives_final = num_envs, resets_itself, gives_final
        self.episode, self.time = torch.zeros(2, num_envs, dtype=torch.uint8)
        self.extras, self.index = {}, torch.arange(num_envs, dtype=torch.uint8)

    def observe(self):
        colours = torch.stack([self.index + 1, self.episode, self.time], 1)
        return {"camera": colours.view(-1, 1, 1, 3).repeat(1, 8, 8, 1)}

    def render(self):
        return self.observe()["camera"][0].numpy()

    def reset(self, seed=None, env_ids=None, options=None):
        envs = slice(None) if env_ids is None else env_ids
        self.episode[envs] += self.time[envs] > 0
        self.time[envs] = 0
        return self.observe(), self.extras

    def step(self, action):
        self.time += 1
        done = self.time >= self.index + 3
        if self._resets_itself and done.any():
            self.extras |= {"final_obs": self.observe()} if self._gives_final else {}
            self.reset(env_ids=done)
        return self.observe(), torch.ones(self.num_envs), done, done & False, self.extras


class IsaacLab2(
    type("ManagerBasedRLEnv", (Robots, gymnasium.Env), {"__module__": "isaaclab.envs"})
):
    """It needs Isaac Sim. Only its package tells that it resets within the step."""


def play(env, steps=8, action=None, **options):
    recorder = Recorder(tape := Tape(), **{"per_episode": True} | options)
    (env := recorder.wrap(env)).reset()
    for _ in range(steps):
        env.step(action)
    env.close()
    return [pair for pair in zip(recorder.dump(), tape.videos, strict=True) if pair[0].complete]


def lengths(clips):
    return sorted((clip.env, clip.episode_length, clip.episode_return) for clip, _ in clips)


@pytest.mark.parametrize("gives_final", [False, True])
def test_isaac_lab_2_gives_a_clip_for_each_envs_camera(gives_final):
    with warnings_as("error"):
        clips = play(IsaacLab2(gives_final=gives_final), in_keys="camera")
    assert lengths(clips) == [(0, 3, 3), (0, 3, 3), (1, 4, 4), (1, 4, 4)]
    for clip, video in clips:
        times = [*range(clip.episode_length), clip.episode_length - (not gives_final)]
        assert story(video) == [[(clip.env, clip.episode, time)] for time in times]
        assert clip.fps == 50


def test_a_batch_of_one_has_a_clip_for_each_episode():
    assert lengths(play(IsaacLab2(1), 12)) == [(0, 3, 3)] * 4


@pytest.mark.parametrize(("envs", "length"), [(None, 3), ([2], 5)])
def test_a_viewport_follows_the_first_chosen_env_and_names_none(envs, length, written):
    clips = play(IsaacLab2(100), 10, envs=envs, overlays=Label("env", "step"), max_size=64)
    assert set(lengths(clips)) == {(None, length, length)}
    assert "#" not in str(written)
    ((clip, video),) = play(IsaacLab2(100), 4, event_trigger=Event("terminated"), per_episode=False)
    assert (clip.env, moments(video)) == (None, [(0, 0), (0, 1), (0, 2), (0, 2)])


@pytest.mark.parametrize("ids", [torch.tensor([1]), [1], slice(1, 2), torch.tensor([False, True])])
@pytest.mark.parametrize("by_position", [False, True])
def test_a_partial_reset_ends_only_those_episodes(ids, by_position):
    recorder = Recorder(Tape(), per_episode=True, in_keys="camera")
    (env := recorder.wrap(Robots(resets_itself=False))).reset()
    env.step(0), env.reset(None, ids) if by_position else env.reset(env_ids=ids)
    env.step(0), env.step(0)
    found = [(c.env, c.episode_length, c.terminated) for c in recorder.dump() if c.complete]
    assert found == [(1, 1, False), (0, 3, True)]


def test_the_info_at_the_first_end_tells_the_mode_and_with_no_sign_a_warning_does():
    with warnings_as("error"):
        assert len(play(Robots(gives_final=True), in_keys="camera")) == 4
    vector = type("Vector", (Robots, gymnasium.vector.VectorEnv), {"close": lambda self: None})
    for env in Robots(), vector():
        if isinstance(env, Robots) and (type(env) is Robots or gymnasium.__version__ >= "1"):
            with pytest.warns(UserWarning, match="autoreset_mode") as caught:
                play(env, in_keys="camera")
            assert len(caught) == 1


@pytest.mark.parametrize("kind", [Robots, IsaacLab2])
def test_the_wrapper_passes_on_attributes_and_survives_a_copy(kind):
    env = Recorder(Tape()).wrap(inner := kind())
    env.step_dt = 0.5
    assert (inner.step_dt, env.num_envs, hasattr(env, "step_async")) == (0.5, 2, False)
    assert isinstance(env, Robots if kind is Robots else gymnasium.Wrapper)
    (twin := copy.deepcopy(env)).reset(), twin.step(0)
    assert (twin.time.tolist(), inner.time.tolist()) == ([1, 1], [0, 0])


def test_rsl_rls_runner_never_resets_and_gets_time_outs_in_the_info():
    def step(self, action):
        observation, reward, done, _, _ = Robots.step(self, action)
        return observation, reward, done.long(), {"time_outs": self.index == 1}

    kind = type("VecEnv", (Robots,), {"__module__": "rsl_rl.env", "step": step})
    recorder = Recorder(Tape(), per_episode=True, in_keys="camera")
    env = recorder.wrap(kind())
    for _ in range(4):
        env.step(0)
    found = [(c.episode_length, c.terminated, c.truncated) for c in recorder.dump() if c.complete]
    assert found == [(3, True, False), (4, False, True)]


@pytest.mark.parametrize("flag", [True, property(lambda self: True)])
def test_auto_reset_may_be_the_classs_or_a_property(flag):
    with warnings_as("error"):
        clips = play(type("Env", (Robots,), {"auto_reset": flag})(), in_keys="camera")
    assert lengths(clips) == [(0, 3, 3), (0, 3, 3), (1, 4, 4), (1, 4, 4)]


def test_an_env_that_is_stepped_past_its_wrapper_gets_a_warning_at_once():
    base = Recorder(Tape()).wrap(IsaacLab2()).unwrapped  # as multi_agent_to_single_agent does
    base.reset()
    with pytest.warns(UserWarning, match="no step has come") as caught:
        base.step(0), base.step(0)
    assert (len(caught), "step" in vars(base), base.time.tolist()) == (1, False, [2, 2])


@pytest.mark.parametrize(
    "options", [{}, {"event_trigger": Event("truncated"), "per_episode": False}]
)
def test_one_env_that_steps_on_after_terminated_gets_a_warning(options):
    with pytest.warns(UserWarning, match="after `terminated`.*wrap outside") as caught:
        play(GymClock(3), 5, 0, **options)
    assert len(caught) == 1


def test_text_in_a_terminal_observation_is_the_ending_episodes():
    class Mission(GymClock):
        observation_space = gymnasium.spaces.Dict(mission=gymnasium.spaces.Text(9))

        def reset(self, **options):
            return super().reset() and {"mission": f"go{self.episode}"}, {}

        def step(self, action):
            return {"mission": f"go{self.episode}"}, *super().step(action)[1:]

    needs("gymnasium", "1.1")
    envs = gymnasium.vector.SyncVectorEnv([lambda: Mission(2)] * 2, autoreset_mode="SameStep")
    clips = play(envs, 4, [0, 0], info={"mission": "observation/mission"})
    assert [clip.info["mission"] for clip, _ in clips] == ["go0", "go0", "go1", "go1"]


@pytest.mark.parametrize("has_reset", [False, True])
def test_add_of_a_viewport_takes_an_event(has_reset):
    camera, recorder = GymClock(9), Recorder(tape := Tape(), event_trigger=Event("terminated"))
    if has_reset:
        recorder.add(camera.render)
    for time in (1, 2, 3):
        camera.step(0)
        recorder.add(camera.render, reward=np.ones(4), terminated=np.full(4, time == 3))
    (clip,) = recorder.dump()
    assert (clip.env, moments(tape.videos[0])[-3:]) == (None, [(0, 1), (0, 2), (0, 3)])


def test_no_picture_in_rgb_array_mode_names_cameras_and_replay():
    (env := IsaacLab2()).render = lambda: None
    with pytest.raises(ValueError, match=r"in_keys=.*Replay"):
        play(env)


@pytest.mark.parametrize("env", [object(), SimpleNamespace(step=lambda _: 7, render=lambda: None)])
def test_an_env_that_cannot_be_read_is_shown_the_add_call(env):
    with pytest.raises(TypeError, match=r"recorder\.add\(frames, reward="):
        Recorder(Tape()).wrap(env).step(0)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (({"a": True, "b": False}, {"a": False, "b": False}), (False, False)),
        (({"a": True, "b": True}, {"a": False, "b": False}), (True, False)),
        (({"a": True, "b": False}, {"a": False, "b": True}), (False, True)),
        (({"a": True, "__all__": False}, {"__all__": False}), (False, False)),
        (({"a": False, "__all__": True}, {}), (True, False)),
    ],
)
@pytest.mark.parametrize("reward", [{"a": 1, "b": 2.5}, np.array([1, 2, 0.5])])
def test_add_takes_dicts_by_agent_and_vector_rewards(flags, expected, reward):
    recorder, frame = Recorder(Tape(), per_episode=True), GymClock(3).draw()
    recorder.add(frame), recorder.add(frame, reward=reward, terminated=flags[0], truncated=flags[1])
    (clip,) = recorder.dump()
    assert (clip.episode_return, clip.terminated, clip.truncated) == (3.5, *expected)


def test_genesis_gives_a_viewport():
    recorder, frames = Recorder(tape := Tape()), (GymClock(3).draw(), None, None, None)
    recorder.add(frames), recorder.add(frames, reward=np.ones(4)), recorder.close()
    assert tape.videos[0].shape == (2, 8, 8, 3)


@pytest.mark.parametrize("way", ["one", "sync", "async"])
def test_the_rate_comes_from_dt(way):
    if way == "async" and not hasattr(gymnasium.Env, "has_wrapper_attr"):
        pytest.skip("a missing attribute would end the worker")
    make = lambda: type("Slow", (GymClock,), {"metadata": {}, "dt": 0.2})(3)  # noqa: E731
    kind = gymnasium.vector.SyncVectorEnv if way == "sync" else gymnasium.vector.AsyncVectorEnv
    env, action = (make(), 0) if way == "one" else (kind([make]), [0])
    assert {clip.fps for clip, _ in play(env, 3, action)} == {5}


def test_rgb_array_list_records_and_keeps_its_own_list():
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array_list")
    ((clip, _),) = play(env, 3, 0, per_episode=False, max_size=64)
    assert (clip.num_frames, len(env.render())) == (4, 4)


def test_the_default_vector_env_of_any_gymnasium():
    envs = gymnasium.vector.SyncVectorEnv([lambda n=n: GymClock(3 + n, n) for n in range(2)])
    with warnings_as("error"):
        clips = play(envs, 7, [0, 0], in_keys="pixels")
    assert lengths(clips) == [(0, 3, 3), (0, 3, 3), (1, 4, 8)]
    assert all(moments(v) == [(c.episode, t) for t in range(len(v))] for c, v in clips)


def test_numpy_to_torch_ends_on_the_final_observation():
    pytest.importorskip("gymnasium", "1.1"), pytest.importorskip("array_api_compat")
    envs = gymnasium.wrappers.vector.NumpyToTorch(gym_vector([3, 4], "NEXT_STEP"))
    recorded = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs.env)
    envs = gymnasium.wrappers.vector.NumpyToTorch(recorded)
    clips = play(envs, 4, torch.zeros(2, dtype=int), in_keys="pixels", info={"r": ("episode", "r")})
    assert [(clip.info["r"], moments(video)[-1]) for clip, video in clips] == [
        (3, (0, 3)),
        (8, (0, 4)),
    ]


def test_dm_control_needs_no_adapter():
    suite = pytest.importorskip("dm_control.suite")
    env = suite.load("cartpole", "balance", {"time_limit": 0.03})
    clips = play(env, 7, [0.0], max_size=32)
    assert [(c.episode_length, c.truncated, c.num_frames, c.fps) for c, _ in clips] == [
        (3, True, 4, 100)
    ] * 2


def test_a_depth_buffer_that_would_be_white_is_drawn_as_depth():
    depth = torch.linspace(0.97, 1, 64).view(8, 8)
    assert picture({"camera_1": depth}, in_keys="camera_1").equal(
        picture({"camera_1": depth}, in_keys=Camera("camera_1", kind="depth"))
    )


def test_packed_colours_name_the_fix_and_the_fix_works():
    packed = torch.from_numpy(np.full((8, 8), 0xFF302010, np.uint32))
    with pytest.raises(ValueError, match=r"view\(torch.uint8\)"):
        picture(packed)
    assert picture(packed.view(torch.uint8).unflatten(-1, (-1, 4)))[0, 0].tolist() == [16, 32, 48]


def test_an_array_that_dlpack_refuses_goes_through_numpy():
    class Sharded:
        def __dlpack_device__(self):
            raise BufferError("only supported for unsharded arrays")

        __dlpack__ = __dlpack_device__

        def __array__(self, dtype=None, copy=None):
            return np.full((2, 8, 8, 3), 9, np.uint8)

    with Recorder(tape := Tape()) as recorder:
        recorder.add(Sharded())
    assert (tape.videos[0].shape, tape.videos[0].max()) == ((1, 8, 16, 3), 9)


def test_shrinking_for_mps_averages_as_elsewhere():
    images = torch.rand(2, 3, 21, 16)
    expected = torch.nn.functional.adaptive_avg_pool2d(images, (8, 7))
    torch.testing.assert_close(_averaged_by_products(images, (8, 7)), expected)
