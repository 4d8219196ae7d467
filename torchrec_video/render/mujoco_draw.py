"""The `draw` function of `Replay.mujoco`, which keeps a renderer for each scene."""

from __future__ import annotations

from typing import Any, NamedTuple

from torchrec_video.render.renderer import CannotDraw, Renderer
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
            scene = request.scene
            # First, as another version is a likelier cause of a failure than OpenGL.
            model = None if scene.is_shapes else _load_model(scene)
            self._start_opengl()
            while len(self._renderers) >= request.scenes_to_keep:
                self._renderers.pop(next(iter(self._renderers))).free()
            renderer = ShapesRenderer(scene) if scene.is_shapes else Renderer(model, scene)
        self._renderers[request.key] = renderer
        return renderer.draw(request.state)

    def _start_opengl(self) -> None:
        """All scenes share one context, so that freeing one deletes nothing of another."""
        if self._opengl is None:
            mujoco = _import_mujoco("mujoco")
            try:
                opengl = mujoco.GLContext(8, 8)
                opengl.make_current()
                mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
            except Exception as error:
                raise _no_opengl(error) from None
            self._opengl = opengl


def _import_mujoco(requirement: str) -> Any:
    try:
        import mujoco
    except ModuleNotFoundError as error:
        raise CannotDraw(f"{error}. Run `pip install {requirement}`.") from None
    except Exception as error:  # it loads the OpenGL that MUJOCO_GL names
        raise _no_opengl(error) from None
    return mujoco


def _no_opengl(cause: Exception) -> CannotDraw:
    return CannotDraw(f"MuJoCo cannot draw here ({cause!r}). Try MUJOCO_GL=egl or osmesa.")


def _load_model(scene: Scene) -> Any:
    mujoco = _import_mujoco(f"mujoco=={scene.version}")
    try:
        return mujoco.MjModel.from_binary_path("m.mjb", {"m.mjb": scene.model})
    except ValueError as error:
        if scene.version == mujoco.__version__:
            raise CannotDraw(f"The model {scene.digest}.mjb is damaged ({error}).") from None
        raise CannotDraw(
            f"The model was saved by MuJoCo {scene.version}, and this is {mujoco.__version__}. "
            f"Run `pip install mujoco=={scene.version}` to draw it."
        ) from None
