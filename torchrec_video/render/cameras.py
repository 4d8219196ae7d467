"""Any of a scene's cameras as a free one, which can then be moved, in the drawing process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from torchrec_video.render.framing import Framing

_STRAIGHT = 1e-3  # down or up, where only the picture's side tells the azimuth
_NEAREST = 0.05  # of the model's extent


def framing_of(model: Any, data: Any, camera: Any) -> Framing:
    """For an `MjvCamera`. One of the model's turns about the point that is level with its body."""
    import mujoco

    if camera.type != int(mujoco.mjtCamera.mjCAMERA_FIXED):
        is_following = camera.type == int(mujoco.mjtCamera.mjCAMERA_TRACKING)
        lookat = data.subtree_com[camera.trackbodyid] if is_following else camera.lookat
        return Framing(camera.azimuth, camera.elevation, camera.distance, lookat.copy())
    index = camera.fixedcamid
    right, _, back = data.cam_xmat[index].reshape(3, 3).T
    eye, ahead = data.cam_xpos[index], -back
    body = max(model.cam_targetbodyid[index], 0) or model.cam_bodyid[index]
    target = data.subtree_com[body] if body else model.stat.center
    distance = max(float((target - eye) @ ahead), _NEAREST * model.stat.extent)
    level = ahead if np.hypot(*ahead[:2]) > _STRAIGHT else np.cross([0, 0, 1], right)
    azimuth, elevation = np.arctan2(level[1], level[0]), np.arcsin(ahead[2].clip(-1, 1))
    return Framing(np.degrees(azimuth), np.degrees(elevation), distance, eye + distance * ahead)


def moved(framing: Framing, asked: Mapping[str, Any], body: np.ndarray | None) -> Framing:
    """`asked` is the user's mapping, and `body` the place of the one that it names."""
    fields = {name: asked[name] for name in asked.keys() & {"azimuth", "elevation", "distance"}}
    lookat = asked.get("lookat", framing.lookat) if body is None else body
    return framing._replace(lookat=np.array(lookat, float), **fields)


def free_camera(framing: Framing) -> Any:
    import mujoco

    camera = mujoco.MjvCamera()
    camera.azimuth, camera.elevation, camera.distance, camera.lookat, _ = framing
    return camera


def body_named(model: Any, body: str | int) -> int:
    """A name may lack the prefix of its robot, as in "trunk" for "robot/trunk"."""
    names = [model.body(index).name for index in range(model.nbody)]
    if body in names:
        return names.index(body)
    found = [x for x, name in enumerate(names) if body in (x, name.rpartition("/")[2])]
    if len(found) != 1:
        problem = "several bodies" if found else "no body"
        raise ValueError(f"The model has {problem} {body!r}. Choose from {[*filter(None, names)]}.")
    return found[0]
