"""Looking at what a scene of shapes has drawn."""

import numpy as np

from torchrec_video.render import shapes_renderer
from torchrec_video.render.posed_shapes import PosedShapes
from torchrec_video.simulators.scene import load_scene
from torchrec_video.stored.clip import sidecar_of
from torchrec_video.stored.sidecar import read_sidecar
from torchrec_video.stored.states import StoredStates, load_numbers

HUES = {"red": 0, "orange": 27, "yellow": 60, "green": 125, "cyan": 180, "blue": 240}
HUES["magenta"] = 300


def coloured(frame, name):
    """The pixels of this colour, however they are lit."""
    from PIL import Image

    hue, saturation, value = np.array(Image.fromarray(frame).convert("HSV")).transpose(2, 0, 1)
    if name in ("black", "white"):
        return value < 30 if name == "black" else (value > 235) & (saturation < 10)
    return (np.abs((hue * (360 / 255) - HUES[name] + 180) % 360 - 180) < 10) & (saturation > 150)


def drawn_corners(clip, time, monkeypatch):
    """The corners of each body's triangles, where MuJoCo puts them. It opens no OpenGL."""
    import mujoco

    uploaded = {}
    monkeypatch.setattr(mujoco, "MjrContext", lambda *_: None)
    monkeypatch.setattr(mujoco, "mjr_uploadMesh", lambda m, _, n: uploaded.update({n: mesh(m, n)}))
    sidecar = read_sidecar(sidecar_of(clip.path), or_undrawn=True)
    states = StoredStates(load_numbers(sidecar.data), sidecar.replay, clip.num_frames, "")
    posed = PosedShapes(load_scene(clip.path.parent, states.scenes[0]))
    posed.pose(states.at(time, 0))
    shapes_renderer.ShapesRenderer(posed)._show(posed.camera(-1))
    model, data, corners = posed.model, posed.data, {}
    for geom in np.flatnonzero(model.geom_group == 0):
        if name := model.body(model.geom_bodyid[geom]).name.removeprefix("world"):
            points = uploaded[model.geom_dataid[geom]] @ data.geom_xmat[geom].reshape(3, 3).T
            corners.setdefault(name, []).extend(points + data.geom_xpos[geom])
    return {name: np.array(points) for name, points in corners.items()}


def mesh(model, index):
    faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
    return model.mesh_vert[model.mesh_vertadr[index] + faces.ravel()]
