"""Fake robots with the factors of mjlab's Go1 on rough terrain."""

import itertools
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.launch import KnownRobots, SimulatedRobots

TERRAINS = ["flat", "stairs", "stairs_down", "slope", "slope_down", "rough", "waves"]
LEVELS, GEOMS, FEET, BODIES = 10, 64, 4, 15
PUSH_STEPS = 100  # between an env's pushes


class RoughRobots(SimulatedRobots):
    """With a terrain, friction, a centre of mass and a push timer: 12 factors with the command."""

    def __init__(self, envs: int) -> None:
        super().__init__(envs)
        generator = SimpleNamespace(curriculum=True, sub_terrains=dict.fromkeys(TERRAINS))
        self.scene.terrain = SimpleNamespace(
            cfg=SimpleNamespace(terrain_type="generator", terrain_generator=generator),
            terrain_origins=torch.zeros(LEVELS, len(TERRAINS), 3),
            terrain_types=torch.arange(envs) * len(TERRAINS) // envs,
            terrain_levels=torch.randint(LEVELS, (envs,)),
        )

        friction, centres = torch.ones(envs, GEOMS, 3), torch.zeros(envs, BODIES, 3)
        friction[:, -FEET:], centres[:, 1] = torch.rand(envs, 1, 3), torch.rand(envs, 3)
        self.sim.model = SimpleNamespace(geom_friction=friction, body_ipos=centres)

        # The timers of every step are made here, so that a step still costs nothing.
        steps_left = torch.randint(PUSH_STEPS, (envs,)) - torch.arange(PUSH_STEPS)[:, None]
        self.timers = itertools.cycle(((steps_left % PUSH_STEPS + 1) * self.step_dt).unbind())
        push = SimpleNamespace(func=None, interval_range_s=(2.0, 2.0), is_global_time=False)
        self.event_manager = SimpleNamespace(
            active_terms={"interval": ["push_robot"]},
            get_term_cfg=lambda name: push,
            domain_randomization_fields=("geom_friction", "body_ipos"),
            _interval_term_time_left=[next(self.timers)],
        )

    def step(self, action: torch.Tensor) -> tuple[Any, ...]:
        self.event_manager._interval_term_time_left[0] = next(self.timers)
        return super().step(action)


class KnownRoughRobots(RoughRobots, KnownRobots):
    """Of a class that `run` attaches to."""
