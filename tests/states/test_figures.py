"""Cameras, looks, slow motion and several poses, on a ball whose true place is known."""

import io
import json
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.states.kit import flat, record
from tests.states.shapes_kit import coloured
from torchrec_video import Recorder, Replay, read_clips, redraw
from torchrec_video.cli import _camera, main
from torchrec_video.render.between import state_between
from torchrec_video.render.cameras import framing_of
from torchrec_video.states import progress_bar, redrawing
from torchrec_video.stored import decode
from torchrec_video.stored.states import StoredStates

mujoco = pytest.importorskip("mujoco")
MODEL = mujoco.MjModel.from_xml_string("""<mujoco><statistic extent="2"/><worldbody>
<light pos="0 0 3" dir="0.3 0.3 -1" directional="true"/><camera name="top" pos="0 0 6"/>
<geom type="plane" size="0 0 1" rgba="0 0 .8 1"/>
<body name="robot/ball"><freejoint/><geom size=".25" rgba="1 0 0 1"/></body>
<body name="wheel" pos="0 300 1"><joint/><geom size=".2" rgba="0 1 0 1"/></body>
</worldbody></mujoco>""")
SIZE = 96, 128


def at(x, y=0):
    return np.array([x, y, 0.25, 1, 0, 0, 0, 0])


def rolled(folder, *episodes, y=0, **options):
    """One undrawn clip, with the ball at these x."""
    with Recorder(folder, render=Replay(), **options) as recorder:
        for first, *others in episodes:
            recorder.add(at(first, y))
            for step, x in enumerate(others, 1):
                recorder.add(at(x, y), reward=1.0, terminated=step == len(others))
    return read_clips(folder, undrawn=True)[0]


def pictures(clip, name="figure.gif", *, speed=1, poses=None, **choices):
    replay = Replay.mujoco(MODEL, **{"size": SIZE} | choices)
    out = redraw(clip, replay, out=clip.path.parent / name, speed=speed, poses=poses)
    found = [Image.open(out)] if poses else decode.pictures(out)
    return [np.array(picture.convert("RGB")) for picture in found]


def middle(mask):
    """From the picture's own, to the right and down."""
    return np.argwhere(mask).mean(0)[::-1] - (np.array(mask.shape[::-1]) - 1) / 2


@pytest.mark.slow
def test_a_camera_stands_where_its_mapping_says(tmp_path):
    clip = rolled(tmp_path, [0, 1])
    side = {"azimuth": 90, "elevation": 0, "distance": 4, "lookat": [0, 0, 0.25]}
    pixels_for_a_metre = SIZE[0] / 2 / np.tan(np.radians(22.5)) / 4
    for azimuth, sign in (90, 1), (270, -1):
        first, last = pictures(clip, camera=side | {"azimuth": azimuth})
        assert middle(coloured(first, "red")) == pytest.approx([0, 0], abs=1)
        assert middle(coloured(last, "red")) == pytest.approx([sign * pixels_for_a_metre, 0], abs=1)
    for body, colour in (None, "red"), ("ball", "red"), ("wheel", "green"):
        last = pictures(clip, camera={"distance": 3} | ({"body": body} if body else {}))[-1]
        assert middle(coloured(last, colour)) == pytest.approx([0, 0], abs=1.5)


@pytest.mark.slow
def test_only_full_and_studio_have_a_shadow_also_far_from_the_origin(tmp_path):
    clip = rolled(tmp_path, [900], y=-900)
    camera = {"distance": 2, "elevation": -40}
    plain, full, studio = (
        pictures(clip, "figure.png", poses=1, camera=camera, look=look)[0]
        for look in ("plain", "full", "studio")
    )
    shadows = [(x[..., 0] < 30) & (x[..., 2] < 0.75 * x[0, 0, 2]) for x in (plain, full)]
    assert (shadows[0].sum(), shadows[1].sum() > 30) == (0, True)
    is_gray = (np.ptp(studio, axis=2) < 4) & (studio[..., 0] < 220)
    assert (is_gray.sum() > 30, coloured(studio, "blue").any()) == (True, False)
    (low,) = pictures(clip, "low.png", poses=1, camera=camera | {"elevation": -5}, look="studio")
    assert (low[:, 0] == 255).all()  # the sky and the ground


