"""Which prims of Isaac Lab's stage each env is made of.

The stage need not hold every env: without Isaac Sim it has each variant of an asset only once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.simulators.usd_shapes import COLOUR_INPUTS

_VISIBLE_ATTRIBUTES = (
    *("xformOp:scale", "size", "radius", "height", "extent", "primvars:displayColor"),
    *(f"inputs:{name}" for name in COLOUR_INPUTS),
)


class Part(NamedTuple):
    """Such as the robot, or a table."""

    prims: list[Any]  # one for each variant
    variants: np.ndarray  # each env's, or -1 where it lacks this part


def env_parts(scene: Any) -> list[Part]:
    if not scene.cfg.replicate_physics and _holds_every_env(scene):
        return _compared_parts(scene)
    if plan := _plan_of(scene):
        return _planned_parts(scene, plan)
    first = scene.stage.GetPrimAtPath(scene.env_prim_paths[0])
    return [Part([prim], np.zeros(scene.num_envs, int)) for prim in first.GetChildren()]


def env_origins(scene: Any) -> np.ndarray:
    """Of the envs' prims. With a terrain, `scene.env_origins` are only where the robots start."""
    plan = _plan_of(scene)
    origins = plan.positions if plan else getattr(scene, "_default_env_origins", None)
    origins = scene.env_origins if origins is None else origins
    return np.array(origins.cpu() if hasattr(origins, "cpu") else origins, np.float32)


def world_prims(scene: Any) -> Iterator[Any]:
    """What lies outside the envs."""
    prim = scene.stage.GetPseudoRoot()
    for name in scene.env_ns.split("/")[1:]:
        yield from (child for child in prim.GetChildren() if child.GetName() != name)
        prim = prim.GetChild(name)


def _plan_of(scene: Any) -> Any:
    """Isaac Lab 2 has none."""
    plan = getattr(scene, "clone_plan", None)
    return plan if hasattr(plan, "topology") else None


def _holds_every_env(scene: Any) -> bool:
    prims = map(scene.stage.GetPrimAtPath, scene.env_prim_paths)
    return scene.num_envs > 1 and all(prim and prim.GetChildren() for prim in prims)


def _planned_parts(scene: Any, plan: Any) -> list[Part]:
    from isaaclab.cloner import path

    sources = path.get_asset_prototype_paths(plan)
    places, starts = path.get_world_prototype_asset_templates(plan)
    layout, assets = plan.topology.world_prototype_layout, plan.topology.world_prototypes
    parts: dict[str, Part] = defaultdict(lambda: Part([], np.full(scene.num_envs, -1)))
    for kind in np.unique(layout):  # of env. The first range of `starts` is what they all share
        members = range(starts[kind + 1], starts[kind + 2])
        for member in members:
            is_nested = any(places[member].startswith(f"{places[x]}/") for x in members)
            if not is_nested and (prim := scene.stage.GetPrimAtPath(sources[assets[member]])):
                prims, variants = parts[places[member]]
                if prim not in prims:
                    prims.append(prim)
                variants[layout == kind] = prims.index(prim)
    return list(parts.values())


def _compared_parts(scene: Any) -> list[Part]:
    """For a stage in which each env has prims of its own, which an event may have changed."""
    parts: dict[str, Part] = defaultdict(lambda: Part([], np.full(scene.num_envs, -1)))
    known: dict[tuple[str, str], int] = {}
    for env, path in enumerate(scene.env_prim_paths):
        for prim in scene.stage.GetPrimAtPath(path).GetChildren():
            prims, variants = parts[prim.GetName()]
            variants[env] = known.setdefault((prim.GetName(), _appearance(prim)), len(prims))
            if variants[env] == len(prims):
                prims.append(prim)
    return list(parts.values())


def _appearance(root: Any) -> str:
    """Equal for prims that look the same, as far as it can be told without reading large meshes."""
    from pxr import Usd, UsdGeom, UsdPhysics

    found: list[Any] = []
    prims = list(Usd.PrimRange(root))
    bodies = [prim.GetPath() for prim in prims if prim.HasAPI(UsdPhysics.RigidBodyAPI)]
    for prim in prims:
        authored = set(prim.GetAuthoredPropertyNames())
        names = sorted(authored.intersection(_VISIBLE_ATTRIBUTES))
        found += prim.GetTypeName(), prim.GetPrototype()
        found += [(name, prim.GetAttribute(name).Get()) for name in names]
        if "points" in authored and "extent" not in authored:
            found.append(hash(np.asarray(prim.GetAttribute("points").Get()).tobytes()))
        # A state has the place of a body, and so of the prims above it.
        if "xformOpOrder" in authored and not any(x.HasPrefix(prim.GetPath()) for x in bodies):
            found.append(UsdGeom.Xformable(prim).GetLocalTransformation())
    files = {spec.layer.identifier for spec in root.GetPrimStack()}
    return repr((found, sorted(files)))
