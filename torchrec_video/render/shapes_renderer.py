"""Drawing a scene of `shapes`, in which a state is each body's pose."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchrec_video.render import cameras, framing
from torchrec_video.render.markers import add_backdrop
from torchrec_video.render.mesh_pieces import pieces_of
from torchrec_video.render.renderer import CannotDraw, Renderer
from torchrec_video.render.shapes_model import model_of, upload
from torchrec_video.simulators.scene import Scene
from torchrec_video.simulators.shapes import ENV_ORIGIN, WORLD, shapes_in

_HIDDEN_GROUP = 5
# A terrain is drawn to the furthest of these, times the camera's distance, that has few triangles.
_FARS = 20.0, 8.0, 5.0, 3.0, 2.2
_PIXELS_FOR_A_TRIANGLE = 6
_SKY = 0.72, 0.82, 0.94, 1.0
_KEPT_FRAMINGS = 256


class ShapesRenderer(Renderer):
    def __init__(self, scene: Scene) -> None:
        import mujoco

        try:
            shapes = shapes_in(scene.model)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise CannotDraw(f"The model {scene.digest}.shapes is damaged ({error}).") from None
        self._view = view = scene.view
        names = [f"{asset}/{body}" for asset, own in view["bodies"].items() for body in own]
        shapes.sort(key=lambda shape: len(names) if shape.body == ENV_ORIGIN else shape.body)
        self._pieces = pieces = [piece for shape in shapes for piece in pieces_of(shape)]
        super().__init__(model_of(pieces, names), scene)
        self._shapes.flags[mujoco.mjtRndFlag.mjRND_CULL_FACE] = False  # many meshes are open
        self._bodies = np.array([x.shape.body for x in pieces])
        self._parts = np.array([-1 if x.shape.part is None else x.shape.part for x in pieces])
        self._variants = np.array([x.shape.variant for x in pieces])
        self._lows, self._highs = (
            np.array([getattr(x, y) for x in pieces]) for y in ("low", "high")
        )
        self._is_uploaded = np.zeros(len(pieces), bool)
        self._is_own = np.zeros(len(pieces), bool)  # the pieces of the posed env's variants
        self._far = _FARS[0]
        self._framings: dict[bytes, framing.Framing] = {}  # by the clip's poses

    def _pose(self, state: Mapping[str, Any]) -> None:
        import mujoco

        model, data, camera = self._model, self._data, self._free
        positions, rotations = self._joined(state["poses"])
        data.mocap_pos[:-1], data.mocap_quat[:-1] = (
            np.nan_to_num(positions),
            np.nan_to_num(rotations),
        )
        data.mocap_pos[-1] = state["origin"]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        self._is_own = (self._parts < 0) | (state["variants"][self._parts] == self._variants)
        chosen = self._framing(state["clip"], self._is_own)
        followed = self._view.get("followed")
        if followed:
            chosen = chosen._replace(lookat=np.nan_to_num(state["poses"][followed][0, :3]))
        camera.azimuth, camera.elevation, camera.distance, camera.lookat, self._far = chosen

    def _show(self, camera: Any) -> None:
        """Of the terrain, only the pieces that this camera sees."""
        model = self._model
        far = _FARS[0] if self._look or self._asked else self._far
        model.vis.map.znear, model.vis.map.zfar = 0.02 * camera.distance, far * camera.distance
        seen = cameras.framing_of(model, self._data, camera)._replace(far=far)
        is_shown = self._is_own & ((self._bodies != WORLD) | self._in_view(seen))
        model.geom_group = np.where(is_shown, 0, _HIDDEN_GROUP)
        for index in np.flatnonzero(is_shown & ~self._is_uploaded).tolist():
            upload(model, self._context, index, self._pieces[index])
        self._is_uploaded |= is_shown

    def _add_shapes(self, state: Mapping[str, Any]) -> None:
        super()._add_shapes(state)
        if self._view.get("look") != "studio":
            add_backdrop(self._shapes, _SKY)

    def _ground(self) -> np.ndarray:
        return np.array([piece.shape.colour is None for piece in self._pieces])

    def _moving_balls(self) -> tuple[np.ndarray, np.ndarray]:
        moves, data = self._is_own & (self._bodies >= 0), self._data
        lows, highs = self._lows[moves], self._highs[moves]
        turned = data.geom_xmat[moves].reshape(-1, 3, 3) @ ((lows + highs) / 2)[..., None]
        return data.geom_xpos[moves] + turned[..., 0], np.linalg.norm(highs - lows, axis=1) / 2

    def _joined(self, poses: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """All bodies' positions, and their quaternions in MuJoCo's order."""
        joined = np.concatenate([poses[name] for name in self._view["bodies"]], -2, dtype=float)
        order = [3 + self._view["quaternions"].index(part) for part in "wxyz"]
        return joined[..., :3], joined[..., order]

    def _in_view(self, camera: framing.Framing) -> np.ndarray:
        """For each piece, whether its box reaches inside all sides of the camera's pyramid."""
        ahead = framing.direction(camera.azimuth, camera.elevation)
        up = framing.direction(camera.azimuth, camera.elevation + 90)
        across = np.array([np.cross(ahead, up), up])
        sides = self._slopes()[:, None] * ahead
        inwards = np.array([*(sides + across), *(sides - across), -ahead])
        eye = camera.lookat - camera.distance * ahead
        deepest = self._highs @ inwards.clip(min=0).T + self._lows @ inwards.clip(max=0).T
        return (deepest - inwards @ eye >= [0, 0, 0, 0, -camera.far * camera.distance]).all(1)

    def _framing(self, clip: Mapping[str, np.ndarray], is_shown: np.ndarray) -> framing.Framing:
        key = b"".join(x.tobytes() for x in (*clip.values(), is_shown))
        if key not in self._framings:
            if len(self._framings) >= _KEPT_FRAMINGS:
                self._framings.clear()
            self._framings[key] = self._new_framing(clip, is_shown)
        return self._framings[key]

    def _new_framing(self, clip: Mapping[str, np.ndarray], is_shown: np.ndarray) -> framing.Framing:
        positions, rotations = self._joined(clip)
        is_finite = np.isfinite(positions + rotations[..., :3]).all((1, 2))
        is_finite[0] |= not is_finite.any()
        positions, rotations = (
            np.nan_to_num(positions[is_finite]),
            np.nan_to_num(rotations[is_finite]),
        )
        half_angle = float(np.arctan(self._slopes().min()))
        owners = np.array([name for name, own in self._view["bodies"].items() for _ in own])
        followed = self._view.get("followed")
        candidates = np.flatnonzero(owners == followed).tolist() if followed else range(len(owners))
        bodies = [x for x in candidates if (is_shown & (self._bodies == x)).any()] or [0]
        middles, radii = map(np.array, zip(*(self._ball(x, is_shown) for x in bodies), strict=True))
        centres = positions[:, bodies] + _turned(middles, rotations[:, bodies])
        if followed:
            root = positions[:, candidates[0]]
            chosen = framing.following(root, centres, radii, half_angle, self._near_triangles)
            return chosen._replace(far=self._affordable_far(chosen._replace(lookat=root[-1])))
        is_robot = np.isin(owners[bodies], owners[self._view["fixed_bodies"]])
        return framing.standing(centres, radii, is_robot | ~is_robot.any(), half_angle)

    def _affordable_far(self, camera: framing.Framing) -> float:
        counts = np.array([len(x.triangles) for x in self._pieces]) * (self._bodies == WORLD)
        most = np.prod(self._size) / _PIXELS_FOR_A_TRIANGLE
        fitting = (x for x in _FARS if counts @ self._in_view(camera._replace(far=x)) <= most)
        return next(fitting, _FARS[-1])

    def _ball(self, body: int, is_shown: np.ndarray) -> tuple[np.ndarray, float]:
        """Around a body, in its frame. Of a fixed one, such as a rail, only the origin counts."""
        own = is_shown & (self._bodies == body)
        if body in self._view["fixed_bodies"] or not own.any():
            return np.zeros(3), 0.1
        low, high = self._lows[own].min(0), self._highs[own].max(0)
        return (low + high) / 2, float(np.linalg.norm(high - low)) / 2

    def _near_triangles(self, place: np.ndarray, radius: float) -> np.ndarray:
        overlaps = (self._lows <= place + radius) & (self._highs >= place - radius)
        near = np.flatnonzero(overlaps.all(1) & (self._bodies == WORLD))
        return np.concatenate([np.zeros((0, 3, 3)), *(self._pieces[x].corners() for x in near)])


def _turned(vectors: np.ndarray, quaternions: np.ndarray) -> np.ndarray:
    scalar, axis = quaternions[..., :1], quaternions[..., 1:]
    return vectors + 2 * np.cross(axis, np.cross(axis, vectors) + scalar * vectors)
