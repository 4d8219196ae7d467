"""robosuite, and the benchmarks that are built on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.scene import View

if TYPE_CHECKING:
    from mujoco import MjData, MjModel


def reader_for(env: object) -> MujocoReader | None:
    # Its wrappers pass `sim` on too, but only the env has it as its own.
    is_robosuite = {"sim", "render_collision_mesh"} <= getattr(env, "__dict__", {}).keys()
    return RobosuiteReader() if is_robosuite else None


class RobosuiteReader(MujocoReader):
    """Reads an env's `sim`, and shows the meshes that the env shows."""

    def physics(self, env: Any) -> tuple[MjModel, MjData]:
        return env.sim.model._model, env.sim.data._data

    def view(self, env: Any, model: MjModel) -> View:
        """Return the view of the first camera of its observations, or else of its window."""
        groups = [int(env.render_collision_mesh), int(env.render_visual_mesh), 1, 0, 0, 0]
        view: View = {"options": {"geomgroup": groups}}
        if getattr(env, "use_camera_obs", False):
            size = [int(env.camera_heights[0]), int(env.camera_widths[0])]
            return view | {"cameras": env.camera_names[:1], "size": size}
        cameras = env.render_camera or [-1]
        if isinstance(cameras, str):
            cameras = [cameras]
        return view | {"cameras": cameras[:1]}
