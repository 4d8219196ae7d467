"""Finding each camera's entry in a TensorDict or a render, and reading it for the chosen envs."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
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


class TensorDictLike(Protocol):
    """The part of a TensorDict's interface that cameras need. A tuple is a nested key."""

    @property
    def batch_size(self) -> Sequence[int]: ...

    @property
    def ndim(self) -> int: ...

    def get(self, key: Key, default: object = None, /) -> Any: ...

    def items(self) -> Iterable[tuple[str, Any]]: ...

    def keys(self, include_nested: bool, leaves_only: bool, /) -> Iterable[Key]: ...


class _RenderedEntries(dict[str, object]):
    """Rendered images as nested entries, so that cameras are found as in a TensorDict."""

    ndim = 1

    def __init__(self, images: Images, count: int) -> None:
        self.batch_size = (count,)
        self._images = images
        for name in dict.fromkeys(path[0] for path in images):
            inside = {path[1:]: batch for path, batch in images.items() if path[0] == name}
            if () in inside:
                self[name] = inside[()]
            else:
                self[name] = _RenderedEntries(inside, count)

    def get(self, key: Key, default: object = None, /) -> object:
        entry: object = self
        for part in key_parts(key):
            if not (isinstance(entry, dict) and part in entry):
                return default
            entry = entry[part]
        return entry

    def keys(self, include_nested: bool, leaves_only: bool, /) -> list[Key]:  # type: ignore[override]
        return _as_keys(self._images)


