"""The lights, shadows and ground that `look=` chooses, in the drawing process."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchrec_video.render.framing import Framing, direction
from torchrec_video.render.markers import add_backdrop

_SAMPLES, _SHADOW_SIDE = 8, 4096
_SHADOW_REACH = 1.5  # times the camera's distance
_GROUND_SIDE = 3.0  # what stands still and is this wide both ways is ground
# The studio's lights turn with the camera: each has an azimuth from its own, an elevation, a
# strength, and whether it casts the shadow.
_STUDIO_LIGHTS = (-105, -64, 0.34, True), (-25, -22, 0.5, False), (110, -30, 0.25, False)
_AMBIENT = 0.42  # half from each of the lights that cast no shadow
_SKY = 9.0, 9.0, 9.0, 1.0  # white in any light


class FullLook:
    """The model's own, with shadows wherever the camera looks."""

    scale = 1  # the picture is rendered so many times as large, and then reduced

    def __init__(self, model: Any) -> None:
        """Before its OpenGL context is made."""
        self._model, quality = model, model.vis.quality
        quality.offsamples = max(quality.offsamples, _SAMPLES)
        quality.shadowsize = max(quality.shadowsize, _SHADOW_SIDE)

    def change_model(self) -> None:
        """After a state has set its fields."""

    def change_picture(self, shapes: Any, context: Any, framing: Framing) -> None:
        """`shapes` is an `MjvScene`, which is about to be rendered."""
        own = [light for light in shapes.lights[: shapes.nlight] if not light.headlight]
        if own and not any(light.castshadow for light in own):
            own[0].castshadow = True
        self._aim_shadows(shapes, context, framing)

    def _aim_shadows(self, shapes: Any, context: Any, framing: Framing) -> None:
        """A directional light has shadows only near its place, and a robot may be far from that."""
        context.shadowClip = reach = _SHADOW_REACH * framing.distance
        for light in shapes.lights[: shapes.nlight]:
            if _is_directional(light) and not light.headlight:
                light.pos = (
                    framing.lookat - 3 * reach * light.dir
                )  # the ground near it would speckle


class StudioLook(FullLook):
    """On a white ground, under a white sky."""

    scale = 2  # as multisampling leaves the edges of shadows jagged

    def __init__(self, model: Any, ground: np.ndarray) -> None:
        """`ground` has a bool for each geom."""
        super().__init__(model)
        model.vis.quality.numslices, model.vis.quality.numstacks = 48, 32
        model.vis.quality.offsamples = 0
        self._ground = ground
        light_on_it = sum(x * np.sin(np.radians(-rise)) for _, rise, x, _ in _STUDIO_LIGHTS)
        self._white = 1.005 / (_AMBIENT + light_on_it)  # where it is level and lit

    def change_model(self) -> None:
        self._model.geom_matid[self._ground] = -1
        self._model.geom_rgba[self._ground, :3] = self._white

    def change_picture(self, shapes: Any, context: Any, framing: Framing) -> None:
        import mujoco

        for name in "SKYBOX", "HAZE", "REFLECTION", "FOG":
            shapes.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{name}")] = False
        for shape in shapes.geoms[: shapes.ngeom]:
            if shape.type == int(mujoco.mjtGeom.mjGEOM_PLANE):  # or it shades itself in specks
                shape.category = int(mujoco.mjtCatBit.mjCAT_DECOR)
        add_backdrop(shapes, _SKY)
        shapes.nlight = len(_STUDIO_LIGHTS)
        for light, (turn, rise, strength, casts) in zip(
            shapes.lights, _STUDIO_LIGHTS, strict=False
        ):
            _make_directional(light)
            light.dir, light.castshadow = direction(framing.azimuth + turn, rise), casts
            light.diffuse, light.specular = [strength] * 3, [0.6 * strength] * 3
            light.ambient, light.headlight = [0 if casts else _AMBIENT / 2] * 3, False
        self._aim_shadows(shapes, context, framing)


def ground_of(model: Any) -> np.ndarray:
    """For each geom of a simulator's own model."""
    import mujoco

    bodies, kinds = model.geom_bodyid, mujoco.mjtGeom
    is_still = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    is_terrain = np.array([model.body(x).name == "terrain" for x in range(model.nbody)])  # mjlab's
    is_ground = np.isin(model.geom_type, [int(kinds.mjGEOM_PLANE), int(kinds.mjGEOM_HFIELD)])
    is_ground |= 2 * model.geom_aabb[:, 3:5].min(1) >= _GROUND_SIDE
    return is_still[bodies] & (is_ground | is_terrain[bodies])


def _is_directional(light: Any) -> bool:
    import mujoco

    if hasattr(light, "directional"):  # before MuJoCo 3.3.3
        return bool(light.directional)
    return light.type == int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)


def _make_directional(light: Any) -> None:
    import mujoco

    if hasattr(light, "directional"):
        light.directional = True
    else:
        light.type = int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
