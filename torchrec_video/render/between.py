"""The state between two steps, in the drawing process. What is no pose stays as in the first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

State = Mapping[str, Any]


class Between(NamedTuple):
    """Two states of one episode."""

    first: Any
    second: Any
    share: float  # of the way from one to the other


def state_between(model: Any, first: State, second: State, share: float) -> State:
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
    if "poses" in first:
        poses = first["poses"].items()
        state["poses"] = {name: _pose(own, second["poses"][name], share) for name, own in poses}
    return state


def _markers(first: Any, second: Any, share: float) -> Any:
    if isinstance(first, Mapping):
        return {name: _markers(own, second[name], share) for name, own in first.items()}
    return np.where(np.isfinite(second), _along_a_line(first, second, share), first)


def _qpos(model: Any, first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    import mujoco

    start, end = (np.array(x, float).ravel() for x in (first, second))
    change = np.zeros(model.nv)
    mujoco.mj_differentiatePos(model, change, 1.0, start, end)
    # MuJoCo counts a hinge's turns, but other simulators keep its angle within one.
    is_hinge = model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)
    is_within_a_turn = np.maximum(np.abs(start), np.abs(end))[model.jnt_qposadr] <= 2 * np.pi
    free = model.jnt_dofadr[is_hinge & is_within_a_turn & (model.jnt_limited == 0)]
    change[free] = (change[free] + np.pi) % (2 * np.pi) - np.pi
    mujoco.mj_integratePos(model, start, change, share)
    return start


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
