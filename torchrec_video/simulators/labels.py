"""The names that a simulator has for the elements of its vectors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torchrec_video.stored.clip import Labels

if TYPE_CHECKING:
    from mujoco import MjModel

_FREE_JOINT = "x", "y", "z", "qw", "qx", "qy", "qz"  # a ball joint has the last four
_ERRORS_OF_ANOTHER_VERSION = AttributeError, LookupError, TypeError, ValueError


def labels_of_model(model: MjModel) -> Labels:
    """Return the names in a model's `qpos` and action."""
    joints = [model.joint(index).name or f"joint{index}" for index in range(model.njnt)]
    return {"state/qpos": _qpos(model, joints), "action": _actuators(model, joints)}


def labels_of_managers(env: object, contact_sensors: Mapping[str, object]) -> Labels:
    """Return the names in the actions, observations and contacts of mjlab or Isaac Lab.

    What another version keeps elsewhere gets none.
    """
    labels: Labels = {}
    with contextlib.suppress(*_ERRORS_OF_ANOTHER_VERSION):
        labels["action"] = _actions(env)
    manager = getattr(env, "observation_manager", None)
    for group in getattr(manager, "active_terms", ()):
        with contextlib.suppress(*_ERRORS_OF_ANOTHER_VERSION):
            labels[f"observation/{group}"] = _observations(manager, group)
    for name, sensor in contact_sensors.items():
        with contextlib.suppress(*_ERRORS_OF_ANOTHER_VERSION):
            labels[f"terms/contact/{name}"] = _contacts(sensor)
    return labels


def _qpos(model: MjModel, joints: list[str]) -> list[str]:
    """Return a name for each number of `qpos`, of which a joint may have several."""
    starts = model.jnt_qposadr.tolist()
    ends = [*starts[1:], model.nq]
    labels = []
    for name, start, end in zip(joints, starts, ends, strict=False):
        size = end - start
        if size > 1:
            labels += [f"{name}_{part}" for part in _FREE_JOINT[-size:]]
        else:
            labels.append(name)
    return labels


def _actuators(model: MjModel, joints: list[str]) -> list[str]:
    """Return the actuators' names. One with no name goes by its joint's."""
    labels = []
    for index, kind in enumerate(model.actuator_trntype):
        drives_joint = kind <= 1  # mjTRN_JOINT or mjTRN_JOINTINPARENT
        if name := model.actuator(index).name:
            labels.append(name)
        elif drives_joint:
            labels.append(joints[model.actuator_trnid[index, 0]])
        else:
            labels.append(f"actuator{index}")
    return labels


def _actions(env: Any) -> list[str]:
    """Return the names of each action term's targets, or else the term's own, numbered."""
    labels: list[str] = []
    for name in env.action_manager.active_terms:
        term = env.action_manager.get_term(name)
        own = getattr(term, "target_names", None) or getattr(term, "_joint_names", ())
        if len(own) == term.action_dim:
            labels += own
        else:
            labels += _numbered(name, [term.action_dim])
    return labels


def _observations(manager: Any, group: str) -> list[str]:
    """Return the names of a group's terms, numbered."""
    terms = zip(manager.active_terms[group], manager.group_obs_term_dim[group], strict=True)
    return [label for name, shape in terms for label in _numbered(name, shape)]


def _contacts(sensor: Any) -> list[str]:
    """Return a name for each slot of each body that the sensor watches."""
    names = (
        getattr(sensor, "primary_names", None)  # mjlab
        or getattr(sensor, "sensor_names", None)  # Isaac Lab 3 on Newton
        or sensor.body_names  # the rest of Isaac Lab
    )
    slots = getattr(getattr(sensor, "cfg", None), "num_slots", 1)
    return [label for name in names for label in _numbered(name, [slots])]


def _numbered(name: str, shape: Sequence[int]) -> list[str]:
    """Return `name[0]`, `name[1]` and so on for each element, or the bare name for only one."""
    count = math.prod(shape)
    if count == 1:
        return [name]
    return [f"{name}[{index}]" for index in range(count)]
