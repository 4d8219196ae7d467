"""The simulators' own factors, on a fake of their managers. `tests/sims` has the real ones."""

import gc
import math
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.sims.factor_checks import factors_of
from torchrec_video import Event, Recorder, Replay, read_clips, read_episodes
from torchrec_video.simulators.factors import MAX_FACTORS, SimulatorFactors, has_factors
from torchrec_video.steps.factors import Timing

ENVS, NAMES = 4, ["flat", "stairs", "slope"]
RAMP = torch.arange(1.0, ENVS + 1)


class Mjlab:
    """Env `n` falls on step `3 + n` of an episode, and is pushed on every third of them."""

    auto_reset, step_dt, num_envs = True, 0.5, ENVS

    def __init__(self):
        self.time = torch.zeros(ENVS, dtype=torch.long)
        shares = {name: SimpleNamespace(proportion=1.0) for name in NAMES}
        self.generator = SimpleNamespace(curriculum=True, num_cols=6, sub_terrains=shares)
        self.terrain = SimpleNamespace(
            cfg=SimpleNamespace(terrain_type="generator", terrain_generator=self.generator),
            terrain_origins=torch.zeros(99, 3, 3),
            terrain_types=torch.tensor([0, 1, 1, 2]),
            terrain_levels=torch.zeros(ENVS, dtype=torch.long),
        )
        self.scene = SimpleNamespace(terrain=self.terrain)
        self.sim = SimpleNamespace(model=SimpleNamespace())
        self.reward_manager = SimpleNamespace(active_terms=[])
        self.commands = {"twist": torch.zeros(ENVS, 2)}
        self.command_manager = SimpleNamespace(
            active_terms=self.commands.keys(), get_command=self.commands.__getitem__
        )
        self.push = SimpleNamespace(func=None, interval_range_s=(1.5, 1.5), is_global_time=False)
        self.events, self.timers = {"push": self.push}, [torch.full((ENVS,), 1.5)]
        self.event_manager = SimpleNamespace(
            active_terms={"interval": ["push"]},
            get_term_cfg=self.events.__getitem__,
            domain_randomization_fields=vars(self.sim.model).keys(),
            _interval_term_time_left=self.timers,
            env=self,
        )

    def add_event(self, mode, name, func, **params):
        self.event_manager.active_terms.setdefault(mode, []).append(name)
        self.events[name] = SimpleNamespace(func=func, params=params)

    def reset(self):
        return self.time.clone(), {}

    def step(self, action):
        self.time += 1
        self.commands["twist"] = self.commands["twist"] + 1  # a new tensor
        fell = self.time >= RAMP + 2
        self.terrain.terrain_levels += fell
        self.time[fell] = 0
        self.timers[0][:] = 1.5 - self.time % 3 * self.step_dt
        return self.time.clone(), torch.ones(ENVS), fell, fell & False, {}


class Scene(dict):
    terrain = None


class IsaacLab(type("ManagerBasedRLEnv", (Mjlab,), {"__module__": "isaaclab.envs"})):
    def __init__(self):
        super().__init__()
        self.scene = Scene()
        self.scene.terrain = self.terrain
        self.terrain.terrain_origins = torch.zeros(99, 6, 3)

    def randomise_mass(self, mode, asset, backend):
        data = type("Data", (), {"__module__": f"isaaclab_{backend}.assets"})()
        data.body_mass = torch.stack([RAMP, torch.ones(ENVS)], 1)
        self.scene[asset] = SimpleNamespace(data=data)
        event = type("randomize_rigid_body_mass", (), {})()
        self.add_event(mode, asset, event, asset_cfg=SimpleNamespace(name=asset))


def reader(env):
    return SimulatorFactors(env, pytest.fail)


def plain(columns):
    return {
        factor.name: [factor.plain(x) for x in values]
        for group, column in columns.items()
        for factor, values in zip(group.factors, column.T, strict=True)
    }


def physics(env):
    usual = plain(reader(type(env)()).read())
    return {name: x for name, x in plain(reader(env).read()).items() if name not in usual}


