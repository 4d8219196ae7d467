"""How the shapes of one env move through some frames of a clip."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from torchrec_video.render import cameras
from torchrec_video.render.framing import Framing
from torchrec_video.render.posing import PosedModel, State
from torchrec_video.render.shape_table import COLUMNS, OPACITY, PLACE, TURN, ShapeTable, Shown

_TOUCHING = 1e-3  # metres


class Shape(NamedTuple):
    """One that is shown in some of the frames."""

    name: str
    body: int | None  # in whose frame its rows are. With none they are in the world's
    rows: np.ndarray  # `[T, COLUMNS]`


class Motion:
    """Poses a model in each of some states, and keeps what differs from the model itself.

    Attributes:
        body_places, body_turns: `[T, bodies, 3]` and `[T, bodies, 3, 3]`.
        centres: `[T, 3]`, which a camera follows.
        contacts: The points of each frame.
        framing: The video's view of the first frame.
        changed: The geoms and sites that are not as the model has them, in some frame.
    """

    def __init__(self, posed: PosedModel, table: ShapeTable, states: Iterable[State]) -> None:
        self._table = table
        self._shown: list[Shown] = []
        self.contacts: list[np.ndarray] = []
        self.robot = posed.robot()
        places, turns, centres = [], [], []
        for state in states:
            posed.pose(state)
            if not self._shown:
                self.framing = _framing_of(posed)
            self._shown.append(table.read(state))
            self.contacts.append(_contact_points(posed))
            places.append(posed.data.xpos.copy())
            turns.append(posed.data.xmat.reshape(-1, 3, 3).copy())
            centre = self.framing.lookat if self.robot is None else posed.centre_of(self.robot)
            centres.append(centre.copy())
        self.body_places, self.body_turns = np.array(places), np.array(turns)
        self.centres = np.array(centres)
        self.changed = np.unique(np.concatenate([shown.own for shown in self._shown]))

    def shapes(self) -> Iterator[Shape]:
        table, frames = self._table, len(self._shown)
        rows = table.usual_rows[None, self.changed].repeat(frames, 0)
        for own, shown in zip(rows, self._shown, strict=True):
            own[np.searchsorted(self.changed, shown.own)] = shown.own_rows
        for at in np.flatnonzero(rows[..., OPACITY].any(0)):
            index, body = int(self.changed[at]), int(table.bodies[self.changed[at]])
            yield Shape(table.name_of(index), body, self._in_frame_of(body, rows[:, at]))
        keys = dict.fromkeys(key for shown in self._shown for key in shown.others)
        for key in keys:
            absent = np.zeros(COLUMNS)
            yield Shape("marker", None, np.array([x.others.get(key, absent) for x in self._shown]))

    def _in_frame_of(self, body: int, rows: np.ndarray) -> np.ndarray:
        back, rows = self.body_turns[:, body].transpose(0, 2, 1), rows.copy()
        rows[:, PLACE] = (back @ (rows[:, PLACE] - self.body_places[:, body])[..., None])[..., 0]
        rows[:, TURN] = (back @ rows[:, TURN].reshape(-1, 3, 3)).reshape(-1, 9)
        return rows


def _framing_of(posed: PosedModel) -> Framing:
    camera = posed.camera(next(iter(posed.camera_ids.values())))
    return cameras.framing_of(posed.model, posed.data, camera)


def _contact_points(posed: PosedModel) -> np.ndarray:
    import mujoco

    with contextlib.suppress(mujoco.FatalError):  # a pile of contacts may not fit MuJoCo's memory
        mujoco.mj_collision(posed.model, posed.data)
        contacts = posed.data.contact
        return contacts.pos[contacts.dist < np.maximum(contacts.includemargin, _TOUCHING)]
    return np.zeros((0, 3))
