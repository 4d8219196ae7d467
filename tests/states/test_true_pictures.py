"""What an env changes in its model or its view is in the replay, or a warning says so."""

import importlib
import sys

import gymnasium
import numpy as np
import pytest

from tests.kit import slow, warnings_as
from tests.states.kit import PUCK, Table, frames_of, matches, play
from torchrec_video import Event, Recorder, Replay, read_clips
from torchrec_video.simulators import families, mujoco_reader

mujoco = pytest.importorskip("mujoco")
EPISODES = {"per_episode": True, "format": "png"}


def replayed(folder, env, episodes=2, replay=None, **options):
    with Recorder(
        folder, render=replay or Replay.mujoco(camera=0, size=48), **EPISODES | options
    ) as recorder:
        play(recorder.wrap(env), episodes)
    return frames_of(read_clips(folder))


def rendered(env, episodes=2):
    return play(env, episodes, env.render)


def change_everything(env):
    """One thing after another, each in an episode of its own."""
    model, step = env.model, (env.episode, env.t)
    if step == (1, 0):
        model.site_pos[0] = 0.6, 0.6, 0
    elif step == (2, 1):  # within the episode
        model.geom_rgba[1] = 1, 1, 0, 1
    elif step == (3, 0):
        model.tex_data[:] = 200
    elif step == (4, 0):
        env.compile(PUCK.format("ellipsoid"))
    elif step == (5, 0):
        env.compile(PUCK.format("box") + PUCK.format("sphere").replace("0 0 1", ".5 0 1", 1))
    elif step == (6, 0):
        model.cam_fovy[0] = 80


def test_each_episode_is_drawn_with_its_own_model(tmp_path):
    live = rendered(Table(change_everything), 7)
    assert not any(matches(live[2:-3:3], live[5::3]))
    with warnings_as("error"):
        assert all(matches(replayed(tmp_path, Table(change_everything), 7), live))
    assert len(list(tmp_path.glob("*.mjb"))) == 4  # a state carries the other changes


@pytest.mark.parametrize("mode", ["sync", slow("async")])
def test_a_batch_may_have_a_model_for_each_env(tmp_path, mode):
    def maker(bodies):
        return lambda: Table(lambda env: env.t or env.compile(bodies), steps=9)

    makers = maker(PUCK.format("box")), maker(PUCK.format("sphere") * 2)
    if mode == "sync":
        batch = gymnasium.vector.SyncVectorEnv(makers)
    else:
        batch = gymnasium.vector.AsyncVectorEnv(makers, context="spawn")
    options = {"video_length": 9, "format": "png", "layout": "horizontal"}
    env = Recorder(tmp_path, render=Replay.mujoco(camera=0, size=48), **options).wrap(batch)
    env.reset(), env.step(np.zeros((2, 1)))
    live = batch.render()
    env.close()
    grid = frames_of(read_clips(tmp_path))[1]
    assert matches([grid[:, :48], grid[:, -48:]], live) == [True, True]
    assert matches(live[:1], live[1:]) == [False]


def test_an_events_history_has_the_model_of_its_episode(tmp_path):
    def edit(env):
        if not env.t:
            env.model.tex_data[:] = 60 * env.episode

    options = {"per_episode": False, "event_trigger": Event("terminated", before=5, after=0, per=1)}
    drawn = replayed(tmp_path, Table(edit), 4, **options)
    assert all(matches(drawn, rendered(Table(edit), 4)))


def flash_the_cloth(env):
    """Briefly and late, in a model whose goal moves on every step too."""
    if not (env.t or env.episode):
        env.compile(PUCK.format("box") + '<site size=".01" pos="0 0 -1"/>' * 80)
    env.model.site_pos[0, 1] = env.t % 2
    env.model.tex_data[:] = 200 * (env.t == 95)


def test_a_texture_that_changes_within_an_episode_is_followed_after_one_warning(tmp_path):
    with pytest.warns(UserWarning, match="Replay.*earlier clips may lack it") as caught:
        drawn = replayed(tmp_path, Table(flash_the_cloth, steps=97), 1)
    env = Table(flash_the_cloth, steps=97)
    live = play(env, 1, lambda: env.t > 93 and env.render())
    assert (len(caught), all(matches(drawn[94:], live[94:]))) == (1, True)


@pytest.mark.parametrize("skip", [1, 2])
def test_a_change_on_every_step_ends_in_a_warning_and_in_few_models(tmp_path, monkeypatch, skip):
    monkeypatch.setattr(mujoco_reader, "MAX_MODELS_AN_EPISODE", 2)
    env = Table(lambda env: env.model.tex_data.fill(env.t), steps=9)
    with pytest.warns(UserWarning, match="Replay") as caught:
        replayed(tmp_path, env, 1, skip=skip)
    assert "leaves the rest out" in str(caught[-1].message)
    assert len(list(tmp_path.glob("*.mjb"))) == 3


def test_an_env_whose_camera_is_not_known_is_told_how_to_choose(tmp_path):
    with pytest.warns(UserWarning, match=r"Replay.mujoco\(camera=\)") as caught:
        replayed(tmp_path, Table(), replay=Replay.mujoco(), episode_trigger=False)
    assert len(caught) == 1