def record(env, folder, steps, before_step=lambda step: None):
    fell = Event("terminated", before=2, after=0, limit=4, per=999, name="fell")
    with Recorder(folder, render=Replay(state=lambda env: env.time), event_trigger=fell) as own:
        wrapped = own.wrap(env)
        wrapped.reset()
        for step in range(steps):
            before_step(step)
            wrapped.step(torch.zeros(ENVS))
    return read_episodes(folder)


def test_episodes_and_clips_have_the_factors_from_before_their_last_step(tmp_path):
    table = record(Mjlab(), tmp_path, 90)
    assert len(table["env"]) == 30 + 22 + 18 + 15
    assert list(table["terrain"]) == [NAMES[[0, 1, 1, 2][env]] for env in table["env"]]
    assert table["level"].tolist() == table["episode"].tolist()
    assert table["twist[1]"].tolist() == table["step"].tolist()
    since_push = np.array([math.nan, 0, 0.5, 1])[table["env"]]
    np.testing.assert_array_equal(table["seconds_since_push"], since_push)
    clips = read_clips(tmp_path, undrawn=True)
    assert [factors_of(clip)["terrain"] for clip in clips] == ["flat", "stairs", "stairs", "flat"]


def test_a_column_keeps_its_group_and_outlasts_the_step():
    factors = reader(env := Mjlab())
    with torch.inference_mode():
        columns = factors.read()
    groups, before = list(columns), plain(columns)
    for _ in range(3):
        env.step(None)
    assert plain(columns) == before
    assert list(factors.read()) == groups
    assert plain(factors.read())["level"] == [1, 0, 0, 0]


def test_reading_draws_no_random_number_and_keeps_no_env_alive():
    env = Mjlab()
    env.sim.model.body_mass = RAMP[:, None]
    state, alive, factors = torch.get_rng_state(), weakref.ref(env), reader(weakref.proxy(env))
    assert "body_mass" in plain(factors.read())
    assert torch.equal(torch.get_rng_state(), state)
    del env
    gc.collect()
    assert alive() is None


def test_isaac_lab_shares_its_columns_out_by_proportion():
    env = IsaacLab()
    env.generator.sub_terrains["flat"].proportion = 4.0
    env.terrain.terrain_types = torch.tensor([0, 3, 4, 5])
    assert plain(reader(env).read())["terrain"] == ["flat", "flat", "stairs", "slope"]


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        (Mjlab, {"curriculum": False}, {"terrain_column", "terrain_row"}),
        (IsaacLab, {"curriculum": False}, {"terrain_column", "terrain_row"}),
        (Mjlab, {"curriculum": False, "sub_terrains": {"one": None}}, {"terrain", "terrain_row"}),
        (Mjlab, {"sub_terrains": dict.fromkeys("ab")}, {"terrain_column", "level"}),
        (IsaacLab, {"class_type": "mine:TerrainGenerator"}, {"terrain_column", "level"}),
    ],
)
def test_a_terrain_has_a_name_and_a_level_only_where_they_are_sure(kind, settings, expected):
    env = kind()
    vars(env.generator).update(settings)
    assert {x for x in plain(reader(env).read()) if x.startswith(("terrain", "level"))} == expected


def test_a_plane_and_a_long_command_give_no_factor_and_no_warning():
    env = Mjlab()
    env.terrain.terrain_origins = None
    env.commands.update(motion=torch.zeros(ENVS, 9), height=RAMP[:, None], gait=RAMP.long())
    factors = plain(reader(env).read())
    assert list(factors) == ["twist[0]", "twist[1]", "height", "gait", "seconds_since_push"]
    assert repr((factors["height"][0], factors["gait"][0])) == "(1.0, 1)"