@pytest.mark.slow
def test_slow_motion_has_poses_between_steps_and_none_across_a_reset(tmp_path):
    clip = rolled(tmp_path, [-1, 0], [2, 1])
    shown = pictures(clip, "slow.webm", speed=0.25, camera="top", look="plain")
    places = np.array([middle(coloured(picture, "red"))[0] for picture in shown])
    expected = [-1, -0.75, -0.5, -0.25, 0, 0, 0, 0, 2, 1.75, 1.5, 1.25, 1, 1, 1, 1]
    assert places / places[-1] == pytest.approx(expected, abs=0.08)
    corner = shown[0][:16, -50:].min(2)
    assert corner.max() > 150  # the speed, in white on the blue ground


def test_a_camera_that_looks_straight_down_keeps_its_side_when_it_is_moved():
    mujoco.mj_forward(MODEL, data := mujoco.MjData(MODEL))
    camera = mujoco.MjvCamera()
    camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    assert framing_of(MODEL, data, camera)[:2] == pytest.approx((90, -90))


def test_a_killed_clip_keeps_its_end_in_slow_motion(tmp_path):
    with Recorder(tmp_path) as recorder:
        for level in range(5):
            recorder.add(np.full((64, 64, 3), 50 * level, np.uint8))
    (sidecar,) = tmp_path.glob("*.json")
    killed = {"writing": True, "complete": False, "num_frames": 0}
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | killed))
    out = redraw(read_clips(tmp_path)[0], out=tmp_path / "slow.mp4", speed=0.5)
    assert len(list(decode.pictures(out))) == 10


def test_rotations_take_the_shortest_arc():
    def turned(degrees):
        return [np.cos(np.radians(degrees) / 2), 0, 0, np.sin(np.radians(degrees) / 2)]

    def state(degrees, x):
        pose = np.array([[x, 0, 0, *turned(degrees)]])
        qpos, markers = np.array([*pose[0], np.radians(degrees)]), {"markers": {"a": pose[0, :3]}}
        return {"qpos": qpos, "mocap_quat": pose[:, 3:], "poses": {"robot": pose}} | markers

    found, expected = state_between(MODEL, state(140, 0), state(-140, 4), 0.25), state(160, 1)
    assert found["markers"]["a"].tolist() == [1, 0, 0]
    assert found["qpos"] == pytest.approx(expected["qpos"])
    assert found["mocap_quat"] == pytest.approx(expected["mocap_quat"])
    assert found["poses"]["robot"] == pytest.approx(expected["poses"]["robot"])


def marker_between(marker, first, second, model=MODEL):
    """The parts of a task's marker, a quarter of the way."""
    tasks = ({f"a.{part}": np.array(x, float) for part, x in y.items()} for y in (first, second))
    marker = marker | {"arrays": {part: f"a.{part}" for part in first}}
    task = state_between(model, *({"task": x} for x in tasks), 0.25, [marker])["task"]
    return np.concatenate(list(task.values()))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(0, 0.04, 0.01), (0, 0.3, 0), (1, np.nan, 1), (np.nan, 1, np.nan)],
)
def test_a_goal_moves_unless_it_jumps_or_is_hidden(first, second, expected):
    found = marker_between({"kind": "sphere"}, {"at": [first, 0, 1]}, {"at": [second, 0, 1]})
    assert found == pytest.approx([expected, 0, 1], nan_ok=True)


def test_a_command_is_held_while_the_actual_velocity_changes():
    first, second = ({"command": [x] * 3, "qvel": [x] * 6} for x in (0, 0.04))
    found = marker_between({"kind": "velocity"}, first, second)
    assert found == pytest.approx([0] * 3 + [0.01] * 6)


