"""robosuite, and the benchmarks that are built on it."""

from __future__ import annotations

from typing import Any

from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.scene import View


def reader_for(env: Any) -> MujocoReader | None:
    # Its wrappers pass `sim` on too, but only the env has it as its own.
    is_robosuite = {"sim", "render_collision_mesh"} <= getattr(env, "__dict__", {}).keys()
    return RobosuiteReader() if is_robosuite else None


class RobosuiteReader(MujocoReader):
    def physics(self, env: Any) -> tuple[Any, Any]:
        return env.sim.model._model, env.sim.data._data

    def view(self, env: Any, model: Any) -> View:
        """The first camera of its observations, or else that of its window."""
        groups = [int(env.render_collision_mesh), int(env.render_visual_mesh), 1, 0, 0, 0]
        view: View = {"options": {"geomgroup": groups}}
        if getattr(env, "use_camera_obs", False):
            size = [int(env.camera_heights[0]), int(env.camera_widths[0])]
            return view | {"cameras": env.camera_names[:1], "size": size}
        camera = env.render_camera or [-1]
        return view | {"cameras": [camera] if isinstance(camera, str) else camera[:1]}
