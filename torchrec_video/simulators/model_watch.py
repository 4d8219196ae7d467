"""Noticing what an env changes in its MuJoCo model, at the price of comparing bytes."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from torchrec_video.simulators.fields import APPEARANCE_FIELDS, VISUAL_FIELDS, arrays_of
from torchrec_video.simulators.scene import Scene, scene_of_model

if TYPE_CHECKING:
    from mujoco import MjModel

# These tell the model's fields by how their names begin or end.
_ASSETS = "mesh_", "hfield_", "tex_", "skin_", "flex_"
_ELEMENTS = "body_", "jnt_", "geom_", "site_", "cam_", "light_", "mat_", "tendon_", "wrap_"
_COLLISION_RULES = "_contype", "_conaffinity", "_condim", "_priority"
# Less than a page, so the bytes between two arrays can be read.
_MAX_GAP_BYTES = 2048
_SAMPLE_SIZE = 12


class Spans:
    """Notices a change in many small arrays.

    It compares them in a few pieces, as most lie side by side in memory. So a change between two of
    them counts too.
    """

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays = arrays  # they keep the memory alive
        bounds: list[list[int]] = []
        for start, size in sorted((x.ctypes.data, x.nbytes) for x in arrays if x.size):
            if bounds and start - bounds[-1][1] <= _MAX_GAP_BYTES:
                bounds[-1][1] = max(bounds[-1][1], start + size)
            else:
                bounds.append([start, start + size])
        self._live = [(ctypes.c_char * (end - start)).from_address(start) for start, end in bounds]
        self.remember()

    def remember(self) -> None:
        """Keep the bytes as they are now, for `differ` to compare with."""
        self._remembered = [bytearray(span) for span in self._live]

    def differ(self) -> bool:
        """Say whether a byte has changed since `remember`."""
        return self._remembered != self._live


@dataclass(eq=False)
class Content:
    """Holds what a state cannot bring to a model: its tree, its kinds of shapes and its assets."""

    arrays: list[bytearray]
    settings: str
    scene: Scene  # with no view


# By their digests, so that envs with equal models share one.
_CONTENTS: weakref.WeakValueDictionary[str, Content] = weakref.WeakValueDictionary()


class ModelWatch:
    """Notices changes in one `MjModel`.

    Attributes:
        appearance: Those of `APPEARANCE_FIELDS` that this version of MuJoCo has.
        tree: The arrays that say which elements there are, and how they are joined.
        samples: A few numbers of each texture and terrain.
        small: Those two and all that a state can set. It is cheap enough to compare on every step,
            unlike the content.
        content_bytes: How much `content` compares.
    """

    def __init__(self, model: MjModel) -> None:
        import mujoco

        self.model = model
        self.appearance = [x for x in APPEARANCE_FIELDS if hasattr(model, x.partition(".")[0])]
        self._settable = arrays_of(model, [*VISUAL_FIELDS, *self.appearance])
        names = [x for x in dir(model) if x not in (*VISUAL_FIELDS, *APPEARANCE_FIELDS)]
        elements = [
            x for x in names if x.startswith(_ELEMENTS) and not x.endswith(_COLLISION_RULES)
        ]
        tree = [x for x in arrays_of(model, elements) if x.dtype.kind != "f"] + [model.wrap_prm]
        assets = arrays_of(model, (name for name in names if name.startswith(_ASSETS)))
        samples = _samples_of_assets(model)
        self.small = Spans([*self._settable, *tree, *samples])
        self.tree = Spans(tree)
        self.samples = Spans(samples)
        self._content = [array.data for array in (*tree, *assets) if array.size]
        self.content_bytes = sum(array.nbytes for array in self._content)
        # A renderer reads the sizes of planes only when it is made.
        planes = model.geom_size[model.geom_type == 0].tolist()
        self._settings = repr((mujoco.__version__, _visual_settings(model), model.names, planes))

    def content(self, earlier: Content | None) -> Content:
        """Return the model's content, which is `earlier` itself if that still holds.

        `earlier` may be of the model before a new compilation.
        """
        if earlier and earlier.settings == self._settings and earlier.arrays == self._content:
            return earlier
        hashed = hashlib.sha256(self._settings.encode())
        for array in self._content:
            hashed.update(array)
        digest = hashed.hexdigest()[:12]
        content = _CONTENTS.get(digest)
        if content is None:
            arrays = [bytearray(array) for array in self._content]
            content = Content(arrays, self._settings, scene_of_model(self.model, {}, digest))
            _CONTENTS[digest] = content
        return content

    def copy_from(self, other: ModelWatch) -> None:
        """Copy all that a state can set from a model of the same content."""
        for own, array in zip(self._settable, other._settable, strict=True):
            own[...] = array

    def vectors(self, lookat: Sequence[float]) -> dict[str, np.ndarray]:
        """Return a state's `model` and `appearance`. `model` ends with the camera's `lookat`."""
        visual = self._settable[: len(VISUAL_FIELDS)]
        appearance = self._settable[len(VISUAL_FIELDS) :]
        return {
            "model": np.concatenate([*visual, lookat], axis=None),
            "appearance": np.concatenate(appearance, axis=None, dtype=np.float32),
        }


def _samples_of_assets(model: MjModel) -> list[np.ndarray]:
    """Return a few numbers from the middle of each texture and terrain. Most changes reach them."""
    pixels = model.tex_data if hasattr(model, "tex_data") else model.tex_rgb  # before MuJoCo 3.2
    samples = []
    for numbers, starts in (pixels, model.tex_adr), (model.hfield_data, model.hfield_adr):
        bounds = itertools.pairwise([*starts.tolist(), len(numbers)])
        samples += [numbers[(start + end) // 2 :][:_SAMPLE_SIZE] for start, end in bounds]
    return samples


def _visual_settings(model: MjModel) -> list[object]:
    """Return the values in `model.vis` that no state sets. MuJoCo 3.3 cannot print the whole."""
    names = (
        f"vis.{group}.{name}"
        for group in ("global_", "quality", "headlight", "map", "scale", "rgba")
        for name in dir(getattr(model.vis, group))
        if not name.startswith("_")
    )
    values = arrays_of(model, (name for name in names if name not in APPEARANCE_FIELDS))
    return [np.asarray(value).tolist() for value in values]