def test_a_render_that_edits_the_scene_gets_one_warning(tmp_path):
    class Marked(Table):
        def render(self):
            self.model.site_pos[0] = 1, 0, 0
            return super().render()

    with pytest.warns(UserWarning, match=r"Marked.render\(\) uses site_pos.*Replay") as caught:
        replayed(tmp_path, Marked(), episode_trigger=False)
    assert len(caught) == 1


class Hidden(gymnasium.Wrapper):
    """It shows no way to its model."""

    def __init__(self, table):
        super().__init__(table)
        self.steps, self.physics_data = table.steps, lambda: table.data

    unwrapped = property(lambda self: self)


def test_state_serves_an_env_that_cannot_be_read(tmp_path):
    table = Table()
    replay = Replay.mujoco(table.model, camera=0, size=48, state=lambda env: env.physics_data())
    assert all(matches(replayed(tmp_path, Hidden(table), 1, replay), rendered(Table(), 1)))
    with pytest.raises(TypeError, match="needs the model"):
        Replay.mujoco(state="observation")
    with pytest.raises(ValueError, match="qpos of 7 numbers"):
        replayed(tmp_path, Table(), 1, Replay.mujoco(table.model, state="observation"))


def test_a_given_model_that_changes_gets_a_warning(tmp_path):
    table = Table(change_everything)
    with pytest.warns(UserWarning, match="Replay.*site_pos"):
        replayed(tmp_path, table, 2, Replay.mujoco(table.model, size=8, state=lambda env: env.data))


TOY_FAMILY = """
from torchrec_video.simulators.reader import Reader, Reading
from torchrec_video.simulators.scene import scene_of_model


def reader_for(env):
    return ToyReader() if hasattr(env, "toy") else None


class ToyReader(Reader):
    def read(self, env, step):
        scene = scene_of_model(env.toy[0], {"cameras": [0]})
        return Reading(scene, {}, {"qpos": env.toy[1].qpos.copy()})
"""


def test_a_simulator_takes_one_file(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(TOY_FAMILY)
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    importlib.invalidate_caches()
    table = Table()
    (env := Hidden(table)).toy = table.model, table.data
    drawn = replayed(tmp_path / "videos", env, 1)
    assert sys.modules.pop(f"{families.__name__}.toy")
    assert all(matches(drawn, rendered(Table(), 1)))


@pytest.mark.slow
def test_gymnasiums_contact_points(tmp_path):
    def frames(render, **options):
        env = gymnasium.make("HalfCheetah-v5", render_mode="rgb_array", width=200, height=200)
        renderer = env.unwrapped.mujoco_renderer
        renderer._vopt = options.get("flags", {})
        folder = tmp_path / f"{render is True}{len(options)}"
        env = Recorder(folder, render=render, skip=10, **EPISODES).wrap(env)
        env.reset(seed=0), [env.step(np.zeros(6)) for _ in range(30)], env.close()
        return frames_of(read_clips(folder))[-1:]

    flags = {mujoco.mjtVisFlag.mjVIS_CONTACTPOINT: True}
    drawn = frames(Replay.mujoco(), flags=flags)
    assert matches(drawn, frames(True, flags=flags)) == [True]
    assert matches(drawn, frames(True)) == [False]


def dm_control_both_ways(folder, make, act):
    """Two episodes of two steps, replayed before the env has ever rendered."""

    def run(env, render=lambda: None):
        pictures = []
        for _ in range(2):
            env.reset(), pictures.append(render())
            for step in range(2):
                env.step(act(step)), pictures.append(render())
        return pictures

    with Recorder(folder, render=Replay.mujoco(size=64), **EPISODES) as recorder:
        run(recorder.wrap(make()))
    env = make()
    live = run(env, lambda: env.physics.render(64, 64, 0))
    env.physics.free()
    return frames_of(read_clips(folder)), live


@pytest.mark.slow
def test_dm_controls_colour_of_the_reward(tmp_path):
    suite = pytest.importorskip("dm_control.suite")
    drawn, live = dm_control_both_ways(
        tmp_path,
        lambda: suite.load("cartpole", "balance", {"random": 0}, visualize_reward=True),
        lambda step: np.array([step]),
    )
    assert all(matches(drawn, live))
    assert np.abs(np.int_(drawn) - live).mean() < 0.01 < np.abs(np.int_(live[1]) - live[2]).mean()


@pytest.mark.slow
def test_a_composer_task_that_swaps_its_prop_at_a_reset(tmp_path):
    composer = pytest.importorskip("dm_control.composer")

    class Swap(composer.NullTask):
        def __init__(self):
            super().__init__(composer.Arena())
            self.world, self.kinds = self.root_entity.mjcf_model.worldbody, ["box", "ellipsoid"]
            self.world.add("camera", pos=[0, 0, 3])
            self.prop = self.world.add("geom", size=[0.9, 0.5, 0.2])

        def initialize_episode_mjcf(self, random_state):
            self.prop.type = self.kinds.pop(0) if self.kinds else "box"
            self.world.add("geom", size=[0.1], pos=[0, 1, 0])

    drawn, live = dm_control_both_ways(
        tmp_path, lambda: composer.Environment(Swap()), lambda step: np.zeros(0)
    )
    assert (all(matches(drawn, live)), matches(live[:1], live[-1:])) == (True, [False])
