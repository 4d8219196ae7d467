"""Small USD files in the place of those that Isaac Lab's tasks download.

`python -m tests.sims.isaac_assets FOLDER` writes them, for `ISAACSIM_ASSET_ROOT=FOLDER`.
"""

import sys
from pathlib import Path

import numpy as np
import trimesh
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics, UsdShade

ANT = "Isaac/Robots/IsaacSim/Ant/ant_instanceable.usd"
CARTPOLE = "Isaac/IsaacLab/Robots/Classic/Cartpole/cartpole.usd"
GROUND = (
    "Isaac/IsaacLab/Environments/Grid/default_ground_plane_checker_v1/default_ground_plane.usda"
)
CRATE = "crate.usda"
# Each leg's direction from the torso, and the sign of the angle that lowers its foot.
LEGS = {
    "front_left": (45, 1),
    "front_right": (135, -1),
    "left_back": (225, -1),
    "right_back": (315, 1),
}


def write_all(folder):
    write_ground(folder / GROUND)
    write_ant(folder / ANT)
    write_cartpole(folder / CARTPOLE)
    write_crate(folder / CRATE)
    for marker in "arrow_x", "frame_prim":
        stage = new_stage(folder / f"Isaac/Props/UIElements/{marker}.usd")
        UsdGeom.Cube.Define(stage, "/Root/shape")
        stage.Save()


def new_stage(file, meters_per_unit=1.0):
    file.parent.mkdir(parents=True, exist_ok=True)
    stage = Usd.Stage.CreateNew(str(file))
    UsdGeom.SetStageUpAxis(stage, "Z")
    UsdGeom.SetStageMetersPerUnit(stage, meters_per_unit)
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/Root").GetPrim())
    return stage


def place(shape, at=(0, 0, 0), turn=0.0, scale=(1, 1, 1)):
    """`turn` is in degrees about z."""
    shape.AddTranslateOp().Set(Gf.Vec3d(*at))
    shape.AddOrientOp().Set(about_z(turn))
    shape.AddScaleOp().Set(Gf.Vec3f(*scale))
    return shape


def about_z(degrees):
    return Gf.Quatf(Gf.Rotation(Gf.Vec3d(0, 0, 1), degrees).GetQuat())


def mesh(stage, path, points, faces):
    shape = UsdGeom.Mesh.Define(stage, path)
    shape.CreatePointsAttr(np.asarray(points, np.float32))
    shape.CreateFaceVertexCountsAttr([len(face) for face in faces])
    shape.CreateFaceVertexIndicesAttr([int(corner) for face in faces for corner in face])
    return shape


def paint(prim, path, colour, is_mdl=False):
    """Isaac Sim's importers write MDL, and pass the colour through the material's own input."""
    stage = prim.GetStage()
    material = UsdShade.Material.Define(stage, path)
    shader = UsdShade.Shader.Define(stage, f"{path}/Shader")
    output = shader.CreateOutput("out", Sdf.ValueTypeNames.Token)
    if is_mdl:
        shader.SetSourceAsset("OmniPBR.mdl", "mdl")
        (given := material.CreateInput("colour", Sdf.ValueTypeNames.Color3f)).Set(colour)
        own = shader.CreateInput("diffuse_color_constant", Sdf.ValueTypeNames.Color3f)
        own.ConnectToSource(given)
        material.CreateSurfaceOutput("mdl").ConnectToSource(output)
    else:
        shader.CreateIdAttr("UsdPreviewSurface")
        shader.CreateInput("diffuseColor", Sdf.ValueTypeNames.Color3f).Set(colour)
        material.CreateSurfaceOutput().ConnectToSource(output)
    UsdShade.MaterialBindingAPI.Apply(prim).Bind(material)


def body(stage, path, mass, **pose):
    prim = place(UsdGeom.Xform.Define(stage, path), **pose).GetPrim()
    UsdPhysics.RigidBodyAPI.Apply(prim)
    UsdPhysics.MassAPI.Apply(prim).CreateMassAttr(mass)
    return prim


def collider(shape, is_seen=False):
    UsdPhysics.CollisionAPI.Apply(shape.GetPrim())
    shape.CreatePurposeAttr("default" if is_seen else "guide")
    return shape


def joint(kind, parent, child, name, axis, at=(0, 0, 0), turn=0.0, limits=None):
    """At the child's origin, which lies `at` in its parent, and is turned against it."""
    made = kind.Define(child.GetStage(), f"/Root/joints/{name}")
    made.CreateBody0Rel().SetTargets([parent.GetPath()])
    made.CreateBody1Rel().SetTargets([child.GetPath()])
    made.CreateLocalPos0Attr(Gf.Vec3f(*at))
    made.CreateLocalRot0Attr(about_z(turn))
    made.CreateAxisAttr(axis)
    if limits:
        made.CreateLowerLimitAttr(min(limits))
        made.CreateUpperLimitAttr(max(limits))
    return made


def write_ground(file):
    stage = new_stage(file)
    collider(UsdGeom.Plane.Define(stage, "/Root/GroundPlane/CollisionPlane"))
    place(UsdGeom.Xform.Define(stage, "/Root/Environment"))
    corners = [(-50, -50, 0), (50, -50, 0), (50, 50, 0), (-50, 50, 0)]
    floor = mesh(stage, "/Root/Environment/Geometry", corners, [(0, 1, 2, 3)])
    UsdGeom.PrimvarsAPI(floor).CreatePrimvar("st", Sdf.ValueTypeNames.TexCoord2fArray, "vertex")
    UsdShade.Shader.Define(stage, "/Root/Looks/theGrid/Shader")
    stage.Save()