class _ViewPlace(NamedTuple):
    """Where a view lies in a tensor's memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # from the tensor's first element


class RepeatedViews:
    """A cache of where a tensor's views lie, so that the next such tensor needs one op for each."""

    def __init__(self) -> None:
        self._layout: tuple[torch.Size, tuple[int, ...], torch.dtype] | None = None
        self._places: list[_ViewPlace] = []

    def __call__(self, tensor: object, read: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Return the views that `read` takes of `tensor`, without calling it if they are known."""
        if type(tensor) is not Tensor or tensor.requires_grad:
            return read()
        layout = tensor.shape, tensor.stride(), tensor.dtype
        start = int(tensor.storage_offset())
        if layout == self._layout:
            return [
                tensor.as_strided(place.shape, place.strides, start + place.offset)
                for place in self._places
            ]
        views = read()
        if all(view.untyped_storage() is tensor.untyped_storage() for view in views):
            places = [
                _ViewPlace(view.shape, view.stride(), int(view.storage_offset()) - start)
                for view in views
            ]
            # In one statement, so that an interrupt leaves no layout with another's places.
            self._layout, self._places = layout, places
        return views


def read_entries(
    sources: list[Source], entries: Sequence[object], selection: Selection
) -> list[Tensor]:
    """Return the chosen envs' raw values as `[rows, views, C, H, W]`, uncopied where possible."""
    return [_read(source, entry, selection) for source, entry in zip(sources, entries, strict=True)]


def _read(source: Source, entry: object, selection: Selection) -> Tensor:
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


def find_sources(cameras: NamedCameras, data: TensorDictLike) -> list[Source]:
    """Return a source for each camera, or for each of its images if it is a nested TensorDict."""
    if holds_states(cameras):
        return _state_sources(cameras[0][1], data)
    found: list[Source] = []
    for given_name, camera in cameras or ((None, Camera("pixels")),):
        key = nested(data, camera.key)
        entry = _entry(data, key)
        name = given_name or "_".join(key_parts(key))
        if not _is_nested(entry):
            found.append(Source(name, key, camera))
            continue
        paths = image_paths(entry)
        if not paths:
            raise ValueError(f"{camera.key!r} holds no image. {_suggest(data)}")
        prefix = f"{name}_" if given_name or len(cameras) > 1 else ""
        for path in paths:
            found.append(Source(prefix + "_".join(path), key_parts(key) + path, camera))

    repeats: collections.Counter[str] = collections.Counter()
    sources = []
    for source in found:
        name = source.name
        repeats[name] += 1
        if repeats[name] > 1:
            name = f"{name}_{repeats[name]}"
        owner = data if isinstance(source.key, str) else data.get(source.key[:-1])
        sources.append(source._replace(name=name, agent_dims=owner.ndim - data.ndim))
    return sources


def _state_sources(camera: Camera, data: TensorDictLike) -> list[Source]:
    """Return a source for each array at or under the state's key."""
    root = key_parts(nested(data, camera.key))
    sources = []
    for key in map(key_parts, data.keys(True, True)):
        if key[: len(root)] == root:
            shape = data.get(key).shape[data.ndim :]
            sources.append(state_source(camera, key, key[len(root) :], shape))
    if not sources:
        raise KeyError(
            f"There is no state {camera.key!r}. Pass Replay(state=) a function of the env, or one "
            f"of {list(data.keys(True, True))}."
        )
    return sources


def read_images(
    cameras: NamedCameras, images: Images, sources: list[Source]
) -> tuple[list[Source], list[Tensor]]:
    """Return the sources of what was rendered, and each one's `[rows, views, C, H, W]` values.

    `sources` are those of the last call. If there are none yet, they are found from `cameras`.
    """
    if holds_states(cameras):
        return read_states(cameras[0][1], images, sources)
    if () in images:
        key = cameras[0][1].key if cameras else "render"
        images = {key_parts(key): images[()]}
    count = max(map(len, images.values()))
    images = dict(images)
    for path, batch in images.items():
        if len(batch) != count:  # one image stands for all envs
            images[path] = batch.expand(count, *batch.shape[1:])
    entries: Sequence[object]
    if sources and all(key_parts(source.key) in images for source in sources):
        entries = [images[key_parts(source.key)] for source in sources]
    else:
        data = _RenderedEntries(images, count)
        if not sources:
            all_cameras = tuple((None, Camera(path)) for path in image_paths(data) or images)
            sources = find_sources(cameras or all_cameras, data)
        entries = get_entries(sources, data)
    return sources, read_entries(sources, entries, Selection([count]))


def get_entries(sources: list[Source], data: TensorDictLike) -> list[object]:
    """Return each source's entry for the whole batch: a tensor, or non-tensor data."""
    return [_entry(data, source.key) for source in sources]


def image_paths(data: TensorDictLike) -> list[tuple[str, ...]]:
    """Return the paths of the entries that look like images."""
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


def _entry(data: TensorDictLike, key: Key) -> Any:
    """Return the entry, or raise an error that lists the likely ones."""
    try:
        entry = data.get(key, None)
    except ValueError:  # the key leads through a tensor
        entry = None
    if entry is None:
        message = f"There is no entry {key!r} to record."
        if isinstance(key, tuple):
            message += " A tuple is one nested key: put several in a list."
        raise KeyError(f"{message} {_suggest(data)}")
    return entry


def _as_keys(paths: Iterable[tuple[str, ...]]) -> list[Key]:
    """Return the paths as a user writes them, where a lone name needs no tuple."""
    return [path if len(path) > 1 else path[0] for path in paths]


def _suggest(data: TensorDictLike) -> str:
    if keys := _as_keys(image_paths(data)):
        return f"Pass in_keys= with some of those that look like images: {keys}."
    return (
        f"None of {list(data.keys(True, True))} looks like an image. Build the env with "
        "from_pixels=True, or pass render=True."
    )


def _is_nested(entry: object) -> bool:
    return isinstance(entry, _RenderedEntries) or is_tensordict(entry)


def _chosen(entry: Any, selection: Selection, key: Key) -> Tensor:
    """Return the chosen envs' part of a tensor or of non-tensor data, as `[rows, ...]`."""
    if isinstance(entry, Tensor):
        return selection(entry.detach() if entry.requires_grad else entry)
    # A stack holds an image for each env. Plain non-tensor data holds one object for them all.
    held = entry.tolist() if hasattr(entry, "tensordicts") else entry.data
    try:
        return unpack(held, entry.batch_size, selection.positions())[()]
    except (KeyError, TypeError) as error:
        raise TypeError(f"{key!r} is no image. Point in_keys= at the pixels.") from error
