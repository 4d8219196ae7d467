"""Posing a scene of `shapes`, in which a state is each body's pose."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping

import numpy as np

from torchrec_video.render import framing
from torchrec_video.render.geometry import Geometry
from torchrec_video.render.mesh_pieces import pieces_of
from torchrec_video.render.posing import CannotDraw, PosedModel, State, load_model
from torchrec_video.render.shapes_model import model_of
from torchrec_video.simulators.scene import Scene
from torchrec_video.simulators.shapes import ENV_ORIGIN, WORLD, shapes_in

HIDDEN_GROUP = 5
# A terrain is drawn to the furthest of these, times the camera's distance, that has few triangles.
FARS = 20.0, 8.0, 5.0, 3.0, 2.2
_PIXELS_FOR_A_TRIANGLE = 6
_KEPT_FRAMINGS = 256


def posed_model(scene: Scene) -> PosedModel:
    return PosedShapes(scene) if scene.is_shapes else PosedModel(load_model(scene), scene)


class PosedShapes(PosedModel):
    """Has a geom for each piece of the shapes.

    Attributes:
        bodies: Each piece's, as `Shape.body` has it.
        is_own: For each piece, whether the posed env's variants have it.
        far: To where the pose's terrain can be drawn quickly, times the camera's distance.
    """

    def __init__(self, scene: Scene) -> None:
        try:
            shapes = shapes_in(scene.model)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise CannotDraw(f"The model {scene.digest}.shapes is damaged ({error}).") from None
        names = [f"{asset}/{body}" for asset, own in scene.view["bodies"].items() for body in own]
        shapes.sort(key=lambda shape: len(names) if shape.body == ENV_ORIGIN else shape.body)
        self.pieces = pieces = [piece for shape in shapes for piece in pieces_of(shape)]
        super().__init__(model_of(pieces, names), scene)
        self.bodies = np.array([x.shape.body for x in pieces])
        self._parts = np.array([-1 if x.shape.part is None else x.shape.part for x in pieces])
        self._variants = np.array([x.shape.variant for x in pieces])
        self._lows = np.array([piece.low for piece in pieces])
        self._highs = np.array([piece.high for piece in pieces])
        self.is_own = np.zeros(len(pieces), bool)
        self.far = FARS[0]
        self._framings: dict[bytes, framing.Framing] = {}  # by the clip's poses

    def pose(self, state: State) -> None:
        import mujoco

        model, data, camera = self.model, self.data, self.free_camera
        data.mocap_pos[:-1], data.mocap_quat[:-1] = map(np.nan_to_num, self._joined(state["poses"]))
        data.mocap_pos[-1] = state["origin"]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        self.is_own = (self._parts < 0) | (state["variants"][self._parts] == self._variants)
        model.geom_group = np.where(self.is_own, 0, HIDDEN_GROUP)
        chosen = self._framing(state["clip"], self.is_own)
        if followed := self.view.get("followed"):
            chosen = chosen._replace(lookat=np.nan_to_num(state["poses"][followed][0, :3]))
        camera.azimuth, camera.elevation, camera.distance, camera.lookat, self.far = chosen

    def robot(self) -> int | None:
        if not (followed := self.view.get("followed")):
            return None
        return int(self.model.body(f"{followed}/{self.view['bodies'][followed][0]}").id)

    def centre_of(self, robot: int) -> np.ndarray:
        return self.data.xpos[robot]

    def moving_balls(self) -> tuple[np.ndarray, np.ndarray]:
        centres, radii = self.geom_balls()
        moves = self.is_own & (self.bodies >= 0)
        return centres[moves], radii[moves]

    def geom_balls(self) -> tuple[np.ndarray, np.ndarray]:
        lows, highs, data = self._lows, self._highs, self.data
        turned = data.geom_xmat.reshape(-1, 3, 3) @ ((lows + highs) / 2)[..., None]
        return data.geom_xpos + turned[..., 0], np.linalg.norm(highs - lows, axis=1) / 2

    def ground(self) -> np.ndarray:
        return np.array([piece.shape.colour is None for piece in self.pieces])

    def mesh(self, index: int) -> Geometry:
        piece = self.pieces[index]
        used, corners = np.unique(piece.triangles, return_inverse=True)
        return Geometry(piece.shape.points[used], corners.reshape(-1, 3))

    def _joined(self, poses: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return all bodies' positions, and their quaternions in MuJoCo's order."""
        joined = np.concatenate([poses[name] for name in self.view["bodies"]], -2, dtype=float)
        order = [3 + self.view["quaternions"].index(part) for part in "wxyz"]
        return joined[..., :3], joined[..., order]

    def in_view(self, camera: framing.Framing) -> np.ndarray:
        """Say for each piece whether its box reaches inside all sides of the camera's pyramid."""
        ahead = framing.direction(camera.azimuth, camera.elevation)
        up = framing.direction(camera.azimuth, camera.elevation + 90)
        across = np.array([np.cross(ahead, up), up])
        sides = self.slopes()[:, None] * ahead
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
        half_angle = float(np.arctan(self.slopes().min()))
        owners = np.array([name for name, own in self.view["bodies"].items() for _ in own])
        followed = self.view.get("followed")
        candidates = np.flatnonzero(owners == followed).tolist() if followed else range(len(owners))
        bodies = [x for x in candidates if (is_shown & (self.bodies == x)).any()] or [0]
        middles, radii = map(np.array, zip(*(self._ball(x, is_shown) for x in bodies), strict=True))
        centres = positions[:, bodies] + _turned(middles, rotations[:, bodies])
        if followed:
            root = positions[:, candidates[0]]
            chosen = framing.following(root, centres, radii, half_angle, self._near_triangles)
            return chosen._replace(far=self._affordable_far(chosen._replace(lookat=root[-1])))
        is_robot = np.isin(owners[bodies], owners[self.view["fixed_bodies"]])
        return framing.standing(centres, radii, is_robot | ~is_robot.any(), half_angle)

    def _affordable_far(self, camera: framing.Framing) -> float:
        counts = np.array([len(x.triangles) for x in self.pieces]) * (self.bodies == WORLD)
        most = np.prod(self.size) / _PIXELS_FOR_A_TRIANGLE
        fitting = (x for x in FARS if counts @ self.in_view(camera._replace(far=x)) <= most)
        return next(fitting, FARS[-1])

    def _ball(self, body: int, is_shown: np.ndarray) -> tuple[np.ndarray, float]:
        """Return a ball around a body, in its frame. Of a fixed one only the origin counts."""
        own = is_shown & (self.bodies == body)
        if body in self.view["fixed_bodies"] or not own.any():
            return np.zeros(3), 0.1
        low, high = self._lows[own].min(0), self._highs[own].max(0)
        return (low + high) / 2, float(np.linalg.norm(high - low)) / 2

    def _near_triangles(self, place: np.ndarray, radius: float) -> np.ndarray:
        overlaps = (self._lows <= place + radius) & (self._highs >= place - radius)
        near = np.flatnonzero(overlaps.all(1) & (self.bodies == WORLD))
        return np.concatenate([np.zeros((0, 3, 3)), *(self.pieces[x].corners() for x in near)])


def _turned(vectors: np.ndarray, quaternions: np.ndarray) -> np.ndarray:
    scalar, axis = quaternions[..., :1], quaternions[..., 1:]
    return vectors + 2 * np.cross(axis, np.cross(axis, vectors) + scalar * vectors)
