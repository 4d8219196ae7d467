"""Real USD stages under a look-alike of Isaac Lab 2, which cannot run without Isaac Sim."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pxr import Usd, UsdGeom

from tests.sims.isaac_assets import body, collider, mesh, paint, place
from tests.states.kit import frames_of
from tests.states.shapes_kit import coloured, drawn_corners
from torchrec_video import Recorder, Replay, read_clips
from torchrec_video.simulators import isaac_shapes
from torchrec_video.simulators.families.isaac_lab import IsaacLabReader
from torchrec_video.simulators.isaac_assets import is_within
from torchrec_video.simulators.shapes import WORLD, shapes_in
from torchrec_video.simulators.usd_shapes import shapes_of

WEDGE = [(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 3)], [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]
QUARTER_TURN = [0.5**0.5, 0, 0, 0.5**0.5]  # about z, as wxyz


class Scene(SimpleNamespace):
    def __getitem__(self, name):
        return self.rigid_objects[name]


class IsaacLab2:
    """Each env has prims of its own, among them a wedge of its own size, where `sizes` has one."""

    auto_reset, step_dt = True, 0.02

    def __init__(self, sizes, replicates=False):
        self.num_envs, stage = len(sizes), Usd.Stage.CreateInMemory()
        paths = [f"/World/envs/env_{env}" for env in range(self.num_envs)]
        origins = torch.tensor([[10.0 * env, 0, 0] for env in range(self.num_envs)])
        for path, origin, size in zip(paths, origins.tolist(), sizes, strict=True):
            place(UsdGeom.Xform.Define(stage, path), origin)
            paint(
                UsdGeom.Cube.Define(stage, f"{path}/Cloth").GetPrim(), f"{path}/Cloth/p", (0, 0, 1)
            )
            if size:
                body(stage, f"{path}/Wedge", 1.0, at=(0, 0, 5), turn=10, scale=[size] * 3)
                place(mesh(stage, f"{path}/Wedge/shape", *WEDGE), scale=(-1, 1, 1))
        states = [
            [*x, *QUARTER_TURN, *[0] * 6] for x, size in zip(origins, sizes, strict=True) if size
        ]
        wedge = SimpleNamespace(body_names=["Wedge"], cfg=self.at("Wedge"))
        wedge.data = SimpleNamespace(body_state_w=torch.tensor(states)[:, None])
        self.scene = Scene(stage=stage, env_prim_paths=paths, env_ns="/World/envs")
        vars(self.scene).update(
            cfg=SimpleNamespace(replicate_physics=replicates),
            num_envs=self.num_envs,
            env_origins=origins,
            articulations={},
            rigid_objects={"wedge": wedge},
            rigid_object_collections={},
            deformable_objects={"flag": SimpleNamespace(cfg=self.at("Cloth"))},
        )

    def at(self, name):
        return SimpleNamespace(prim_path=f"/World/envs/env_.*/{name}")

    def reset(self):
        return torch.zeros(self.num_envs), {}

    def step(self, action):
        never = torch.zeros(self.num_envs, dtype=torch.bool)
        return torch.zeros(self.num_envs), torch.zeros(self.num_envs), never, never, {}


def clips_of(folder, env, warning="lack flag"):
    env = Recorder(folder, render=Replay.mujoco(), per_episode=True, format="png").wrap(env)
    with pytest.warns(UserWarning, match=warning):
        env.reset(), env.step(None), env.close()
    return sorted(read_clips(folder), key=lambda clip: clip.env)


@pytest.mark.parametrize(("sizes", "replicates"), [([1, 0.5, None, 1], False), ([2, 2], True)])
def test_each_env_has_its_own_scale_and_a_mirror_holds(tmp_path, monkeypatch, sizes, replicates):
    clips = clips_of(tmp_path, IsaacLab2(sizes, replicates))
    for clip, size in zip(clips, sizes, strict=True):
        assert not coloured(frames_of([clip])[0], "blue").any()  # the cloth
        corners = drawn_corners(clip, 0, monkeypatch)
        assert list(corners) == ["wedge/Wedge"] * bool(size)
        for points in corners.values():
            expected = size * np.array([[-2, -1, 0], [0, 0, 3]]) + [10 * clip.env, 0, 0]
            assert [points.min(0), points.max(0)] == pytest.approx(expected, abs=1e-5)


def test_variants_beyond_the_limit_are_left_out_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(isaac_shapes, "MAX_VARIANTS", 2)
    monkeypatch.setattr(isaac_shapes, "_FEW_TRIANGLES", 0)
    clips = clips_of(tmp_path, IsaacLab2([1, 2, 3, 1]), "Wedge in its variants after the first 2")
    assert [len(drawn_corners(clip, 0, monkeypatch)) for clip in clips] == [1, 1, 0, 1]


def volume(shape):
    first, second, third = shape.points[shape.triangles].transpose(1, 0, 2)
    return (np.cross(first, second) * third).sum() / 6


@pytest.mark.parametrize("axis", "XYZ")
@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize(
    ("kind", "expected"), [("Cone", 1), ("Cylinder", 3), ("Capsule", 3 + 4 / 3), ("Sphere", 4 / 3)]
)
def test_a_round_shape_has_usds_bounds_and_faces_outwards(kind, expected, mirror, axis):
    stage = Usd.Stage.CreateInMemory()
    prim = collider(getattr(UsdGeom, kind).Define(stage, "/shape"))
    prim.CreateRadiusAttr(1.0)
    if kind != "Sphere":
        prim.CreateHeightAttr(3.0), prim.CreateAxisAttr(axis)
    (shape,) = shapes_of(prim.GetPrim(), np.diag([mirror, 1, 1, 1]))
    bounds = UsdGeom.Boundable.ComputeExtentFromPlugins(prim, Usd.TimeCode.Default())
    assert [shape.points.min(0), shape.points.max(0)] == pytest.approx(np.array(bounds))
    assert volume(shape) == pytest.approx(np.pi * expected, rel=0.02)


def test_a_left_handed_mesh_faces_outwards_too():
    stage = Usd.Stage.CreateInMemory()
    prim = mesh(stage, "/shape", WEDGE[0], [face[::-1] for face in WEDGE[1]])
    prim.CreateOrientationAttr("leftHanded")
    assert volume(*shapes_of(prim.GetPrim(), np.eye(4))) == pytest.approx(1)


def test_each_env_has_its_own_still_parts_and_a_broken_mesh_costs_only_itself():
    env = IsaacLab2([1, 1, 1])
    stage, paths = env.scene.stage, env.scene.env_prim_paths
    for path, x, size in zip(paths, (1, 6, 1), (1, 1, 2), strict=True):
        place(UsdGeom.Cube.Define(stage, f"{path}/Wall"), (x, 0, 0))
        rock = mesh(stage, f"{path}/Rock", *WEDGE)
        rock.GetPrim().RemoveProperty("extent")
        rock.GetPointsAttr().Set(size * np.array(WEDGE[0], float))
    mesh(stage, "/World/Broken", *WEDGE).GetPrim().RemoveProperty("points")
    for path in "/World/Table/Visuals/top", "/World/Visuals/arrow":
        UsdGeom.Cube.Define(stage, path)
    reading = IsaacLabReader(env).read(env, 0)
    assert reading.held["variants"].T.tolist()[1:] == [[0, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert "lack flag, Broken." in reading.warnings[0]
    assert [shape.body for shape in shapes_in(reading.scene.model)].count(WORLD) == 1


def test_a_pattern_of_envs_stays_within_one_name():
    assert not is_within("/World/envs/env_0/Goal/Cube", "/World/envs/env_.*/Cube")
    assert is_within("/World/envs/env_10/Cube/mesh", "/World/envs/env_.*/Cube")
