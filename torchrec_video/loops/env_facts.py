"""What a recorder asks of the simulator behind any loop, once, as it begins to follow it."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from torchrec_video.recording import Recording
from torchrec_video.simulators.contacts import contact_sensors
from torchrec_video.simulators.labels import labels_of_managers, labels_of_model
from torchrec_video.simulators.terms import has_managers
from torchrec_video.stored.clip import Labels


def labels_of(recording: Recording, simulator: object) -> Labels:
    """Return the simulator's names for the elements of saved arrays, if all its envs agree.

    `simulator` is the innermost env. Envs in workers are asked only for a `Replay`.
    """
    if not recording.settings.data:
        return {}
    if has_managers(simulator):
        return labels_of_managers(simulator, contact_sensors(simulator))
    if recording.readings and (labels := recording.readings.labels()):
        return labels
    members = getattr(simulator, "__dict__", {}).get("envs")
    if not (isinstance(members, list | tuple) and members):
        members = [simulator]
    found = [_labels_of_env(getattr(member, "unwrapped", member)) for member in members]
    if any(labels != found[0] for labels in found):
        return {}
    return found[0]


def warn_of_averages(recording: Recording, simulator: object) -> None:
    """Warn if an option names the "log" of mjlab or Isaac Lab, which describes no single env."""
    is_named = recording.named_keys.reaches("log", False)
    is_saved = any(pattern.startswith("log/") for pattern in recording.settings.data)
    if (is_named or is_saved) and has_managers(simulator):
        recording.problems.warn_once(
            "This env's 'log' holds averages over its whole batch, and not the numbers of a clip's "
            "own env. For those, name 'terms'."
        )


def _labels_of_env(env: Any) -> Labels:
    """Return the names in the env's MuJoCo model, if it has one."""
    if (mujoco := sys.modules.get("mujoco")) is None:
        return {}
    with contextlib.suppress(Exception):  # an env's own properties may raise anything
        owner = env.physics if hasattr(type(env), "physics") else env  # dm_control's
        model = owner.model
        model = getattr(model, "ptr", model)
        if isinstance(model, mujoco.MjModel):
            return labels_of_model(model)
    return {}
