"""A MuJoCo model with a way to look at it, as plain bytes and JSON."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# What an env may change in its model to move a goal or to recolour a body.
VISUAL_FIELDS = (
    *("body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size", "geom_rgba", "geom_matid"),
    *("site_pos", "site_quat", "site_size", "site_rgba", "mat_rgba", "cam_pos", "cam_quat"),
    *("light_pos", "light_dir", "light_diffuse"),
)
MOVING_FIELDS = "qpos", "mocap_pos", "mocap_quat"  # of `MjData`


class Scene(NamedTuple):
    """`view` may have `size`, `cameras`, `camera` (an `MjvCamera`'s fields), `flags`, `options`,
    `extent`, `fovy`, `without` (effects to leave out) and `is_plain_in_software`."""

    model: bytes
    version: str  # of MuJoCo
    camera_names: list[str]
    view: dict[str, Any]

    def chosen(self, choices: dict[str, Any]) -> Scene:
        """With the user's cameras and size."""
        for camera in choices.get("cameras", ()):
            if camera not in (*self.camera_names, *range(-1, len(self.camera_names))):
                raise ValueError(
                    f"The model has no camera {camera!r}. Choose from {self.camera_names}, their "
                    "ids, or -1 for the free camera."
                )
        return self._replace(view=self.view | choices)

    def described(self) -> dict[str, Any]:
        """For a sidecar. The model's file is named by its content, so that runs share one."""
        name = f"mujoco_{hashlib.blake2s(self.model, digest_size=6).hexdigest()}.mjb"
        return self._asdict() | {"model": name}

    def save(self, file: Path) -> None:
        if not file.exists():
            draft = file.with_name(f".{file.name}.{os.getpid()}")
            try:
                draft.write_bytes(self.model)
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)

    @classmethod
    def load(cls, folder: Path, described: dict[str, Any]) -> Scene:
        model = (folder / Path(described["model"]).name).read_bytes()
        return cls(model, *(described[name] for name in cls._fields[1:]))


def scene_of_model(model: Any, **view: Any) -> Scene:
    """With no `view`, the camera follows the first free body."""
    import mujoco

    model = getattr(model, "ptr", model)  # dm_control's
    if not isinstance(model, mujoco.MjModel):
        raise TypeError(f"model must be a mujoco.MjModel, got {type(model).__name__}.")
    if not view:
        free = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)].tolist()
        camera = {
            "type": int(mujoco.mjtCamera.mjCAMERA_TRACKING),
            "trackbodyid": free[:1] and free[0],
        }
        view = {"camera": camera if free else {}, "is_plain_in_software": True}
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    names = [model.camera(index).name for index in range(model.ncam)]
    return Scene(buffer.tobytes(), mujoco.__version__, names, view)
