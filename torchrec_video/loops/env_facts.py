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


def labels_of(recording: Recording, simulator: Any) -> Labels:
    """`simulator` is the innermost env. Those in workers are asked only for a `Replay`."""
    if not recording.settings.data:
        return {}
    if has_managers(simulator):
        return labels_of_managers(simulator, contact_sensors(simulator))
    if labels := recording.readings and recording.readings.labels():
        return labels
    members = getattr(simulator, "__dict__", {}).get("envs")
    members = members if isinstance(members, list | tuple) and members else [simulator]
    found = [_labels_of_env(getattr(member, "unwrapped", member)) for member in members]
    return found[0] if all(labels == found[0] for labels in found) else {}


def warn_of_averages(recording: Recording, simulator: Any) -> None:
    is_named = recording.named_keys.reaches("log", False)
    is_named |= any(pattern.startswith("log/") for pattern in recording.settings.data)
    if is_named and has_managers(simulator):
        recording.problems.warn_once(
            "This env's 'log' holds averages over its whole batch, and not the numbers of a clip's "
            "own env. For those, name 'terms'."
        )


def _labels_of_env(env: Any) -> Labels:
    if (mujoco := sys.modules.get("mujoco")) is None:
        return {}
    with contextlib.suppress(Exception):  # an env's own properties may raise anything
        model = (env.physics if hasattr(type(env), "physics") else env).model  # dm_control's
        if isinstance(model := getattr(model, "ptr", model), mujoco.MjModel):
            return labels_of_model(model)
    return {}
