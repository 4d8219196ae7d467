"""dm_control's suite and composer, also inside Shimmy's and TorchRL's wrappers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.scene import View

if TYPE_CHECKING:
    from mujoco import MjData, MjModel


def reader_for(env: object) -> MujocoReader | None:
    model = getattr(getattr(env, "physics", None), "model", None)
    return DmControlReader() if hasattr(model, "geom_rgba") else None


class DmControlReader(MujocoReader):
    """Reads an env's `physics`, and takes the camera from a wrapper that names one."""

    def physics(self, env: Any) -> tuple[MjModel, MjData]:
        physics = env.physics  # the composer makes a new one at a reset
        model, data = physics.model, physics.data
        return getattr(model, "ptr", model), getattr(data, "ptr", data)

    def view(self, env: object, model: MjModel) -> View:
        view = super().view(env, model)
        if given := vars(env).get("render_kwargs"):  # a wrapper's arguments for `physics.render`
            camera = given.get("camera_id", -1)
            view["cameras"] = [camera if isinstance(camera, str) else int(camera)]
            view["size"] = [int(given.get("height", 240)), int(given.get("width", 320))]
        return view
