"""The `draw` function of `Replay.mujoco`, which keeps a renderer for each scene."""

from __future__ import annotations

from typing import Any, NamedTuple

from torchrec_video.render.posed_shapes import PosedShapes, posed_model
from torchrec_video.render.posing import import_mujoco, no_opengl
from torchrec_video.render.renderer import Renderer
from torchrec_video.render.shapes_renderer import ShapesRenderer
from torchrec_video.simulators.scene import Scene


class Request(NamedTuple):
    """For one picture. If the process lacks the scene and it is left out, the answer is `None`."""

    key: str  # of the scene
    state: Any
    scenes_to_keep: int
    scene: Scene | None = None


class MujocoDraw:
    """A `draw` function for `Request`s. With `None`, it only checks that the machine can draw."""

    def __init__(self) -> None:
        self._opengl: Any = None
        self._renderers: dict[str, Renderer] = {}  # the one that was used last comes last

    def __call__(self, request: Request | None) -> Any:
        if request is None:
            return self._start_opengl()
        renderer = self._renderers.pop(request.key, None)
        if renderer is None:
            if request.scene is None:
                return None
            # First, as another version is a likelier cause of a failure than OpenGL.
            posed = posed_model(request.scene)
            self._start_opengl()
            while len(self._renderers) >= request.scenes_to_keep:
                self._renderers.pop(next(iter(self._renderers))).free()
            renderer = ShapesRenderer(posed) if isinstance(posed, PosedShapes) else Renderer(posed)
        self._renderers[request.key] = renderer
        return renderer.draw(request.state)

    def _start_opengl(self) -> None:
        """All scenes share one context, so that freeing one deletes nothing of another."""
        if self._opengl is None:
            mujoco = import_mujoco("mujoco")
            try:
                opengl = mujoco.GLContext(8, 8)
                opengl.make_current()
                mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
            except Exception as error:
                raise no_opengl(error) from None
            self._opengl = opengl
