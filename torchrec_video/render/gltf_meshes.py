"""A shape's meshes, materials and textures in a glTF file."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrec_video.render import geometry, glb
from torchrec_video.render.geometry import Geometry
from torchrec_video.render.glb import Glb
from torchrec_video.render.posing import PosedModel
from torchrec_video.render.shape_table import DATA, IS_UNIFORM, KIND, REPEATS, SIZE, TEXTURE

Colour = tuple[float, ...]  # sRGB and opacity
WHITE = 1.0, 1.0, 1.0, 1.0
_ENDLESS = 1000.0  # half the side of a plane that has no size
_LARGEST_TEXTURE, _LARGEST_PNG = 1024, 2**18  # its width, and its pixels
_SHAPES_OF_KINDS = {
    "PLANE": ["plane"],
    "HFIELD": ["height field"],
    "SPHERE": ["sphere"],
    "ELLIPSOID": ["sphere"],
    "CAPSULE": ["tube", "upper dome", "lower dome"],
    "CYLINDER": ["cylinder"],
    "BOX": ["box"],
    "MESH": ["mesh"],
    "SDF": ["mesh"],
    "ARROW": ["arrow"],
    "ARROW1": ["arrow"],
    "ARROW2": ["arrow"],
}
_OF_THE_MODEL = "mesh", "height field"  # these have their own size


class MeshKey(NamedTuple):
    """Says all about a mesh but its colour."""

    shape: str
    data: int = -1  # which of the model's meshes or height fields
    texture: int = -1
    stretch: tuple[float, ...] = ()  # of the texture. A mesh with none has its own points for it

    def __str__(self) -> str:
        return " ".join(map(str, [*self[:3], *self.stretch]))


def meshes_of(posed: PosedModel, row: np.ndarray) -> list[MeshKey]:
    """Return those that a row of the `ShapeTable` consists of. A line or a label has none."""
    import mujoco

    kind = mujoco.mjtGeom(int(row[KIND])).name.removeprefix("mjGEOM_")
    keys = []
    for shape in _SHAPES_OF_KINDS.get(kind, ()):
        data, texture = int(row[DATA]) if shape in _OF_THE_MODEL else -1, int(row[TEXTURE])
        if data >= 0 or shape not in _OF_THE_MODEL:
            stretch = _stretch(posed, shape, row) if texture >= 0 else ()
            keys.append(MeshKey(shape, data, texture, tuple(float(f"{x:.3g}") for x in stretch)))
    return keys


def scales_of(key: MeshKey, sizes: np.ndarray) -> np.ndarray:
    """Return what a mesh is scaled by, for rows of a shape's sizes."""
    if key.shape in _OF_THE_MODEL:
        return np.ones_like(sizes)
    if key.shape == "plane":
        return np.where(sizes > 0, sizes, _ENDLESS) * [1, 1, 0] + [0, 0, 1]
    return sizes[:, [0, 0, 0]] if key.shape.endswith("dome") else sizes


def heights_of(key: MeshKey, sizes: np.ndarray) -> np.ndarray:
    """Return how far along its shape's z axis a mesh lies."""
    return sizes[:, 2] * {"upper dome": 1, "lower dome": -1}.get(key.shape, 0)


def _stretch(posed: PosedModel, shape: str, row: np.ndarray) -> Sequence[float]:
    """Return what takes a mesh's points into its texture, by MuJoCo's rules."""
    model, size = posed.model, row[SIZE]
    if shape == "mesh" and model.mesh_texcoordadr[int(row[DATA])] >= 0:
        return ()
    per_metre = size if row[IS_UNIFORM] else np.ones(3)
    if _is_cube(posed, int(row[TEXTURE])):
        return np.maximum(per_metre, 1e-6).tolist()
    repeats = np.where(row[REPEATS] > 0, row[REPEATS], 1)
    if shape == "plane":
        return (repeats * np.where(size > 0, per_metre, _ENDLESS)[:2]).tolist()
    if shape in _OF_THE_MODEL:
        per_metre = per_metre / np.maximum(size, 1e-6)
    return (repeats * per_metre[:2]).tolist()


