"""Finding each camera's entry in a TensorDict or a render, and reading it for the chosen envs."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from torch import Tensor

from torchrec_video.compose.camera import (
    Camera,
    Key,
    NamedCameras,
    Source,
    StateKey,
    holds_states,
    key_parts,
)
from torchrec_video.compose.shapes import as_views
from torchrec_video.steps.images import Images, unpack
from torchrec_video.steps.keys import nested
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.states import as_view, read_states, state_source
from torchrec_video.steps.tensordict_kinds import is_tensordict

# In a nested TensorDict, a matrix this small is a pose or a calibration rather than a gray image.
_LARGEST_MATRIX_SIDE = 4


class Entries(Protocol):
    """What is needed of a TensorDict. A tuple is a nested key."""

    @property
    def batch_size(self) -> Sequence[int]: ...

    @property
    def ndim(self) -> int: ...

    def get(self, key: Key, default: Any = None, /) -> Any: ...

    def items(self) -> Iterable[tuple[str, Any]]: ...

    def keys(self, include_nested: bool, leaves_only: bool, /) -> Iterable[Key]: ...


class _RenderedEntries(dict[str, Any]):
    """Rendered images as nested entries, so that cameras are found as in a TensorDict."""

    ndim = 1

    def __init__(self, images: Images, count: int) -> None:
        self.batch_size, self._images = (count,), images
        for name in dict.fromkeys(path[0] for path in images):
            inside = {path[1:]: x for path, x in images.items() if path[0] == name}
            self[name] = inside[()] if () in inside else _RenderedEntries(inside, count)

    def get(self, key: Key, default: Any = None, /) -> Any:
        entry: Any = self
        for part in key_parts(key):
            if not (isinstance(entry, dict) and part in entry):
                return default
            entry = entry[part]
        return entry

    def keys(self, include_nested: bool, leaves_only: bool, /) -> list[Key]:  # type: ignore[override]
        return [path if len(path) > 1 else path[0] for path in self._images]


class RepeatedViews:
    """Remembers which views `read` takes of a tensor, and then takes each in one op."""

    def __init__(self) -> None:
        self._layout: Any = None
        self._views: list[tuple[Any, Any, int]] = []

    def __call__(self, tensor: Any, read: Callable[[], list[Tensor]]) -> list[Tensor]:
        if type(tensor) is not Tensor or tensor.requires_grad:
            return read()
        layout, start = (tensor.shape, tensor.stride(), tensor.dtype), int(tensor.storage_offset())
        if layout == self._layout:
            return [tensor.as_strided(size, steps, start + at) for size, steps, at in self._views]
        views = read()
        if all(view.untyped_storage() is tensor.untyped_storage() for view in views):
            places = [(x.shape, x.stride(), int(x.storage_offset()) - start) for x in views]
            self._layout, self._views = layout, places
        return views


def read_entries(sources: list[Source], entries: list[Any], selection: Selection) -> list[Tensor]:
    """The chosen envs' raw values as `[rows, views, C, H, W]`: views where possible."""
    return [_read(*pair, selection) for pair in zip(sources, entries, strict=True)]


