"""The files for 3D: what they show, and that they come and go with their clips."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.states.gltf_kit import Gltf, assert_as_in_mujoco, shown_meshes
from tests.states.kit import PUCK, Table, play
from torchrec_video import Event, Keep, Recorder, Replay, read_clips, redraw
from torchrec_video.states import drawing

mujoco = pytest.importorskip("mujoco")
pytestmark = pytest.mark.slow
SHAPES = """<body name="a" pos="0 0 .3"><freejoint/>
<geom type="capsule" size=".1 .2" euler="20 0 0"/>
<geom type="cylinder" size=".1 .3" pos=".4 0 0" rgba="0 0 1 .5"/><site type="box" size=".1 .2 .1"/>
<geom type="ellipsoid" size=".1 .2 .3" euler="0 30 40"/><geom size=".2" group="3"/></body>"""


def change(env):
    """Each episode has its own sizes, each step its own colours, and the third another model."""
    if env.t == 0:
        env.compile(SHAPES if env.episode < 2 else PUCK.format("box"))
        env.model.geom_size[1] *= 1 + env.episode
    env.model.geom_rgba[1, :3] = env.t / 2, 0.5, 0.1
    env.model.site_pos[0, 1] = env.t / 5  # which stands on the world


def record(folder, episodes=3, edit=change, **options):
    env = Recorder(folder, render=Replay.mujoco(size=32), **options).wrap(Table(edit))
    play(env, episodes)
    env.close()
    return read_clips(folder, undrawn=True)


@pytest.fixture(scope="module")
def changing(tmp_path_factory):
    (clip,) = record(tmp_path_factory.mktemp("changing"), video_length=9)
    return clip


def test_shapes_sizes_colours_and_models_are_mujocos_in_every_frame(changing, tmp_path):
    assert_as_in_mujoco(changing, frames=range(changing.num_frames))
    whole = redraw(changing, out=tmp_path / "fall.glb")
    assert_as_in_mujoco(changing, whole, frames=range(changing.num_frames))
    assert "images" in Gltf(whole).json


def test_contacts_and_markers_are_there(tmp_path):
    def press(env):
        env.data.qpos[2] = 0.1999 if env.t == 1 else 1

    replay = Replay.mujoco(size=32, markers=lambda env: {"goal": np.array([0.5, env.t, 0.25])})
    env = Recorder(tmp_path, render=replay, per_episode=True).wrap(Table(press))
    play(env, 1), env.close()
    (file,), scenes = tmp_path.glob("*.poses.glb"), list(tmp_path.glob("mujoco_*.glb"))
    poses = Gltf(file)
    (contacts,) = (x["extras"]["contacts"] for x in poses.nodes if x["name"] == "model")
    assert contacts["counts"] == [0, 4, 0]
    assert np.abs(np.abs(poses.array(contacts["points"])) - [0.3, 0.2, 0]).max() < 1e-3
    (ball,) = (x for name, x, _ in shown_meshes(file, 99, 0, scenes) if name == "marker")
    assert np.allclose((ball.min(0) + ball.max(0)) / 2, [0.5, 2, 0.25], atol=1e-3)


def test_with_no_opengl_a_clip_still_gets_its_3d(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with pytest.warns(UserWarning, match="cannot draw"):
        (clip,) = record(tmp_path, 1, per_episode=True)
    assert not clip.path.exists()
    assert_as_in_mujoco(clip)


def test_keep_counts_and_deletes_poses_and_further_scenes(tmp_path):
    def grow(env):
        if env.t == 0:
            env.compile(PUCK.format("box") * (1 + env.episode))

    recorder = Recorder(
        tmp_path, render=Replay.mujoco(size=32), per_episode=True, keep=Keep(last=1)
    )
    env = recorder.wrap(Table(grow))
    for _ in range(3):
        play(env, 1), recorder.flush()
    env.close()
    (clip,) = read_clips(tmp_path)
    assert list(tmp_path.glob("*.poses.glb")) == [clip.path.with_suffix(".poses.glb")]
    stems = [sorted(x.stem for x in tmp_path.glob(f"mujoco_*.{y}")) for y in ("mjb", "glb")]
    assert (stems[0], len(stems[0])) == (stems[1], 2)

    budget = sum(file.stat().st_size for file in tmp_path.glob("video_*") if file.suffix != ".json")
    record(
        tmp_path / "small", 6, lambda env: None, per_episode=True, keep=Keep(max_bytes=2 * budget)
    )
    own = (file for file in tmp_path.glob("small/video_*") if file.suffix != ".json")
    assert budget / 2 < sum(file.stat().st_size for file in own) <= 2 * budget


def test_draw_adds_3d_to_older_clips_and_mends_damaged_files(changing, tmp_path):
    folder = shutil.copytree(changing.path.parent, tmp_path / "copy")
    files = {file: file.read_bytes() for file in folder.glob("*.glb")}
    first, *others = files
    first.write_bytes(files[first][:-9])
    for file in others:
        file.unlink()
    assert redraw(folder) == []
    assert {file: file.read_bytes() for file in folder.glob("*.glb")} == files


def test_a_glb_needs_a_model(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.add(np.ones((8, 8, 3), np.uint8))
    with pytest.raises(ValueError, match=r"Record with Replay\.mujoco"):
        redraw(read_clips(tmp_path)[0], out=tmp_path / "a.glb")


def test_an_event_is_drawn_in_the_middle_of_a_grid_and_short_clips_first(tmp_path, monkeypatch):
    began, go_on, order = threading.Event(), threading.Event(), []
    pictures_of = drawing.drawn_pictures

    def pictures(states, draw):
        for picture in pictures_of(states, draw):
            began.set(), go_on.wait(60)
            yield picture
        order.append(states.frames)

    monkeypatch.setattr(drawing, "drawn_pictures", pictures)
    fell = Event("fell", before=6, after=0)
    replay = Replay(lambda state: np.full((8, 8, 3), 99, np.uint8))
    with Recorder(tmp_path, render=replay, event_trigger=fell, step_trigger=False) as recorder:
        for length in 20, 15, 8:
            recorder.start(length=length)
            for step in range(length + 2):
                recorder.add(np.ones(1), reward=0, values={"fell": length == 8 == step + 1})
            began.wait(60)
        while len(recorder._recording._drawing._waiting) < 3:
            go_on.wait(0.02)
        go_on.set()
        assert [clip.num_frames for clip in recorder.dump()][:2] == [20, 21]
    assert order == [7, 20, 14, 21]  # a request also shows six earlier frames


@pytest.mark.rare
def test_khronos_validator_and_blender_take_the_exported_file(changing, tmp_path):
    """`make test-gltf` installs both."""
    modules = Path(__file__).parents[2] / ".venv-gltf"
    if not (modules.exists() and shutil.which("blender")):
        pytest.skip("needs gltf-validator and Blender")
    whole = redraw(changing, out=tmp_path / "fall.glb")
    check = (
        "require('gltf-validator').validateBytes(new Uint8Array(fs.readFileSync(process.argv[1])))"
    )
    check += ".then(report => console.log(JSON.stringify(report.issues)))"
    for file in whole, *changing.path.parent.glob("*.glb"):
        issues = json.loads(subprocess.check_output(["node", "-e", check, file], cwd=modules))
        assert (issues["numErrors"], issues["numWarnings"]) == (0, 0), issues
    code = f"""import bpy, numpy
numpy.bool = bool  # which the importer of Debian 12's Blender still uses
bpy.context.scene.render.fps = {round(changing.fps)}
bpy.ops.import_scene.gltf(filepath={str(whole)!r})
for frame in 0, 1:
    bpy.context.scene.frame_set(frame)
    print("height", bpy.data.objects["a"].matrix_world.translation.z)"""
    command = [shutil.which("blender"), "--background", "--factory-startup", "--python-expr", code]
    variables = os.environ | {"PATH": os.defpath}  # or it takes another Python's packages
    lines = subprocess.check_output(command, text=True, env=variables).splitlines()
    heights = [float(line.split()[1]) for line in lines if line.startswith("height")]
    assert heights == pytest.approx(changing.data()["state/qpos"][:2, 2], abs=1e-3)
