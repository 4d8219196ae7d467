"""Calling an env's `render()`, for as few sub-envs as it allows."""

from __future__ import annotations

import inspect
import math
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv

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


class _SourceViews(NamedTuple):
    """One source's pictures."""

    source: Source
    views: Tensor  # `[rows, views, C, H, W]`


class EnvRender:
    """The function that a `Renderer` calls for a TorchRL env's pictures or states.

    Cameras that the render has no image for take theirs from `entries`.
    """

    def __init__(
        self,
        recording: Recording,
        env: EnvBase,
        selection: Selection,
        entries: EntrySource | None,
        states: EnvStates | None,
    ) -> None:
        settings = recording.settings
        self._function: Callable[[EnvBase], object] | None = states  # in place of `render()`
        if states is None and callable(recording.render):
            self._function = recording.render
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
        """Return the sources, and each one's values for these rows of the selection."""
        env = self._env()
        size = self._selection.batch_size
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
        entry_views = self._entries.newest.fetch(rows)
        entries = [_SourceViews(*x) for x in zip(self._entries.sources, entry_views, strict=True)]
        return self._with_entries(images, entries, len(rows))

    def _with_entries(
        self, images: Images, entries: list[_SourceViews], row_count: int
    ) -> tuple[list[Source], list[Tensor]]:
        """Read the rendered images and add the other cameras' entries, in the cameras' order."""
        entry_keys = [entry.source.camera.key for entry in entries]
        images = name_lone_image(images, self._cameras, entry_keys)
        rendered_keys = {path[:length] for path in images for length in range(1, len(path) + 1)}
        found = [x for x in entries if key_parts(x.source.camera.key) not in rendered_keys]
        rendered_cameras = tuple(
            (name, camera)
            for name, camera in self._cameras
            if not any(camera is entry.source.camera for entry in found)
        )
        self._sources, rendered = read_images(rendered_cameras, images, self._sources)
        for source, views in zip(self._sources, rendered, strict=True):
            found.append(_SourceViews(source, views.expand(row_count, *views.shape[1:])))
        order = [id(camera) for _, camera in self._cameras]
        found.sort(key=lambda item: order.index(id(item.source.camera)))
        return [item.source for item in found], [item.views for item in found]

    def _render(self, env: EnvBase, batch_size: Sequence[int], rows: Sequence[int]) -> Images:
        """Return the images of the sub-envs `rows`, in that order."""
        channels = channels_of(self._cameras)
        worker_size = batch_size[1:]
        places = [divmod(row, math.prod(worker_size)) for row in rows]  # a worker, and its own row
        if isinstance(env, SerialEnv):
            members = local_members(env)
            parts = [
                self._render(base_of(members[worker]), worker_size, [row]) for worker, row in places
            ]
            return concatenate(parts)
        if isinstance(env, ParallelEnv):
            workers = sorted({worker for worker, _ in places})
            rendered = on_members(env, _render_whole, workers)
            outputs = dict(zip(workers, rendered, strict=True))
            parts = [
                unpack(outputs[worker], worker_size, [row], channels) for worker, row in places
            ]
            return concatenate(parts)

        if self._is_dm_control:
            return unpack(_render_whole(env), (), [0])
        parameters = _parameters(env.render)
        options = {"mode": "rgb_array"} if "mode" in parameters else {}
        members = getattr(torchrls_inner_env(env), "envs", [])  # Gymnasium's SyncVectorEnv
        if "env_ids" in parameters and batch_size:  # envpool
            output = render(env, env_ids=list(rows), **options)
            return unpack(output, [len(rows)], range(len(rows)))
        if "env_index" in parameters:  # VMAS
            return concatenate_renders(render(env, env_index=row, **options) for row in rows)
        if batch_size and len(members) == math.prod(batch_size):
            return concatenate_renders(render(members[row]) for row in rows)
        output = render(env, **options)
        is_first_render = not self._sources
        if is_first_render and 0 not in self._selection.rows and rows[0] != 0:
            _warn_if_shared(unpack(output, batch_size, [0, rows[0]], channels))
        return unpack(output, batch_size, rows, channels)


def _render_whole(env: EnvBase) -> object:
    """Render a worker's env, or one of dm_control, whose `physics` has the method."""
    if not is_dm_control(env):
        return render(base_of(env))
    env = base_of(env)
    default = {"camera_id": 0 if env.physics.model.ncam else -1}
    with leaving_no_trace(env):
        return env.physics.render(**vars(env).get("render_kwargs", default))


def _warn_if_shared(of_two_envs: Images) -> None:
    """Warn if two envs were asked for and one image came."""
    if any(len(images) == 1 for images in of_two_envs.values()):
        warnings.warn(
            "render() gives one image for the whole batch, so envs= cannot choose what it shows. "
            "Point the env's own camera at that sub-env, or record an entry with in_keys=.",
            stacklevel=2,
        )


def _check_renders(env: EnvBase) -> None:
    """Raise an error if the env has no `render()` that gives an image."""
    env = base_of(env)
    if isinstance(env, SerialEnv):
        _check_renders(local_members(env)[0])
        return
    if not isinstance(env, ParallelEnv):
        if not callable(getattr(env, "render", None)):
            raise TypeError(
                f"render=True needs a render() method, and {type(env).__name__} has none. Add one "
                "that returns an image, or record an entry of the TensorDict with in_keys=."
            )
        if "mode" in _parameters(env.render):
            return
    check_render_mode(env, attribute(env, "render_mode", "rgb_array"), _EXAMPLE)


def _parameters(method: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(method).parameters