def _read(source: Source, entry: Any, selection: Selection) -> Tensor:
    key, camera, agent_dims = source.key, source.camera, source.agent_dims
    batch = _chosen(entry, selection, key)
    if isinstance(camera, StateKey):
        return as_view(batch)
    rows = batch.shape[0]
    if agent_dims:
        batch = batch.flatten(0, agent_dims)
    views = as_views(batch, key, camera.kind, camera.channels, camera.stack)
    if agent_dims:
        views = views.reshape(rows, -1, *views.shape[2:])
    if isinstance(camera.crop, tuple):
        if camera.crop[0] > views.shape[-2] or camera.crop[1] > views.shape[-1]:
            raise ValueError(
                f"crop={camera.crop} is larger than {key!r}, which is "
                f"{views.shape[-2]}x{views.shape[-1]}. Use size= to enlarge."
            )
        for axis, side in zip((-2, -1), camera.crop, strict=True):
            views = views.narrow(axis, (views.shape[axis] - side) // 2, side)
    return views


def find_sources(cameras: NamedCameras, data: Entries) -> list[Source]:
    """Resolve the cameras, with a source for each image in a nested TensorDict."""
    if holds_states(cameras):
        return _state_sources(cameras[0][1], data)
    found: list[tuple[str, Key, Camera]] = []
    for given, camera in cameras or ((None, Camera("pixels")),):
        key = nested(data, camera.key)
        entry = _entry(data, key)
        name = given or "_".join(key_parts(key))
        if not _is_nested(entry):
            found.append((name, key, camera))
        elif paths := image_paths(entry):
            stem = (name,) if given or len(cameras) > 1 else ()
            found += [("_".join(stem + p), key_parts(key) + p, camera) for p in paths]
        else:
            raise ValueError(f"{camera.key!r} holds no image. {_suggest(data)}")
    repeats: collections.Counter[str] = collections.Counter()
    sources = []
    for name, key, camera in found:
        repeats[name] += 1
        owner = data if isinstance(key, str) else data.get(key[:-1])
        unique = name if repeats[name] == 1 else f"{name}_{repeats[name]}"
        sources.append(Source(unique, key, camera, owner.ndim - data.ndim))
    return sources


def _state_sources(camera: Camera, data: Entries) -> list[Source]:
    root = key_parts(nested(data, camera.key))
    keys = [key_parts(key) for key in data.keys(True, True) if key_parts(key)[: len(root)] == root]
    if not keys:
        raise KeyError(
            f"There is no state {camera.key!r}. Pass Replay(state=) a function of the env, or one "
            f"of {list(data.keys(True, True))}."
        )
    return [state_source(camera, x, x[len(root) :], data.get(x).shape[data.ndim :]) for x in keys]


def read_images(
    cameras: NamedCameras, images: Images, sources: list[Source]
) -> tuple[list[Source], list[Tensor]]:
    """Read what was rendered. The cameras are resolved unless there are `sources` already."""
    if holds_states(cameras):
        return read_states(cameras[0][1], images, sources)
    if () in images:
        images = {key_parts(cameras[0][1].key if cameras else "render"): images[()]}
    count = max(map(len, images.values()))
    images = {
        key: x if len(x) == count else x.expand(count, *x.shape[1:]) for key, x in images.items()
    }
    if sources and all(key_parts(source.key) in images for source in sources):
        entries = [images[key_parts(source.key)] for source in sources]
    else:
        data = _RenderedEntries(images, count)
        every = tuple((None, Camera(path)) for path in image_paths(data) or images)
        sources = sources or find_sources(cameras or every, data)
        entries = get_entries(sources, data)
    return sources, read_entries(sources, entries, Selection([count]))


def get_entries(sources: list[Source], data: Entries) -> list[Any]:
    return [_entry(data, source.key) for source in sources]


def image_paths(data: Entries) -> list[tuple[str, ...]]:
    """The entries that look like images."""
    paths: list[tuple[str, ...]] = []
    for name, entry in data.items():
        if _is_nested(entry):
            paths += [(name, *path) for path in image_paths(entry)]
            continue
        try:
            shape = _chosen(entry, Selection(data.batch_size, 1), name).shape[1:]
        except (TypeError, ValueError):
            continue
        if len(shape) >= 3 or (len(shape) == 2 and min(shape) > _LARGEST_MATRIX_SIDE):
            paths.append((name,))
    return paths


def _entry(data: Entries, key: Key) -> Any:
    try:
        entry = data.get(key, None)
    except ValueError:  # the key leads through a tensor
        entry = None
    if entry is None:
        hint = (
            " A tuple is one nested key: put several in a list." if isinstance(key, tuple) else ""
        )
        raise KeyError(f"There is no entry {key!r} to record.{hint} {_suggest(data)}")
    return entry


def _suggest(data: Entries) -> str:
    if keys := [path if len(path) > 1 else path[0] for path in image_paths(data)]:
        return f"Pass in_keys= with some of those that look like images: {keys}."
    return (
        f"None of {list(data.keys(True, True))} looks like an image. Build the env with "
        "from_pixels=True, or pass render=True."
    )


def _is_nested(entry: Any) -> bool:
    return isinstance(entry, _RenderedEntries) or is_tensordict(entry)


def _chosen(entry: Any, selection: Selection, key: Key) -> Tensor:
    if isinstance(entry, Tensor):
        return selection(entry.detach() if entry.requires_grad else entry)
    # A stack holds an image for each env. Plain non-tensor data holds one object for them all.
    held = entry.tolist() if hasattr(entry, "tensordicts") else entry.data
    try:
        return unpack(held, entry.batch_size, selection.positions())[()]
    except (KeyError, TypeError) as error:
        raise TypeError(f"{key!r} is no image. Point in_keys= at the pixels.") from error