def test_info_is_left_room_however_many_there_are():
    env = Mjlab()
    env.commands.update({name: torch.zeros(ENVS, 7) for name in "abcdef"})
    assert len(plain(reader(env).read())) == MAX_FACTORS


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ({}, {}),
        ({(1, 0): 1, (2, 0): 1}, {"geom_friction": 1}),
        ({(1, 0): 1, (2, 0): 1, (1, 2): 5}, {"geom_friction[0]": 1, "geom_friction[2]": 5}),
        ({(1, 0): 1, (2, 0): 5}, {"geom_friction[1][0]": 1, "geom_friction[2][0]": 5}),
        ({(0, 0): 1, (1, 0): 2, (2, 0): 3, (3, 0): 6, (3, 1): 6}, {"mean_geom_friction": 3}),
    ],
)
def test_physics_are_the_distinct_elements_that_differ_or_their_mean(places, expected):
    env = Mjlab()
    env.sim.model.geom_friction = torch.ones(ENVS, 4, 3)
    env.sim.model.body_subtreemass = env.sim.model.geom_rgba = RAMP[:, None]
    for (geom, axis), scale in places.items():
        env.sim.model.geom_friction[:, geom, axis] = scale * RAMP
    assert physics(env) == {name: (scale * RAMP).tolist() for name, scale in expected.items()}


@pytest.mark.parametrize(("mode", "steps"), [("reset", 1), ("startup", 100)])
def test_physics_are_read_on_every_step_only_if_an_event_can_change_them(mode, steps):
    env = Mjlab()
    env.sim.model.body_mass = RAMP[:, None].clone()
    env.add_event(mode, "mass", SimpleNamespace(model_fields=("body_mass",)))
    (factors := reader(env)).read()
    env.sim.model.body_mass += 1
    masses = [plain(factors.read())["body_mass"][0] for _ in range(steps)]
    assert masses == [1] * (steps - 1) + [2]


def test_isaac_labs_masses_are_left_out_where_reading_them_would_wait():
    env = IsaacLab()
    env.randomise_mass("reset", "robot", "newton")
    assert physics(env) == {"body_mass": RAMP.tolist()}
    env.randomise_mass("startup", "cube", "physx")
    env.randomise_mass("reset", "ball", "physx")
    assert physics(env).keys() == {"robot_body_mass", "cube_body_mass"}


def timers(env):
    columns = reader(env).read().items()
    return [(group.timing, x.tolist()) for group, x in columns if group.step_seconds == 0.5]


def test_a_timer_says_whether_a_reset_restarts_it():
    left, shared, kept, direct, constant = [[1.5]] * ENVS, Mjlab(), IsaacLab(), IsaacLab(), Mjlab()
    shared.push.is_global_time, shared.timers[0] = True, torch.tensor([1.5])
    kept.push.resample_interval_on_reset = False
    del direct.reward_manager
    constant.push.interval_range_s = 0, 0
    assert timers(Mjlab()) == [(Timing.EPISODE_TIMER, left)]
    assert timers(shared) == timers(kept) == timers(direct) == [(Timing.RUN_TIMER, left)]
    assert timers(constant) == []


def test_a_direct_env_has_factors_only_with_events_or_a_terrain():
    env = IsaacLab()
    del env.reward_manager
    assert has_factors(env)
    del env.event_manager
    assert has_factors(env)
    env.scene.terrain = None
    assert not has_factors(env)
    assert not has_factors(None)


@pytest.mark.parametrize("broken_at", [0, 40])
def test_a_factor_that_cannot_be_read_costs_its_column_and_one_warning(tmp_path, broken_at):
    env = Mjlab()

    def break_it(step):
        if step == broken_at:
            env.terrain.terrain_types = torch.zeros(ENVS + 1)

    with pytest.warns(UserWarning, match="leaves out 'terrain'") as caught:
        table = record(env, tmp_path, 90, break_it)
    assert len(caught) == 1
    assert table["level"].tolist() == table["episode"].tolist()
    is_known = [x is not None for x in table.get("terrain", [None] * len(table["step"]))]
    assert is_known == (table["step"] < broken_at).tolist()


def test_a_manager_of_another_version_costs_only_its_own_factors():
    env, warnings = Mjlab(), []
    del env.event_manager._interval_term_time_left, env.terrain.cfg
    factors = SimulatorFactors(env, warnings.append)
    assert list(plain(factors.read())) == list(plain(factors.read())) == ["twist[0]", "twist[1]"]
    assert [x.split("'")[1] for x in warnings] == ["terrain", "seconds_since_push"]
