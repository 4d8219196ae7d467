"""Adding a task's goals, arrows and reference poses to a MuJoCo scene, in the drawing process."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from torchrec_video.simulators.scene import MarkerView, View

Colour = Sequence[float]
Parts = dict[str, np.ndarray]  # the arrays of one of a task's markers, by the name of their part
_ARROW_WIDTH = 0.015
# As in mjlab: the command is dark, and what the robot does is bright.
_COMMANDED = (0.2, 0.2, 0.6, 0.6), (0.2, 0.6, 0.2, 0.6)  # forwards, and turning
_ACTUAL = (0.0, 0.6, 1.0, 0.7), (0.0, 1.0, 0.4, 0.7)
_USERS_COLOURS = (1, 0.5, 0, 1), (0.9, 0.1, 0.9, 1), (1, 0.9, 0.1, 1), (0.1, 0.9, 0.9, 1)
_USERS_RADIUS = 0.015  # of the model's extent


class Markers:
    """For one scene. The simulator's are in a state's `task`, and the user's in its `markers`."""

    def __init__(self, model: Any, view: View) -> None:
        self._model, self._described = model, view.get("markers", ())
        self._ghosts: dict[int, tuple[Any, Any]] = {}  # a model and its data, by the marker's place

    def add(self, shapes: Any, data: Any, state: Mapping[str, Any]) -> None:
        """To an `MjvScene` that shows `data`. One that is not finite is left out."""
        task = state.get("task", {})
        for place, marker in enumerate(self._described):
            arrays = parts_of(marker, task)
            if arrays is None:
                continue
            if marker["kind"] == "velocity":
                _add_velocities(shapes, data, marker, **arrays)
            elif marker["kind"] == "sphere":
                at = np.add(arrays["at"], [0, 0, marker.get("height", 0)])
                _add_sphere(shapes, at, marker["radius"], marker["colour"])
            elif marker["kind"] == "pose":
                self._add_pose(shapes, place, np.concatenate(list(arrays.values())))
        radius = _USERS_RADIUS * min(self._model.stat.extent, 2.0)
        own = _arrays_in(state.get("markers", {}))
        for array, colour in zip(own, itertools.cycle(_USERS_COLOURS)):
            rows = array.reshape(-1, array.shape[-1]).astype(float)
            for row in rows[np.isfinite(rows).all(1)]:
                if len(row) == 3:
                    _add_sphere(shapes, row, radius, colour)
                elif len(row) == 6:
                    # MuJoCo draws an arrow half as long as it is told.
                    _add_arrow(shapes, row[:3], 2 * row[3:], radius / 2, colour)

    def _add_pose(self, shapes: Any, place: int, qpos: np.ndarray) -> None:
        """A see-through copy of the robot's visual shapes."""
        import mujoco

        marker = self._described[place]
        if place not in self._ghosts:
            model = copy.copy(self._model)
            model.geom_rgba[:] = marker["colour"]
            model.geom_rgba[(model.geom_contype | model.geom_conaffinity) != 0, 3] = 0
            self._ghosts[place] = model, mujoco.MjData(model)
        model, data = self._ghosts[place]
        data.qpos[marker["qpos"]] = qpos
        mujoco.mj_kinematics(model, data)
        options = mujoco.MjvOption()
        options.flags[mujoco.mjtVisFlag.mjVIS_TRANSPARENT] = True
        moving = int(mujoco.mjtCatBit.mjCAT_DYNAMIC)
        mujoco.mjv_addGeoms(model, data, options, mujoco.MjvPerturb(), moving, shapes)


def parts_of(marker: MarkerView, task: Mapping[str, np.ndarray]) -> Parts | None:
    """Return a marker's arrays, or `None` if one is missing or not finite, which hides it."""
    parts = {}
    for part, name in marker["arrays"].items():
        array = task.get(name)
        if array is None or not np.isfinite(array).all():
            return None
        parts[part] = array
    return parts


def add_backdrop(shapes: Any, colour: Colour) -> None:
    """A wall across the camera's far end. MuJoCo's own sky would hide some of the ground."""
    camera = shapes.camera[0]
    ahead, up, far = np.array(camera.forward), np.array(camera.up), camera.frustum_far
    if wall := _new_shape(shapes, "BOX", 10 * far, camera.pos + 0.99 * far * ahead, colour):
        wall.mat = np.stack([np.cross(ahead, up), up, -ahead], 1)
        wall.size[2], wall.emission, wall.specular = 0.001 * far, 0.0, 0.0


def _arrays_in(markers: Any) -> Iterator[np.ndarray]:
    if isinstance(markers, Mapping):
        for item in markers.values():
            yield from _arrays_in(item)
    elif np.ndim(markers):
        yield markers


def _add_velocities(
    shapes: Any, data: Any, marker: MarkerView, command: np.ndarray, qvel: np.ndarray
) -> None:
    """Above the body, and in its frame."""
    frame = data.xmat[marker["body"]].reshape(3, 3)
    scaled = frame * marker["scale"]
    start = data.xpos[marker["body"]] + scaled @ [0, 0, marker["height"]]
    turning = frame.T @ qvel[3:] if marker.get("turns_in_world") else qvel[3:]
    actual = *(frame.T @ qvel[:3])[:2], turning[2]
    for (x, y, turn), colours in (command[:3], _COMMANDED), (actual, _ACTUAL):
        for vector, colour in zip(([x, y, 0], [0, 0, turn]), colours, strict=True):
            _add_arrow(shapes, start, scaled @ vector, _ARROW_WIDTH, colour)


def _add_sphere(shapes: Any, at: np.ndarray, radius: float, colour: Colour) -> None:
    _new_shape(shapes, "SPHERE", radius, at, colour)


def _add_arrow(shapes: Any, start: Any, vector: Any, width: float, colour: Colour) -> None:
    import mujoco

    if shape := _new_shape(shapes, "ARROW", width, start, colour):
        mujoco.mjv_connector(shape, int(mujoco.mjtGeom.mjGEOM_ARROW), width, start, start + vector)


def _new_shape(shapes: Any, kind: str, size: float, at: np.ndarray, colour: Colour) -> Any:
    """`None` if the scene is full."""
    import mujoco

    if shapes.ngeom == shapes.maxgeom:
        return None
    shape, shapes.ngeom = shapes.geoms[shapes.ngeom], shapes.ngeom + 1
    number = int(getattr(mujoco.mjtGeom, f"mjGEOM_{kind}"))
    rgba = np.array(colour, np.float32)
    mujoco.mjv_initGeom(shape, number, np.full(3, size), at, np.eye(3).ravel(), rgba)
    shape.category = int(mujoco.mjtCatBit.mjCAT_DECOR)
    return shape
