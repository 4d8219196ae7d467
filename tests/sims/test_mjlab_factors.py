"""The factors of real Go1s on rough terrain, against a plain loop's."""

import pytest
import torch

from tests.sims.factor_checks import Pushes, assert_clips_have, assert_rows_have, elements, play
from tests.sims.test_mjlab_falls import watching
from torchrec_video import Event

pytestmark = pytest.mark.timeout(900)  # Warp first compiles its kernels


def promote(env, env_ids, command_name):
    """A curriculum that moves every env up, as these episodes are too short to earn it."""
    up = torch.ones(len(env_ids), dtype=torch.bool)
    env.scene.terrain.update_env_origins(env_ids, up, ~up)


def rough_go1s(envs):
    """They are pushed often and soon count as fallen, and the terrain is small."""
    import mjlab.tasks  # noqa: F401
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg("Mjlab-Velocity-Rough-Unitree-Go1")
    cfg.scene.num_envs, cfg.seed, cfg.decimation, cfg.episode_length_s = envs, 0, 2, 0.12
    generator = cfg.scene.terrain.terrain_generator
    generator.num_rows, generator.seed = 3, 0
    generator.sub_terrains = dict(list(generator.sub_terrains.items())[:3])
    cfg.events["push_robot"].interval_range_s = 0.03, 0.15
    cfg.curriculum["terrain_levels"].func = promote
    return ManagerBasedRlEnv(cfg, "cpu")


def test_episodes_and_clips_have_the_factors_from_before_their_last_step(tmp_path):
    base = rough_go1s(6)
    terrain, model, pushes = base.scene.terrain, base.sim.model, Pushes(base, "push_robot")
    names = list(terrain.cfg.terrain_generator.sub_terrains)
    foot = base.sim.mj_model.geom("robot/FR_foot_collision").id
    trunk = base.sim.mj_model.body("robot/trunk").id

    def read():
        return {
            "terrain": [names[x] for x in terrain.terrain_types],
            "level": terrain.terrain_levels.tolist(),
            **elements("twist", base.command_manager.get_command("twist")),
            "seconds_since_push_robot": pushes.seconds_since(),
            **elements("geom_friction", model.geom_friction[:, foot]),
            **elements("body_ipos", model.body_ipos[:, trunk]),
        }

    ended = Event("truncated", before=2, after=0, limit=6, per=999, name="ended")
    with watching(tmp_path, event_trigger=ended, data=None) as recorder:
        seen = play(recorder.wrap(base), 40, read, strength=1.0)
    rows = assert_rows_have(seen, tmp_path)
    assert len(rows) >= 18
    assert any(seen[x["step"] + 1]["level"][x["env"]] != x["level"] for x in rows)
    assert sum(x["seconds_since_push_robot"] > 0 for x in rows) > 2
    assert_clips_have(seen, tmp_path)
