"""Drawing a scene of `shapes`, whose pieces reach OpenGL as they come into view."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchrec_video.render import cameras
from torchrec_video.render.markers import add_backdrop
from torchrec_video.render.posed_shapes import FARS, HIDDEN_GROUP, PosedShapes
from torchrec_video.render.posing import State
from torchrec_video.render.renderer import Renderer
from torchrec_video.render.shapes_model import upload
from torchrec_video.simulators.shapes import WORLD

_SKY = 0.72, 0.82, 0.94, 1.0


class ShapesRenderer(Renderer):
    _posed: PosedShapes

    def __init__(self, posed: PosedShapes) -> None:
        import mujoco

        super().__init__(posed)
        self._shapes.flags[mujoco.mjtRndFlag.mjRND_CULL_FACE] = False  # many meshes are open
        self._is_uploaded = np.zeros(len(posed.pieces), bool)

    def _show(self, camera: Any) -> None:
        """Show of the terrain only the pieces that this camera sees."""
        posed, model = self._posed, self._posed.model
        far = FARS[0] if self._is_changed_view else posed.far
        model.vis.map.znear, model.vis.map.zfar = 0.02 * camera.distance, far * camera.distance
        seen = cameras.framing_of(model, posed.data, camera)._replace(far=far)
        is_shown = posed.is_own & ((posed.bodies != WORLD) | posed.in_view(seen))
        model.geom_group = np.where(is_shown, 0, HIDDEN_GROUP)
        for index in np.flatnonzero(is_shown & ~self._is_uploaded).tolist():
            upload(model, self._context, index, posed.pieces[index])
        self._is_uploaded |= is_shown

    def _add_shapes(self, state: State) -> None:
        super()._add_shapes(state)
        if self._posed.view.get("look") != "studio":
            add_backdrop(self._shapes, _SKY)