@pytest.mark.parametrize(
    ("second", "expected"),
    [((0.2, -170), (0.05, 175)), ((2, -170), (0, 170)), ((0.2, 90), (0, 170))],
)
def test_a_reference_pose_turns_along_the_arc_unless_it_jumps(second, expected):
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody>
    <body><joint/><geom size="1"/></body><body><freejoint/><geom size="1"/>
    <body><joint type="ball"/><joint type="slide"/><geom size="1"/></body></body>
    </worldbody></mujoco>""")

    def pose(x, degrees):
        turned = [np.cos(np.radians(degrees) / 2), 0, 0, np.sin(np.radians(degrees) / 2)]
        return {"position": [x, 0, 1], "rotation": turned, "joints": [*turned, x]}

    marker = {"kind": "pose", "qpos": list(range(1, 13))}
    found = marker_between(marker, pose(0, 170), pose(*second), model)
    assert found == pytest.approx(np.concatenate(list(pose(*expected).values())))


class LiftingCommand:
    cfg = SimpleNamespace(debug_vis=True, viz=SimpleNamespace(target_color=(0, 1, 0, 1)))

    def _debug_vis_impl(self):
        pass


class LikeMjlab:
    """Its goal is at these x, one for each step, high above the ball."""

    num_envs = 1

    def __init__(self, places):
        self._places, self._term = iter(places), LiftingCommand()
        self.command_manager = SimpleNamespace(active_terms=["lift"], get_term=lambda _: self._term)
        data = SimpleNamespace(qpos=torch.tensor(at(0))[None])
        self.sim = SimpleNamespace(mj_model=MODEL, expanded_fields=(), data=data)
        viewer = SimpleNamespace(azimuth=90, elevation=0, distance=0.5, lookat=(0, 0, 2), fovy=45)
        viewer.origin_type, viewer.env_idx = SimpleNamespace(name="WORLD"), 0
        viewer.height, viewer.width = SIZE
        viewer.enable_shadows = viewer.enable_reflections = False
        self.cfg = SimpleNamespace(viewer=viewer)
        self.scene = SimpleNamespace(env_origins=torch.zeros(1, 3))

    def reset(self):
        self._term.target_pos = torch.tensor([[next(self._places), 0, 2.0]])
        return torch.zeros(1, 1), {}

    def step(self, action):
        goes_on = torch.zeros(1, dtype=torch.bool)
        return self.reset()[0], torch.zeros(1), goes_on, goes_on, {}

    def close(self):
        pass


@pytest.mark.slow
def test_slow_motion_moves_a_tasks_goal_and_holds_one_that_is_resampled(tmp_path):
    env = Recorder(tmp_path, render=Replay.mujoco()).wrap(LikeMjlab([0, 0.04, -0.15]))
    env.reset()
    for _ in range(2):
        env.step(torch.zeros(1, 1))
    env.close()
    out = redraw(read_clips(tmp_path)[0], out=tmp_path / "slow.webm", speed=0.5)
    shown = [np.array(picture.convert("RGB")) for picture in decode.pictures(out)]
    goals = [coloured(x, "green") & (x[..., 1] > 60) for x in shown]  # without the dark sky's noise
    places = np.array([middle(goal)[0] for goal in goals])
    expected = [0, 0.02, 0.04, 0.04, -0.15, -0.15]
    assert -0.15 * places / places[-1] == pytest.approx(expected, abs=0.006)


def test_no_pose_lies_between_frames_with_a_skipped_reset_or_a_nan():
    steps = np.array([[0, 4, 8, 9, 1, 5, 9, 2, 3, 7]]).T
    states = np.where(steps == 5, np.nan, 1.0)
    numbers = {"episode_step": steps, "state": states, "terminated": np.arange(10)[:, None] == 3}
    stored = StoredStates(numbers | {"truncated": steps < 0}, {}, 10, "")
    assert np.flatnonzero(stored.leads_to_next()).tolist() == [0, 1, 2, 8]


@pytest.mark.parametrize(("speed", "expected"), [(0.5, [0, 0, 1, 1, 2, 2, 3, 3]), (2, [0, 3])])
@pytest.mark.parametrize("has_replay", [False, True])
def test_other_pictures_repeat_or_are_left_out_and_the_last_stays(
    tmp_path, speed, expected, has_replay
):
    replay = Replay(lambda state: np.full((64, 64, 3), 60 * state[2], np.uint8))
    record(tmp_path, Replay()).close()
    (clip,) = redraw(tmp_path, replay)
    out = redraw(clip, replay if has_replay else None, out=tmp_path / "a.mp4", speed=speed)
    assert [round(np.array(x)[50, 9, 1] / 60) for x in decode.pictures(out)] == expected


@pytest.mark.slow
def test_poses_show_the_last_long_episode_from_one_place_with_the_earlier_ones_fainter(tmp_path):
    clip = rolled(tmp_path, [50, 60, 70, 80], np.linspace(0, 3, 7), [-9, -8])
    camera = {"azimuth": 90, "elevation": -30}
    (picture,) = pictures(clip, "poses.png", poses=4, camera=camera, look="studio")
    redness = (picture[..., 0].astype(int) - picture[..., 1]).max(0)
    edges = np.flatnonzero(np.diff(redness > 15)).reshape(-1, 2)
    strengths = [redness[left:right].max() for left, right in edges]
    assert (len(strengths), strengths) == (4, sorted(set(strengths)))
    assert np.diff(edges.mean(1)) == pytest.approx(np.diff(edges.mean(1))[0], rel=0.1)


@pytest.mark.slow
def test_the_command_draws_a_stored_model_with_a_camera_a_look_and_poses(tmp_path):
    with Recorder(tmp_path, render=Replay.mujoco(MODEL, camera="top", size=32)) as recorder:
        recorder.add(at(0)), recorder.add(at(1), reward=1.0)
    flags = [
        "--camera",
        "azimuth=60,body=wheel",
        "--look",
        "studio",
        "--poses",
        "2",
        "--size",
        "64",
    ]
    out = tmp_path / "a.png"
    assert main(["draw", str(read_clips(tmp_path)[0].path), *flags, "--out", str(out)]) == 0
    picture = np.array(Image.open(out))
    assert middle(coloured(picture, "green")) == pytest.approx([0, 0], abs=1.5)
    assert picture[0, 0].tolist() == [255] * 3


@pytest.mark.parametrize(
    "words",
    [
        ["azimuth=-60,lookat=0,1,.5,distance=3"],
        ["azimuth=-60", "lookat=[0, 1, 0.5]", "distance=3"],
        ["azimuth = -60,", "lookat=0", "1", "0.5,", "distance=3.0"],
    ],
)
def test_a_camera_on_the_command_line_takes_any_usual_form(words):
    assert _camera(words) == {"azimuth": -60, "lookat": [0, 1, 0.5], "distance": 3}


@pytest.mark.parametrize(
    ("choices", "told"),
    [
        ({"look": "shiny"}, "'plain', 'full', 'studio'"),
        ({"camera": {"azimut": 3}}, "'azimuth', 'elevation'"),
        ({"camera": {"azimuth": "left"}}, "must be a number"),
        ({"camera": {"lookat": [0, 1]}}, "three numbers"),
        ({"camera": {"distance": 0}}, "above 0"),
        ({"camera": {"lookat": [0, 0, 0], "body": 1}}, "only one"),
        ({"camera": {"body": "trunk"}}, "no body 'trunk'.*'robot/ball'"),
    ],
)
def test_a_wrong_choice_is_an_error_at_once(choices, told):
    with pytest.raises(ValueError, match=told):
        Replay.mujoco(MODEL, **choices)


@pytest.mark.parametrize(
    ("out", "options", "told"),
    [
        (None, {"speed": 0.5}, "of one clip"),
        ("a.mp4", {"poses": 3}, "must end in .png"),
        ("a.png", {}, "with poses in .png"),
        ("a.mp4", {"speed": 0}, "above 0"),
        ("a.png", {"poses": 3, "replay": Replay(flat())}, "Only Replay.mujoco"),
    ],
)
def test_a_figure_that_cannot_be_made_leaves_no_file(tmp_path, out, options, told):
    clip, before = rolled(tmp_path, [0, 1]), set(tmp_path.iterdir())
    with pytest.raises(ValueError, match=told):
        redraw(clip if out else tmp_path, out=out and tmp_path / out, **options)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.slow
def test_a_folder_is_drawn_on_every_core_with_one_bar(tmp_path, monkeypatch):
    rolled(tmp_path, [0, 1], [1, 2], [2, 3], [3, 4], per_episode=True)
    together, write = threading.Barrier(2, timeout=60), redrawing._Drawer.in_place
    monkeypatch.setattr(redrawing, "usable_cores", lambda: 2)
    monkeypatch.setattr(redrawing._Drawer, "in_place", lambda *x: (together.wait(), write(*x))[1])
    monkeypatch.setattr(progress_bar, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    drawn = redraw(tmp_path, Replay.mujoco(MODEL, size=32))
    assert (drawn, [clip.episode for clip in drawn]) == (read_clips(tmp_path), [0, 1, 2, 3])
    assert "0/8" in terminal.getvalue()
    assert terminal.getvalue().endswith(" \r")  # it is wiped
