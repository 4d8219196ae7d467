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

from torchrec_video.compose.camera import Source, key_parts
from torchrec_video.loops.env_states import EnvStates
from torchrec_video.loops.renders import NO_IMAGE, check_render_mode, name_lone_image
from torchrec_video.recording import Recording
from torchrec_video.simulators.layers import torchrls_inner_env
from torchrec_video.simulators.members import local_members, on_members
from torchrec_video.simulators.traces.render import (
    keeping_process,
    leaving_no_trace,
    render,
)
from torchrec_video.steps.entries import read_images
from torchrec_video.steps.images import (
    Images,
    channels_of,
    concatenate,
    concatenate_renders,
    unpack,
)
from torchrec_video.steps.selection import Selection
from torchrec_video.torchrl.facts import attribute, base_of, is_dm_control
from torchrec_video.torchrl.tensordicts import EntrySource

_EXAMPLE = "GymEnv('CartPole-v1', render_mode='rgb_array')"


class EnvRender:
    """Called with rows of the selection, it gives their sources and views.

    Cameras that the render has no image for take theirs from `entries`.
    """

    def __init__(
        self,
        recording: Recording,
        env: Any,
        selection: Selection,
        entries: EntrySource | None,
        states: EnvStates | None,
    ) -> None:
        settings = recording.settings
        self._function = states or (recording.render if callable(recording.render) else None)
        self._is_dm_control = self._function is None and is_dm_control(env)
        if self._function is None and not self._is_dm_control:
            _check_renders(env)
        self._env = weakref.ref(env)  # the env's collection is what closes a forgotten recorder
        self._cameras = settings.cameras
        self._selection = selection
        self._entries = entries
        self._sources: list[Source] = []
        if settings.replay:  # so that a state that cannot be read is an error at the first reset
            self([0])

    def __call__(self, rows: Sequence[int]) -> tuple[list[Source], list[Tensor]]:
        env, size = self._env(), self._selection.batch_size
        chosen = self._selection.rows
        if len(rows) < len(chosen):
            chosen = [chosen[row] for row in rows]
        if self._function is not None:
            images = unpack(self._function(env), size, chosen, channels_of(self._cameras))
        else:
            with keeping_process():
                images = self._render(env, size, chosen)
        if not images:
            raise ValueError(NO_IMAGE)
        if self._entries is None or self._entries.newest is None:
            self._sources, views = read_images(self._cameras, images, self._sources)
            return self._sources, views

        offered = list(zip(self._entries.sources, self._entries.newest.fetch(rows), strict=True))
        images = name_lone_image(images, self._cameras, [s.camera.key for s, _ in offered])
        roots = {path[:length] for path in images for length in range(1, len(path) + 1)}
        found = [(s, view) for s, view in offered if key_parts(s.camera.key) not in roots]
        rendered = tuple(c for c in self._cameras if all(c[1] is not s.camera for s, _ in found))
        self._sources, views = read_images(rendered, images, self._sources)
        found += [
            (s, v.expand(len(rows), *v.shape[1:]))
            for s, v in zip(self._sources, views, strict=True)
        ]
        order = [id(camera) for _, camera in self._cameras]
        found.sort(key=lambda pair: order.index(id(pair[0].camera)))
        return [source for source, _ in found], [view for _, view in found]

    def _render(self, env: Any, batch_size: Sequence[int], rows: Sequence[int]) -> Images:
        """The images of the sub-envs `rows`, in that order."""
        inner, channels = batch_size[1:], channels_of(self._cameras)
        places = [divmod(row, math.prod(inner)) for row in rows]
        if isinstance(env, SerialEnv):
            members = local_members(env)
            return concatenate([self._render(base_of(members[w]), inner, [r]) for w, r in places])
        if isinstance(env, ParallelEnv):
            workers = sorted({worker for worker, _ in places})
            rendered = on_members(env, _render_whole, workers)
            outputs = dict(zip(workers, rendered, strict=True))
            return concatenate([unpack(outputs[w], inner, [row], channels) for w, row in places])

        if self._is_dm_control:
            return unpack(_render_whole(env), (), [0])
        parameters = _parameters(env.render)
        options = {"mode": "rgb_array"} if "mode" in parameters else {}
        members = getattr(torchrls_inner_env(env), "envs", [])  # Gymnasium's SyncVectorEnv
        if "env_ids" in parameters and batch_size:  # envpool
            return unpack(render(env, env_ids=list(rows), **options), [len(rows)], range(len(rows)))
        if "env_index" in parameters:  # VMAS
            outputs_by_row = (render(env, env_index=row, **options) for row in rows)
        elif batch_size and len(members) == math.prod(batch_size):
            outputs_by_row = (render(members[row]) for row in rows)
        else:
            output = render(env, **options)
            if not self._sources and 0 not in self._selection.rows and rows[0]:
                _warn_if_shared(unpack(output, batch_size, [0, rows[0]], channels))
            return unpack(output, batch_size, rows, channels)
        return concatenate_renders(outputs_by_row)


def _render_whole(env: Any) -> Any:
    """Render a worker's env, or one of dm_control, whose `physics` has the method."""
    if not is_dm_control(env):
        return render(base_of(env))
    env = base_of(env)
    default = {"camera_id": 0 if env.physics.model.ncam else -1}
    with leaving_no_trace(env):
        return env.physics.render(**vars(env).get("render_kwargs", default))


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
        return _check_renders(local_members(env)[0])
    if not isinstance(env, ParallelEnv):
        if not callable(getattr(env, "render", None)):
            raise TypeError(
                f"render=True needs a render() method, and {type(env).__name__} has none. Add one "
                "that returns an image, or record an entry of the TensorDict with in_keys=."
            )
        if "mode" in _parameters(env.render):
            return None
    return check_render_mode(env, attribute(env, "render_mode", "rgb_array"), _EXAMPLE)


def _parameters(method: Any) -> Any:
    return inspect.signature(method).parameters
