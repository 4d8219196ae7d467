"""The state between two steps, in the drawing process. What is no pose stays as in the first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.render.markers import Parts, parts_of
from torchrec_video.simulators.scene import MarkerView

State = Mapping[str, Any]

# A task's marker that goes further from one frame to the next was resampled, and has not moved.
_MAX_SPHERE_SHIFT = 0.05  # metres, which is about a goal's width and 2.5 m/s at 50 Hz
_MAX_POSE_SHIFT = 0.25  # metres, of a reference pose's root
_MAX_POSE_TURN = 0.75  # radians, of its root or of any joint


class Between(NamedTuple):
    """Two states of one episode."""

    first: Any
    second: Any
    share: float  # of the way from one to the other


def state_between(
    model: Any, first: State, second: State, share: float, task_markers: Sequence[MarkerView] = ()
) -> State:
    """Return the state that lies `share` of the way from `first` to `second`."""
    state = dict(first)
    if np.size(first.get("qpos", ())) == model.nq > 0:
        state["qpos"] = _qpos(model, first["qpos"], second["qpos"], share)
    for name in first.keys() & {"mocap_pos", "lookat"}:
        state[name] = _along_a_line(first[name], second[name], share)
    if "mocap_quat" in first:
        start, end = (x["mocap_quat"].reshape(-1, 4) for x in (first, second))
        state["mocap_quat"] = _along_an_arc(start, end, share)
    if "markers" in first:  # they may be on the robot
        state["markers"] = _markers(first["markers"], second["markers"], share)
    if "task" in first:
        state["task"] = _task(model, task_markers, first["task"], second["task"], share)
    if "poses" in first:
        poses = first["poses"].items()
        state["poses"] = {name: _pose(own, second["poses"][name], share) for name, own in poses}
    return state


def _markers(first: Any, second: Any, share: float) -> Any:
    if isinstance(first, Mapping):
        return {name: _markers(own, second[name], share) for name, own in first.items()}
    return np.where(np.isfinite(second), _along_a_line(first, second, share), first)


def _task(
    model: Any, markers: Sequence[MarkerView], first: State, second: State, share: float
) -> State:
    """Return the arrays of a task's markers. One that either state hides stays as in the first."""
    task = dict(first)
    for marker in markers:
        start, end = parts_of(marker, first), parts_of(marker, second)
        if start is None or end is None:
            continue
        for part, array in _moved_parts(model, marker, start, end, share).items():
            task[marker["arrays"][part]] = array
    return task


def _moved_parts(model: Any, marker: MarkerView, start: Parts, end: Parts, share: float) -> Parts:
    """Return those parts of a marker that move. The others are held until the next step."""
    if marker["kind"] == "velocity":  # the command holds for the whole step
        return {"qvel": _along_a_line(start["qvel"], end["qvel"], share)}
    if marker["kind"] == "sphere":
        if np.linalg.norm(end["at"] - start["at"]) > _MAX_SPHERE_SHIFT:
            return {}
        return {"at": _along_a_line(start["at"], end["at"], share)}
    if marker["kind"] == "pose":
        return _reference_pose(model, marker["qpos"], start, end, share)
    return {}


def _reference_pose(model: Any, places: list[int], start: Parts, end: Parts, share: float) -> Parts:
    """Move a reference pose as the robot is moved, or return no part if it was resampled."""
    first, second = model.qpos0.copy(), model.qpos0.copy()
    first[places] = np.concatenate(list(start.values()))
    second[places] = np.concatenate(list(end.values()))
    shift = np.linalg.norm(end["position"] - start["position"])
    if shift > _MAX_POSE_SHIFT or np.abs(_change(model, first, second)).max() > _MAX_POSE_TURN:
        return {}
    numbers = _qpos(model, first, second, share)[places]
    ends = np.cumsum([len(array) for array in start.values()])
    return dict(zip(start, np.split(numbers, ends[:-1]), strict=True))


def _qpos(model: Any, first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    import mujoco

    qpos, end = (np.array(x, float).ravel() for x in (first, second))
    mujoco.mj_integratePos(model, qpos, _change(model, qpos, end), share)
    return qpos


def _change(model: Any, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return how far each degree of freedom goes on the shortest way between two `qpos`."""
    import mujoco

    change = np.zeros(model.nv)
    mujoco.mj_differentiatePos(model, change, 1.0, start, end)
    # MuJoCo counts a hinge's turns, but other simulators keep its angle within one.
    is_hinge = model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)
    is_within_a_turn = np.maximum(np.abs(start), np.abs(end))[model.jnt_qposadr] <= 2 * np.pi
    free = model.jnt_dofadr[is_hinge & is_within_a_turn & (model.jnt_limited == 0)]
    change[free] = (change[free] + np.pi) % (2 * np.pi) - np.pi
    return change


def _pose(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """Each row is a position and a quaternion."""
    position = _along_a_line(first[..., :3], second[..., :3], share)
    return np.concatenate([position, _along_an_arc(first[..., 3:], second[..., 3:], share)], -1)


def _along_a_line(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    return first + share * (second - first)


def _along_an_arc(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """The shortest, at an even speed. A quaternion and its negative are the same rotation."""
    cosine = (first * second).sum(-1, keepdims=True)
    second = np.where(cosine < 0, -second, second)
    arc = np.arccos(np.abs(cosine).clip(max=1)) / np.pi
    weights = [x * np.sinc(x * arc) / np.sinc(arc) for x in (1 - share, share)]
    return weights[0] * first + weights[1] * second
