"""A MuJoCo model for a scene of `shapes`, whose meshes reach OpenGL only once they are seen.

MuJoCo would take a minute to compile a large terrain, and refuses flat meshes. So each piece is
compiled as a tetrahedron, and its real triangles are uploaded through one spare mesh.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np

from torchrec_video.render.mesh_pieces import MAX_TRIANGLES, Piece
from torchrec_video.render.posing import import_mujoco
from torchrec_video.simulators.shapes import ENV_ORIGIN, WORLD

_TETRAHEDRON = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
_FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
_MODEL = """<mujoco><statistic extent="1" center="0 0 0"/>
<visual><headlight ambient=".35 .35 .35" diffuse=".3 .3 .3" specular="0 0 0"/>
<quality numslices="16" numstacks="8"/></visual>
<default><geom type="mesh" contype="0" conaffinity="0"/></default>
<asset>
<texture name="ground" type="2d" builtin="checker" rgb1=".62 .64 .66" rgb2=".54 .56 .59"
  width="128" height="128"/>
<material name="ground" texture="ground" texrepeat="2 2" specular="0"/>
{meshes}</asset>
<worldbody><light dir="-.35 .2 -1" diffuse=".55 .55 .55" specular=".1 .1 .1" directional="true"
  castshadow="false"/>{world}{bodies}</worldbody></mujoco>"""


def model_of(pieces: Sequence[Piece], bodies: Sequence[str]) -> Any:
    """It has a geom and a mesh for each piece, a mocap body for each name, and one for the env's
    origin. The pieces must be in the order of those bodies, after the world's."""
    mujoco = import_mujoco("mujoco")
    geoms: dict[int, list[str]] = {body: [] for body in (WORLD, *range(len(bodies)), ENV_ORIGIN)}
    for index, piece in enumerate(pieces):
        colour = piece.shape.colour
        paint = 'material="ground"' if colour is None else f'rgba="{_words(colour)}"'
        geoms[piece.shape.body].append(f'<geom mesh="{index}" {paint}/>')
    meshes = [_mesh(index, 1) for index in range(len(pieces))]
    meshes.append(_mesh(len(pieces), 3 * MAX_TRIANGLES // 4))
    world, *others = map("".join, geoms.values())
    names = [*bodies, ""]
    xml = _MODEL.format(
        meshes="".join(meshes),
        world=world,
        bodies="".join(
            f'<body mocap="true" name={quoteattr(name)}>{own}</body>'
            for name, own in zip(names, others, strict=True)
        ),
    )
    model = mujoco.MjModel.from_xml_string(xml)
    model.geom_pos, model.geom_quat, model.geom_size = 0, [1, 0, 0, 0], 1
    model.geom_sameframe[:] = 0
    return model


def upload(model: Any, context: Any, index: int, piece: Piece) -> None:
    import mujoco

    corners, spare = piece.corners().reshape(-1, 3), model.nmesh - 1
    for table in "mesh_vertadr", "mesh_normaladr", "mesh_faceadr":
        getattr(model, table)[index] = getattr(model, table)[spare]
    model.mesh_facenum[index] = len(piece.triangles)
    faces = np.arange(len(corners)).reshape(-1, 3)
    for field, starts, values in (
        (model.mesh_vert, model.mesh_vertadr, corners),
        (model.mesh_normal, model.mesh_normaladr, piece.corner_normals().reshape(-1, 3)),
        (model.mesh_face, model.mesh_faceadr, faces),
        (model.mesh_facenormal, model.mesh_faceadr, faces),
    ):
        field[starts[spare] :][: len(values)] = values
    mujoco.mjr_uploadMesh(model, context, index)


def _mesh(index: int, tetrahedra: int) -> str:
    copies = np.arange(tetrahedra)[:, None, None]
    points, faces = _words(_TETRAHEDRON + 2 * copies), _words(_FACES + 4 * copies)
    return f'<mesh name="{index}" vertex="{points}" face="{faces}"/>'


def _words(numbers: Any) -> str:
    return " ".join(map(str, np.ravel(numbers).tolist()))
