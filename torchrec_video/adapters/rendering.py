"""Calling an env's `render()`, for as few sub-envs as it allows."""

from __future__ import annotations

import inspect
import math
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torchrl.envs import ParallelEnv, SerialEnv

from torchrec_video.adapters import torchrl_internals as internals
from torchrec_video.adapters.entries import read_images
from torchrec_video.adapters.images import Images, channels_of, concatenate, unpack
from torchrec_video.adapters.selection import Selection
from torchrec_video.adapters.torchrl_facts import attribute, base_of
from torchrec_video.compose.camera import NamedCameras
from torchrec_video.step import Source

_HOW_TO_SET_A_MODE = (
    "Build it with a mode that returns an image, as in "
    "GymEnv('CartPole-v1', render_mode='rgb_array')."
)


class EnvRender:
    """Called with rows of the selection, it gives their sources and views."""

    def __init__(self, cameras: NamedCameras, env: Any, selection: Selection) -> None:
        _check_renders(env)
        self._env = weakref.ref(env)  # the env's collection is what closes a forgotten recorder
        self._cameras = cameras
        self._selection = selection
        self._sources: list[Source] = []
        self._worker_views: dict[Any, Any] = {}

    def __call__(self, rows: list[int]) -> tuple[list[Source], list[Tensor]]:
        chosen = [self._selection.rows[row] for row in rows]
        images = self._render(self._env(), self._selection.batch_size, chosen)
        if not images:
            raise ValueError(f"render=True, but render() gave no image. {_HOW_TO_SET_A_MODE}")
        self._sources, views = read_images(self._cameras, images, self._sources)
        return self._sources, views

    def _render(self, env: Any, batch_size: Sequence[int], rows: Sequence[int]) -> Images:
        """The images of the sub-envs `rows`, in that order."""
        inner, channels = batch_size[1:], channels_of(self._cameras)
        places = [divmod(row, math.prod(inner)) for row in rows]
        if isinstance(env, SerialEnv):
            members = internals.serial_workers(env)
            return concatenate([self._render(base_of(members[w]), inner, [r]) for w, r in places])
        if isinstance(env, ParallelEnv):
            workers = sorted({worker for worker, _ in places})
            rendered = internals.render_workers(env, workers, self._worker_views)
            outputs = dict(zip(workers, rendered, strict=True))
            return concatenate([unpack(outputs[w], inner, [row], channels) for w, row in places])

        parameters = _parameters(env.render)
        options = {"mode": "rgb_array"} if "mode" in parameters else {}
        members = getattr(internals.wrapped_env(env), "envs", [])  # Gymnasium's SyncVectorEnv
        if "env_ids" in parameters and batch_size:  # envpool
            return unpack(env.render(env_ids=list(rows), **options), [len(rows)], range(len(rows)))
        if "env_index" in parameters:  # VMAS
            outputs_by_row = (env.render(env_index=row, **options) for row in rows)
        elif batch_size and len(members) == math.prod(batch_size):
            outputs_by_row = (members[row].render() for row in rows)
        else:
            output = env.render(**options)
            if not self._sources and 0 not in self._selection.rows and rows[0]:
                _warn_if_shared(unpack(output, batch_size, [0, rows[0]], channels))
            return unpack(output, batch_size, rows, channels)
        # A renderer may reuse its buffer, so each image is copied before the next is drawn.
        return concatenate([concatenate([unpack(output, (), [0])]) for output in outputs_by_row])


def _warn_if_shared(of_two_envs: Images) -> None:
    if any(len(images) == 1 for images in of_two_envs.values()):
        warnings.warn(
            "render() gives one image for the whole batch, so envs= cannot choose what it shows. "
            "Point the env's own camera at that sub-env, or record an entry with in_keys=.",
            stacklevel=2,
        )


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


def _parameters(method: Any) -> Any:
    return inspect.signature(method).parameters
