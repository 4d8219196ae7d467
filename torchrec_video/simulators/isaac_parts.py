"""Which prims of Isaac Lab's stage each env is made of.

The stage need not hold every env: without Isaac Sim it has each variant of an asset only once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchrec_video.simulators.usd_shapes import COLOUR_INPUTS

if TYPE_CHECKING:
    from pxr import Usd

_VISIBLE_ATTRIBUTES = (
    *("xformOp:scale", "size", "radius", "height", "extent", "primvars:displayColor"),
    *(f"inputs:{name}" for name in COLOUR_INPUTS),
)


class Part(NamedTuple):
    """Holds the variants of one thing in an env, such as the robot or a table."""

    prims: list[Usd.Prim]  # one for each variant
    variants: np.ndarray  # each env's, or -1 where it lacks this part


def env_parts(scene: Any) -> list[Part]:
    """Return the parts that the envs are made of."""
    if not scene.cfg.replicate_physics and _holds_every_env(scene):
        return _compared_parts(scene)
    if plan := _plan_of(scene):
        return _planned_parts(scene, plan)
    first = scene.stage.GetPrimAtPath(scene.env_prim_paths[0])
    return [Part([prim], np.zeros(scene.num_envs, int)) for prim in first.GetChildren()]


def env_origins(scene: Any) -> np.ndarray:
    """Return where the envs' prims stand, as `[envs, 3]` float32."""
    if plan := _plan_of(scene):
        origins = plan.positions
    else:
        origins = getattr(scene, "_default_env_origins", None)
    if origins is None:
        origins = scene.env_origins  # with a terrain, these are only where the robots start
    if hasattr(origins, "cpu"):
        origins = origins.cpu()
    return np.array(origins, np.float32)


def world_prims(scene: Any) -> Iterator[Usd.Prim]:
    """Yield the topmost prims that lie outside the envs."""
    prim = scene.stage.GetPseudoRoot()
    for name in scene.env_ns.split("/")[1:]:
        yield from (child for child in prim.GetChildren() if child.GetName() != name)
        prim = prim.GetChild(name)


def _plan_of(scene: object) -> Any:
    """Return the plan by which the envs were cloned, or `None`, as in Isaac Lab 2."""
    plan = getattr(scene, "clone_plan", None)
    return plan if hasattr(plan, "topology") else None


def _holds_every_env(scene: Any) -> bool:
    """Say whether there are several envs, and the stage has prims for each."""
    prims = map(scene.stage.GetPrimAtPath, scene.env_prim_paths)
    return scene.num_envs > 1 and all(prim and prim.GetChildren() for prim in prims)


def _planned_parts(scene: Any, plan: Any) -> list[Part]:
    """Return the parts as the plan of cloning lays them out."""
    from isaaclab.cloner import path

    sources = path.get_asset_prototype_paths(plan)
    places, starts = path.get_world_prototype_asset_templates(plan)
    layout = plan.topology.world_prototype_layout
    assets = plan.topology.world_prototypes
    parts: dict[str, Part] = defaultdict(lambda: Part([], np.full(scene.num_envs, -1)))
    for kind in np.unique(layout):  # of env. The first range of `starts` is what they all share
        members = range(starts[kind + 1], starts[kind + 2])
        for member in members:
            is_nested = any(places[member].startswith(f"{places[x]}/") for x in members)
            if is_nested:
                continue
            prim = scene.stage.GetPrimAtPath(sources[assets[member]])
            if not prim:
                continue
            part = parts[places[member]]
            if prim not in part.prims:
                part.prims.append(prim)
            part.variants[layout == kind] = part.prims.index(prim)
    return list(parts.values())


def _compared_parts(scene: Any) -> list[Part]:
    """Return the parts by comparing each env's own prims, which an event may have changed."""
    parts: dict[str, Part] = defaultdict(lambda: Part([], np.full(scene.num_envs, -1)))
    variants: dict[tuple[str, str], int] = {}  # by a part's name and appearance
    for env, path in enumerate(scene.env_prim_paths):
        for prim in scene.stage.GetPrimAtPath(path).GetChildren():
            part = parts[prim.GetName()]
            key = prim.GetName(), _appearance(prim)
            if key not in variants:
                variants[key] = len(part.prims)
                part.prims.append(prim)
            part.variants[env] = variants[key]
    return list(parts.values())


def _appearance(root: Usd.Prim) -> str:
    """Return a text that is equal for prims that look the same.

    That holds as far as it can be told without reading large meshes.
    """
    from pxr import Usd, UsdGeom, UsdPhysics

    found: list[object] = []
    prims = list(Usd.PrimRange(root))
    bodies = [prim.GetPath() for prim in prims if prim.HasAPI(UsdPhysics.RigidBodyAPI)]
    for prim in prims:
        authored = set(prim.GetAuthoredPropertyNames())
        names = sorted(authored.intersection(_VISIBLE_ATTRIBUTES))
        found += [prim.GetTypeName(), prim.GetPrototype()]
        found += [(name, prim.GetAttribute(name).Get()) for name in names]
        if "points" in authored and "extent" not in authored:
            found.append(hash(np.asarray(prim.GetAttribute("points").Get()).tobytes()))
        # A state has the place of a body, and so of the prims above it.
        if "xformOpOrder" in authored and not any(x.HasPrefix(prim.GetPath()) for x in bodies):
            found.append(UsdGeom.Xformable(prim).GetLocalTransformation())
    files = {spec.layer.identifier for spec in root.GetPrimStack()}
    return repr((found, sorted(files)))
