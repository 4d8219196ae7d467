"""The shapes that a posed model shows, as the rows of one array."""

from __future__ import annotations

import collections
import copy
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.render.posing import PosedModel, State

# The columns of a row. Its place and its turn, a matrix, are in the world.
PLACE, TURN, SIZE, COLOUR = slice(0, 3), slice(3, 12), slice(12, 15), slice(15, 19)
OPACITY = 18  # 0 for a shape that is not shown
KIND, DATA, TEXTURE, REPEATS, IS_UNIFORM = 19, 20, 21, slice(22, 24), 24
COLUMNS = 25
_UNSET_COLOUR = 0.5, 0.5, 0.5, 1.0  # which gives way to a material's
_RGB_ROLE = 1  # among a material's textures
_USUAL_GROUPS = np.array([1, 1, 1, 0, 0, 0])
_SAME = 1e-4
_MOST_OTHERS = 10_000


class Shown(NamedTuple):
    """What one pose shows."""

    own: np.ndarray  # the indices of the geoms and sites that move, or differ from the model's
    own_rows: np.ndarray
    others: dict[Hashable, np.ndarray]  # tendons and markers, by a key that holds between frames


class ShapeTable:
    """Reads a model's geoms and then its sites, and what else its view shows.

    Attributes:
        bodies: The one of each geom and site.
        is_fixed: For each, whether no state of the data moves it.
        usual_rows: As the model itself has them, and as MuJoCo shows them by default.
    """

    def __init__(self, posed: PosedModel) -> None:
        """Read a model that no state has changed yet."""
        import mujoco

        self._posed, model = posed, posed.model
        self.bodies = np.concatenate([model.geom_bodyid, model.site_bodyid])
        is_still = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
        self.is_fixed = is_still[self.bodies]
        mujoco.mj_kinematics(model, posed.data)
        self.usual_rows = self._rows(_USUAL_GROUPS, _USUAL_GROUPS)
        self._others = mujoco.MjvScene(model, _MOST_OTHERS)
        self._other_options = options = copy.copy(posed.options)
        options.geomgroup[:] = options.sitegroup[:] = options.flexgroup[:] = 0
        options.skingroup[:] = 0

    def name_of(self, index: int) -> str:
        model = self._posed.model
        shape = model.geom(index) if index < model.ngeom else model.site(index - model.ngeom)
        return shape.name or f"shape {index}"

    def read(self, state: State) -> Shown:
        """Return what the pose that is set shows, with this state's markers."""
        options = self._posed.options
        rows = self._rows(options.geomgroup, options.sitegroup)
        differs = ~(np.abs(rows - self.usual_rows) <= _SAME).all(1)
        own = np.flatnonzero(differs | ~self.is_fixed)
        return Shown(own, rows[own], self._read_others(state))

    def _rows(self, geom_groups: np.ndarray, site_groups: np.ndarray) -> np.ndarray:
        model, data = self._posed.model, self._posed.data
        rows = np.empty((len(self.bodies), COLUMNS))
        geoms, sites = rows[: model.ngeom], rows[model.ngeom :]
        geoms[:, DATA], sites[:, DATA] = model.geom_dataid, -1
        for own, prefix, groups in (geoms, "geom", geom_groups), (sites, "site", site_groups):
            fields = "size", "type", "rgba", "matid", "group"
            size, kind, colour, material, group = (getattr(model, f"{prefix}_{x}") for x in fields)
            own[:, PLACE] = getattr(data, f"{prefix}_xpos")
            own[:, TURN] = getattr(data, f"{prefix}_xmat")
            own[:, SIZE], own[:, KIND], own[:, COLOUR] = _three_sizes(size, kind), kind, colour
            by_material = (material >= 0) & (colour == _UNSET_COLOUR).all(1)
            own[by_material, COLOUR] = model.mat_rgba[material[by_material]]
            own[:, OPACITY] *= groups[group.clip(0, len(groups) - 1)] > 0
            own[:, TEXTURE:] = _textures(model)[material]
        return rows

    def _read_others(self, state: State) -> dict[Hashable, np.ndarray]:
        import mujoco

        posed, shapes, everything = self._posed, self._others, mujoco.mjtCatBit.mjCAT_ALL
        options, camera = self._other_options, posed.free_camera
        mujoco.mjv_updateScene(posed.model, posed.data, options, None, camera, everything, shapes)
        posed.add_markers(shapes, state)
        found: dict[Hashable, np.ndarray] = {}
        counts: collections.Counter[Hashable] = collections.Counter()
        for shape in shapes.geoms[: shapes.ngeom]:
            owner = shape.type, shape.objtype, shape.objid
            counts[owner] += 1
            is_mesh = shape.type == int(mujoco.mjtGeom.mjGEOM_MESH)
            data = shape.dataid // 2 if is_mesh else shape.dataid  # every other one is a hull
            columns = shape.pos, shape.mat.ravel(), shape.size, shape.rgba, [shape.type, data]
            found[owner, counts[owner]] = np.concatenate([*columns, [-1, 0, 0, 0]])
        return found


def _three_sizes(size: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """Return half of each shape's extent in x, y and z, without a capsule's ends."""
    import mujoco

    kinds, sizes = mujoco.mjtGeom, size.copy()
    is_sphere = kind == int(kinds.mjGEOM_SPHERE)
    is_long = (kind == int(kinds.mjGEOM_CAPSULE)) | (kind == int(kinds.mjGEOM_CYLINDER))
    sizes[is_sphere], sizes[is_long] = size[is_sphere][:, [0, 0, 0]], size[is_long][:, [0, 0, 1]]
    return sizes


def _textures(model: Any) -> np.ndarray:
    """Return the last columns for each material, and in a last row those for none."""
    columns = model.mat_texid[:, _RGB_ROLE], model.mat_texrepeat, model.mat_texuniform
    return np.vstack([np.column_stack(columns), [-1, 0, 0, 0]])
