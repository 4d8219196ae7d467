"""Reading the forces of mjlab's and Isaac Lab's contact sensors."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from torchrec_video.simulators.hooks import Undo, call_before_while_alive

_REFRESH = "_update_outdated_buffers"


def contact_sensors(env: object) -> dict[str, Any]:
    """Return the contact sensors of the env's scene, by their names."""
    sensors = getattr(getattr(env, "scene", None), "sensors", {})
    return {name: x for name, x in sensors.items() if "Contact" in type(x).__name__}


def measures_force(sensor: object) -> bool:
    """Say whether a contact sensor has forces. One that does not list its `fields` has."""
    return "force" in getattr(getattr(sensor, "cfg", None), "fields", ["force"])


class ContactForces:
    """Reads one sensor's forces.

    Isaac Lab 2 waits for the GPU at each read of `data`, to find the envs that are out of date. So
    once the env has read it since the last physics step, this takes what the env has left.
    """

    def __init__(self, sensor: object) -> None:
        self._is_fresh = False
        self.hooks: list[Undo] = []
        if isinstance(getattr(sensor, "_is_outdated", None), Tensor) and hasattr(sensor, _REFRESH):
            self.hooks = [
                call_before_while_alive(sensor, "update", self._note_outdated),
                call_before_while_alive(sensor, "reset", self._note_outdated),
                call_before_while_alive(sensor, _REFRESH, self._note_refreshed),
            ]

    def read(self, sensor: Any) -> Any:
        """Return mjlab's `force` or Isaac Lab's `net_forces_w`, as the sensor has it."""
        data = sensor._data if self._is_fresh else sensor.data
        return data.force if hasattr(data, "force") else data.net_forces_w

    def _note_outdated(self, sensor: object) -> None:
        self._is_fresh = False

    def _note_refreshed(self, sensor: object) -> None:
        self._is_fresh = True