def _is_cube(posed: PosedModel, texture: int) -> bool:
    import mujoco

    return posed.model.tex_type[texture] != int(mujoco.mjtTexture.mjTEXTURE_2D)


class Meshes:
    """Adds one model's meshes to a file as they are asked for, and each only once."""

    def __init__(self, file: Glb, posed: PosedModel) -> None:
        self._file, self._posed = file, posed
        self._meshes: dict[tuple[MeshKey, Colour], int] = {}
        self._primitives: dict[MeshKey, glb.Item] = {}
        self._materials: dict[tuple[int, Colour, bool], int] = {}
        self._textures: dict[int, int] = {}

    def index_of(self, key: MeshKey, colour: Colour) -> int:
        if (key, colour) not in self._meshes:
            # One can look through a plane from below.
            material = self._material(key.texture, colour, key.shape != "plane")
            primitives = [self._primitive(key) | {"material": material}]
            mesh = {"name": str(key), "primitives": primitives}
            self._meshes[key, colour] = self._file.add("meshes", mesh)
        return self._meshes[key, colour]

    def _primitive(self, key: MeshKey) -> glb.Item:
        if key not in self._primitives:
            shape, add = self._geometry(key), self._file.add_array
            attributes = {"POSITION": add(shape.points.astype(float), glb.POINTS, has_bounds=True)}
            for name, array in ("NORMAL", shape.normals), ("TEXCOORD_0", shape.texture_points):
                if array is not None:
                    attributes[name] = add(array, glb.POINTS)
            indices = add(shape.triangles.ravel(), glb.INDICES)
            self._primitives[key] = {"attributes": attributes, "indices": indices}
        return self._primitives[key]

    def _geometry(self, key: MeshKey) -> Geometry:
        model = self._posed.model
        if key.shape == "mesh":
            shape = self._posed.mesh(key.data)
        elif key.shape == "height field":
            shape = geometry.of_height_field(model, key.data)
        else:
            shape = geometry.unit_shape(key.shape)
        if key.texture < 0:
            return shape
        if not key.stretch:
            return geometry.with_own_texture_points(shape, model, key.data)
        if _is_cube(self._posed, key.texture):
            pictures = model.tex_height[key.texture] // model.tex_width[key.texture]
            return geometry.with_cube_texture(shape, key.stretch, pictures)
        return geometry.with_flat_texture(shape, key.stretch)

    def _material(self, texture: int, colour: Colour, has_two_sides: bool) -> int:
        key = texture, colour, has_two_sides
        if key not in self._materials:
            paint = {"baseColorFactor": linear(colour), "metallicFactor": 0, "roughnessFactor": 0.6}
            if texture >= 0:
                paint["baseColorTexture"] = {"index": self._texture(texture)}
            material: glb.Item = {"pbrMetallicRoughness": paint, "doubleSided": has_two_sides}
            if colour[3] < 1:
                material["alphaMode"] = "BLEND"
            self._materials[key] = self._file.add("materials", material)
        return self._materials[key]

    def _texture(self, index: int) -> int:
        from PIL import Image

        if index not in self._textures:
            model = self._posed.model
            shape = model.tex_height[index], model.tex_width[index], model.tex_nchannel[index]
            pixels = model.tex_data[model.tex_adr[index] :][: np.prod(shape)].reshape(shape)
            picture = Image.fromarray(pixels[..., 0] if shape[2] == 1 else pixels).convert("RGB")
            picture.thumbnail((_LARGEST_TEXTURE, 6 * _LARGEST_TEXTURE))
            format = "png" if picture.width * picture.height <= _LARGEST_PNG else "jpeg"
            picture.save(data := io.BytesIO(), format, quality=90)
            view = self._file.add_bytes(data.getvalue())
            image = self._file.add("images", {"bufferView": view, "mimeType": f"image/{format}"})
            self._textures[index] = self._file.add("textures", {"source": image})
        return self._textures[index]


def linear(colour: Colour) -> list[float]:
    """Return an sRGB colour and its opacity as glTF has them."""
    *rgb, opacity = np.clip(colour, 0, 1).tolist()
    light = (x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in rgb)
    return [round(x, 4) for x in (*light, opacity)]
