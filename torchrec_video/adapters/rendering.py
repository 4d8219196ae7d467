"""Calling an env's `render()`, for as few sub-envs as it allows."""

from __future__ import annotations

import inspect
import math
import weakref
from collections.abc import Sequence
from typing import Any

from torchrl.envs import ParallelEnv, SerialEnv

from torchrec_video.adapters import torchrl_internals as internals
from torchrec_video.adapters.entries import read_images
from torchrec_video.adapters.images import Images, concatenate, unpack
from torchrec_video.adapters.pictures import Renderer
from torchrec_video.adapters.selection import Selection
from torchrec_video.adapters.torchrl_facts import attribute, base_of
from torchrec_video.compose.camera import NamedCameras

_HOW_TO_SET_A_MODE = (
    "Build it with a mode that returns an image, as in "
    "GymEnv('CartPole-v1', render_mode='rgb_array')."
)
_worker_views: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def env_renderer(cameras: NamedCameras, env: Any, selection: Selection) -> Renderer:
    _check_renders(env)
    alive = weakref.ref(env)  # the env's collection is what closes a forgotten recorder

    def render(rows: list[int]) -> Any:
        images = _render(alive(), selection.batch_size, [selection.rows[row] for row in rows])
        if not images:
            raise ValueError(f"render=True, but render() gave no image. {_HOW_TO_SET_A_MODE}")
        return read_images(cameras, images, renderer.sources)

    renderer = Renderer(render, len(selection))
    return renderer


def _check_renders(env: Any) -> None:
    env = base_of(env)
    if isinstance(env, SerialEnv):
        return _check_renders(internals.serial_workers(env)[0])
    if not isinstance(env, ParallelEnv):
        if not callable(getattr(env, "render", None)):
            raise TypeError(
                f"render=True needs a render() method, and {type(env).__name__} has none. Add one "
                "that returns an image, or record an entry of the TensorDict with in_keys=."
            )
        if "mode" in _parameters(env.render):
            return None
    mode = attribute(env, "render_mode", "rgb_array")
    if mode in (None, "human", "ansi") or str(mode).endswith("_list"):
        raise ValueError(
            f"render=True, but the env's render_mode is {mode!r}. {_HOW_TO_SET_A_MODE}"
        )
    return None


def _render(env: Any, batch_size: Sequence[int], rows: Sequence[int]) -> Images:
    """The images of the sub-envs `rows`, in that order."""
    inner = batch_size[1:]
    if isinstance(env, SerialEnv | ParallelEnv):
        places = [divmod(row, math.prod(inner)) for row in rows]
        if isinstance(env, SerialEnv):
            members = internals.serial_workers(env)
            return concatenate([_render(base_of(members[w]), inner, [r]) for w, r in places])
        workers = sorted({worker for worker, _ in places})
        rendered = internals.render_workers(env, workers, _worker_views.setdefault(env, {}))
        outputs = dict(zip(workers, rendered, strict=True))
        return concatenate([unpack(outputs[worker], inner, [row]) for worker, row in places])

    parameters = _parameters(env.render)
    options = {"mode": "rgb_array"} if "mode" in parameters else {}
    members = getattr(internals.wrapped_env(env), "envs", [])  # Gymnasium's SyncVectorEnv
    if "env_index" in parameters:  # VMAS
        outputs_by_row = (env.render(env_index=row, **options) for row in rows)
    elif batch_size and len(members) == math.prod(batch_size):
        outputs_by_row = (members[row].render() for row in rows)
    else:
        return unpack(env.render(**options), batch_size, rows)
    # A renderer may reuse its buffer, so each image is copied before the next is drawn.
    return concatenate([concatenate([unpack(output, (), [0])]) for output in outputs_by_row])


def _parameters(method: Any) -> Any:
    return inspect.signature(method).parameters