def write_ant(file):
    """Its torso and legs show instanced meshes in centimetres. Its feet have only colliders."""
    meshes = new_stage(file.with_name("meshes.usda"), 0.01)
    shapes = {
        "torso": (trimesh.creation.icosphere(3, 25), (0.8, 0.25, 0.03)),
        "leg": (trimesh.creation.capsule(28, 8.7, [16, 16]), (0.03, 0.12, 0.5)),
    }
    for name, (shape, colour) in shapes.items():
        UsdGeom.Xform.Define(meshes, f"/{name}")
        own = mesh(meshes, f"/{name}/mesh", shape.vertices, shape.faces)
        own.AddRotateYOp().Set(90)
        paint(own.GetPrim(), f"/{name}/Looks/paint", colour, is_mdl=name == "leg")
    meshes.Save()
    file.with_name("OmniPBR.mdl").touch()  # or Isaac Lab would look for it on a server

    stage = new_stage(file)

    def show(prim, name, at=(0, 0, 0)):
        outer = place(UsdGeom.Xform.Define(stage, f"{prim.GetPath()}/visuals"), at, 0, [0.1] * 3)
        inner = UsdGeom.Xform.Define(stage, f"{outer.GetPath()}/{name}")
        place(inner, scale=[0.1] * 3).GetPrim().SetInstanceable(True)
        inner.GetPrim().GetReferences().AddReference("./meshes.usda", f"/{name}")

    def limb(prim, length):
        shape = collider(UsdGeom.Capsule.Define(stage, f"{prim.GetPath()}/collisions"))
        shape.CreateAxisAttr("X"), shape.CreateRadiusAttr(0.08), shape.CreateHeightAttr(length)
        return place(shape, (length / 2, 0, 0))

    torso = body(stage, "/Root/torso", 0.5)
    UsdPhysics.ArticulationRootAPI.Apply(torso)
    collider(UsdGeom.Sphere.Define(stage, "/Root/torso/collisions")).CreateRadiusAttr(0.25)
    show(torso, "torso")
    hinge = UsdPhysics.RevoluteJoint
    for name, (turn, sign) in LEGS.items():
        outwards = np.array([np.cos(np.radians(turn)), np.sin(np.radians(turn)), 0])
        leg = body(stage, f"/Root/{name}_leg", 0.04, at=0.28 * outwards, turn=turn)
        limb(leg, 0.28), show(leg, "leg", (0.14, 0, 0))
        joint(hinge, torso, leg, f"{name}_leg", "Z", 0.28 * outwards, turn, (-40, 40))
        foot = body(stage, f"/Root/{name}_foot", 0.07, at=0.56 * outwards, turn=turn)
        limb(foot, 0.56).CreateDisplayColorAttr([(0.75, 0.7, 0.55)])
        flip = 0 if sign > 0 else 180
        limits = 30 * sign, 100 * sign
        knee = joint(hinge, leg, foot, f"{name}_foot", "Y", (0.28, 0, 0), flip, limits)
        knee.CreateLocalRot1Attr(about_z(flip))
    stage.Save()


def write_cartpole(file):
    """A red pole on a green cart. Its shapes are scaled cubes."""
    stage = new_stage(file)
    UsdPhysics.ArticulationRootAPI.Apply(stage.GetDefaultPrim())
    bodies = {}
    for name, size, at, colour in (
        ("slider", (0.03, 8, 0.03), (0, 0, 0), (0.3, 0.3, 0.3)),
        ("cart", (0.2, 0.25, 0.2), (0, 0, 0), (0, 1, 0)),
        ("pole", (0.06, 0.06, 1), (0.14, 0, 0.47), (1, 0, 0)),
    ):
        bodies[name] = body(stage, f"/Root/{name}", 1.0)
        shape = collider(UsdGeom.Cube.Define(stage, f"/Root/{name}/shape"), is_seen=True)
        shape.CreateSizeAttr(1.0)
        paint(place(shape, at, scale=size).GetPrim(), f"/Root/Looks/{name}", colour)
    slider, cart, pole = bodies.values()
    fixed = UsdPhysics.FixedJoint.Define(stage, "/Root/joints/root_joint")
    fixed.CreateBody1Rel().SetTargets([slider.GetPath()])
    joint(UsdPhysics.PrismaticJoint, slider, cart, "slider_to_cart", "Y", limits=(-4, 4))
    joint(UsdPhysics.RevoluteJoint, cart, pole, "cart_to_pole", "X")
    stage.Save()


def write_crate(file):
    """40 by 20 by 10 centimetres, turned, and off its body's origin. Its lid is red."""
    stage = new_stage(file, 0.01)
    body(stage, "/Root/crate", 1.0)
    place(UsdGeom.Xform.Define(stage, "/Root/crate/visuals"), (5, 0, 0), 30)
    corners = [(x, y, z) for x in (-20, 20) for y in (-10, 10) for z in (-5, 5)]
    faces = (0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)
    shape = mesh(stage, "/Root/crate/visuals/shape", corners, faces)
    collider(UsdGeom.Cube.Define(stage, "/Root/crate/collisions")).CreateSizeAttr(8.0)
    paint(shape.GetPrim(), "/Root/Looks/wood", (1, 1, 0))
    binding = UsdShade.MaterialBindingAPI(shape)
    paint(binding.CreateMaterialBindSubset("lid", [5]).GetPrim(), "/Root/Looks/lid", (1, 0, 0))
    stage.Save()


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
