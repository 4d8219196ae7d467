"""Which patch of a generated terrain each env starts its episodes on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from torchrec_video.simulators.factor_sources import Copied, Finder, Source, is_isaac_labs
from torchrec_video.steps.factors import FactorGroup
from torchrec_video.stored.episodes import Factor

# The class, or its name where Isaac Lab 3 has not imported it yet.
_ISAAC_LABS_GENERATOR = re.compile(r"\bisaaclab\.terrains\.terrain_generator[.:]TerrainGenerator\b")


def terrain_of(env: Any) -> Any:
    """Return the env's terrain, or `None`. A direct env may keep it outside its scene."""
    terrain = getattr(getattr(env, "scene", None), "terrain", None)
    return getattr(env, "_terrain", None) if terrain is None else terrain


def terrain_finders(env: Any) -> Iterator[tuple[str, Finder]]:
    """Yield the terrain's name and level, or its column and row where those are not sure."""
    terrain = terrain_of(env)
    if getattr(terrain, "terrain_origins", None) is None:  # a plane
        return
    rows, columns = terrain.terrain_origins.shape[:2]
    generator = terrain.cfg.terrain_generator if terrain.cfg.terrain_type == "generator" else None
    if names := _names_of_columns(generator, columns, is_isaac_labs(env)):
        # A column's number is its code. The table merges the columns that have one name.
        yield "terrain", partial(_source, env, Factor("terrain", "text", names), "terrain_types")
    elif columns > 1:
        factor = Factor("terrain_column", "whole")
        yield factor.name, partial(_source, env, factor, "terrain_types")
    # Without a curriculum each patch has a random difficulty, so a row is only a place.
    has_levels = generator is not None and generator.curriculum
    if has_levels or rows > 1:
        factor = Factor("level" if has_levels else "terrain_row", "whole")
        yield factor.name, partial(_source, env, factor, "terrain_levels")


def _source(env: Any, factor: Factor, attribute: str) -> Source:
    return Copied(FactorGroup((factor,)), lambda: getattr(terrain_of(env), attribute), env.num_envs)


def _names_of_columns(generator: Any, columns: int, shares_by_proportion: bool) -> list[str]:
    """Return the name of each column's sub-terrain, or none if they are not sure."""
    if generator is None:
        return []
    kind = getattr(generator, "class_type", None)
    if kind is not None and not _ISAAC_LABS_GENERATOR.search(str(kind)):
        return []  # a generator of the user's may lay them out in any way
    names = list(map(str, generator.sub_terrains))
    if len(names) == 1:
        return names * columns
    if not generator.curriculum:  # each patch is drawn at random, and the draw is not kept
        return []
    if not shares_by_proportion:
        return names if len(names) == columns else []
    if columns != generator.num_cols:
        return []
    # This is the sum in Isaac Lab's `_generate_curriculum_terrains`, with its margin.
    shares = np.array([x.proportion for x in generator.sub_terrains.values()], float)
    ends = np.cumsum(shares / shares.sum())
    return [names[x] for x in np.searchsorted(ends, np.arange(columns) / columns + 0.001, "right")]
