"""The names that a simulator has for the elements of its vectors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from torchrec_video.stored.clip import Labels

_FREE_JOINT = "x", "y", "z", "qw", "qx", "qy", "qz"


def labels_of_model(model: Any) -> Labels:
    """Of an `MjModel`. An actuator with no name goes by its joint's."""
    joints = [model.joint(index).name or f"joint{index}" for index in range(model.njnt)]
    ends = [*model.jnt_qposadr.tolist()[1:], model.nq]
    qpos: list[str] = []
    for name, start, end in zip(joints, model.jnt_qposadr.tolist(), ends, strict=False):
        qpos += [f"{name}_{x}" for x in _FREE_JOINT[start - end :]] if end - start > 1 else [name]
    actuators = []
    for index, (kind, (target, _)) in enumerate(
        zip(model.actuator_trntype, model.actuator_trnid, strict=True)
    ):
        drives_joint = kind <= 1  # mjTRN_JOINT or mjTRN_JOINTINPARENT
        other = joints[target] if drives_joint else f"actuator{index}"
        actuators.append(model.actuator(index).name or other)
    return {"state/qpos": qpos, "action": actuators}


def labels_of_managers(env: Any, contact_sensors: dict[str, Any]) -> Labels:
    """For mjlab and Isaac Lab. What another version keeps elsewhere has none."""
    labels: Labels = {}

    def add(key: str, read: Callable[..., list[str]], *arguments: Any) -> None:
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            labels[key] = read(*arguments)

    add("action", _actions, env)
    manager = getattr(env, "observation_manager", None)
    for group in getattr(manager, "active_terms", ()):
        add(f"observation/{group}", _observations, manager, group)
    for name, sensor in contact_sensors.items():
        add(f"terms/contact/{name}", _contacts, sensor)
    return labels


def _actions(env: Any) -> list[str]:
    labels: list[str] = []
    for name in env.action_manager.active_terms:
        term = env.action_manager.get_term(name)
        own = getattr(term, "target_names", None) or getattr(term, "_joint_names", ())
        labels += own if len(own) == term.action_dim else _numbered(name, [term.action_dim])
    return labels


def _observations(manager: Any, group: str) -> list[str]:
    terms = zip(manager.active_terms[group], manager.group_obs_term_dim[group], strict=True)
    return [label for name, shape in terms for label in _numbered(name, shape)]


def _contacts(sensor: Any) -> list[str]:
    # Of mjlab, of Isaac Lab 3 on Newton, and of the rest of Isaac Lab.
    known = (getattr(sensor, name, None) for name in ("primary_names", "sensor_names"))
    names = next(filter(None, known), None) or sensor.body_names
    slots = getattr(getattr(sensor, "cfg", None), "num_slots", 1)
    return [label for name in names for label in _numbered(name, [slots])]


def _numbered(name: str, shape: Sequence[int]) -> list[str]:
    count = math.prod(shape)
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]
