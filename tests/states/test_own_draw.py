"""`Replay` with a `draw` of the user's own: the same clips as with pixels, and nothing lost."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from tests.kit import Clock, Tape, decode, gym_vector, moments, run, warnings_as
from tests.states.kit import flat, record
from torchrec_video import (
    Camera,
    Event,
    Grid,
    Keep,
    Label,
    Outcome,
    Plot,
    Recorder,
    Replay,
    Window,
    read_clips,
    redraw,
)
from torchrec_video.cli import main
from torchrec_video.encode.tee import Tee
from torchrec_video.states import drawing, process

SCHEDULES = {
    "grid": {"video_length": 5, "layout": Grid(columns=1, padding=2), "envs": [1, 0]},
    "episodes": {"per_episode": True, "skip": 2, "filename": "e{env}_{episode}"},
    "events": {"event_trigger": Event("terminated", before=2), "step": "dump"},
}


@pytest.mark.filterwarnings("ignore:.*has no room")
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("way", ["key", "function", "NEXT_STEP", "SAME_STEP"])
def test_states_give_the_clips_that_pixels_give(tmp_path, way, schedule):
    def play(folder, **options):
        # Clips that overlap share a Plot's scale as they are painted.
        overlays = [Label("step", "action"), Outcome(), *[Plot()] * (schedule != "episodes")]
        options |= SCHEDULES[schedule] | {"overlays": overlays, "format": "png"}
        recorder = Recorder([folder, tape := Tape()], **options)
        torch.manual_seed(0)
        if way.isupper():
            (env := recorder.wrap(gym_vector([3, 4], way))).reset()
            [env.step(np.array([0, 1])) for _ in range(8)]
        else:
            run(env := Clock([3, 4]).append_transform(recorder), 8)
        clips = recorder.dump("x", 7)
        env.close()
        assert sorted(c.path for c in read_clips(folder)) == sorted(c.path for c in clips)
        found = [vars(c) | {"path": c.path.name, "frames": c.frames().tolist()} for c in clips]
        return found, tape.calls, recorder.stats.clips

    state = (lambda env: {"a": {"b": env.draw()[:, 0, 0]}}) if way == "function" else "pixels"
    draw = (lambda x, f=flat(): f(x["a"]["b"])) if way == "function" else lambda state: state  # noqa: B008
    camera = Camera("pixels", size=64)
    replayed = play(tmp_path / "a", render=Replay(draw, state=state), in_keys=camera)
    assert replayed == play(tmp_path / "b", in_keys=camera)
    assert len(replayed[0]) > 1


def test_cameras_share_one_file_of_states_and_go_together(tmp_path):
    replay = Replay(lambda state, f=flat(): {"left": f(state), "right": f(state + 1)})  # noqa: B008
    with record(tmp_path, replay, 3, per_camera=True, keep=Keep(last=1), format="gif"):
        pass
    left, right = read_clips(tmp_path)
    assert [x.name for x in sorted(tmp_path.iterdir())] == [
        f"video_000002_env0_ep2{end}"
        for end in (".npz", "_left.gif", "_left.json", "_right.gif", "_right.json")
    ]
    assert right.data()["state"].tolist() == [[1, 2, t] for t in range(4)]
    assert (moments(decode(left.path))[-1], moments(decode(right.path))[-1]) == ((2, 3), (3, 4))


def test_only_clips_that_are_kept_when_their_turn_comes_are_drawn(tmp_path, monkeypatch):
    opened, start, log, paths = (
        threading.Event(),
        process.DrawingProcess.start,
        tmp_path / "log",
        [],
    )
    monkeypatch.setattr(process.DrawingProcess, "start", lambda x: opened.wait(60) and start(x))

    def draw(state, f=flat()):  # noqa: B008
        with open(log, "a") as file:
            print(int(state[1]), os.nice(0) > 9, "torch" in sys.modules, file=file)
        return f(state)

    keep = [lambda clip: not paths.append(clip.path) and clip.episode < 4, Keep(best=1)]
    with record(tmp_path, Replay(draw), 5, keep=keep) as recorder:  # it never waits
        recorder._recording._wait(loggers=False), opened.set()
    assert (log.read_text(), paths) == ("3 True False\n" * 4, [None] * 5)
    assert not any("worker.py" in str(x.cmdline()) for x in psutil.Process().children())


def test_an_episode_that_is_neither_best_nor_worst_never_reaches_the_disk(tmp_path, monkeypatch):
    renamed, replace = set(), Path.replace
    monkeypatch.setattr(Path, "replace", lambda a, b: renamed.add(Path(b).stem) or replace(a, b))
    options = {"render": Replay(), "per_episode": True, "keep": Keep(best=1, worst=1)}
    with Recorder(tmp_path, **options) as recorder:
        for reward in 9, 1, 5, 7, 0:
            recorder.add(np.ones(3))
            recorder.add(np.ones(3), reward=reward, terminated=True)
    assert {name[-3:] for name in renamed if name.startswith("video")} == {"ep0", "ep1", "ep4"}
    kept = [np.load(file)["return"][-1] for file in sorted(tmp_path.glob("*.npz"))]
    assert kept == [9, 0]


def test_max_bytes_is_applied_again_after_drawing(tmp_path):
    noise = Replay(lambda state: np.random.randint(256, size=(64, 64, 3), dtype=np.uint8))
    record(tmp_path, noise, 4, keep=Keep(max_bytes=110_000)).close()
    assert [clip.episode for clip in read_clips(tmp_path)] == [2, 3]
    assert len(list(tmp_path.glob("*.npz"))) == 2


def test_a_state_that_is_nan_repeats_the_last_good_picture(tmp_path):
    with Recorder(tmp_path, render=Replay(flat()), video_length=9, format="png") as recorder:
        for t in (np.nan, 1, np.nan, np.inf, 4):
            recorder.add(np.array([1, 0, t]))
    assert [t for _, t in moments(decode(read_clips(tmp_path)[0].path))] == [1, 1, 1, 1, 4]


@pytest.mark.parametrize("fault", ["raises", "hangs", "crashes", "gives nothing"])
def test_a_failing_draw_costs_one_warning_and_no_states(tmp_path, monkeypatch, fault):
    def draw(state, f=flat()):  # noqa: B008
        if state[1] == 2 or state[2] < 2:
            return f(state)
        actions = {"hangs": lambda: time.sleep(99), "crashes": os.abort, "raises": lambda: 1 / 0}
        return actions.get(fault, lambda: None)()

    monkeypatch.setattr(process, "FRAME_SECONDS", 2 if fault == "hangs" else 30)
    with pytest.warns(UserWarning, match="stays as states.*redraw") as caught:  # noqa: PT031
        recorder = record(tmp_path, Replay(draw), 3)
        clips = recorder.dump()
        recorder.close()
    assert ([c.episode for c in clips], len(caught), list(tmp_path.glob(".*"))) == ([2], 1, [])
    with warnings_as("error"):
        assert read_clips(tmp_path) == clips
    drawn = redraw(tmp_path, Replay(flat()))
    assert [moments(decode(c.path)) for c in drawn] == [[(n, t) for t in range(4)] for n in (0, 1)]
    assert (read_clips(tmp_path), redraw(tmp_path)) == ([*drawn, *clips], [])


def test_a_full_disk_leaves_the_states(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="No space"):  # noqa: PT012
        patch.setattr(Tee, "_put", full)
        record(tmp_path, Replay(flat()), format="gif").close()
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".json", ".npz"]
    assert [clip.path.suffix for clip in redraw(tmp_path, Replay(flat()))] == [".gif"]


def test_past_the_limit_the_oldest_stay_undrawn(tmp_path, monkeypatch):
    opened, start = threading.Event(), process.DrawingProcess.start
    monkeypatch.setattr(process.DrawingProcess, "start", lambda x: opened.wait(60) and start(x))
    monkeypatch.setattr(drawing, "MAX_WAITING", 2)
    with (
        pytest.warns(UserWarning, match="per=") as caught,
        record(tmp_path, Replay(flat()), 5) as r,
    ):
        r._recording._wait(loggers=False), opened.set()
    assert ([clip.episode for clip in read_clips(tmp_path)], len(caught)) == ([3, 4], 1)


SCRIPT = """
import os, pathlib, sys, time, numpy as np
from torchrec_video import Recorder, Replay
folder = pathlib.Path(sys.argv[1])
def draw(state):
    (folder / "draft").write_text(str(os.getpid())), (folder / "draft").rename(folder / "pid")
    time.sleep(20)
recorder = Recorder(folder, render=Replay(draw), per_episode=True)
recorder.add(np.ones(3)), recorder.add(np.ones(3), reward=1, terminated=True)
while not (folder / "pid").exists():
    time.sleep(0.05)
print("drawing", flush=True)
1 / 0 if sys.argv[2] == "crash" else time.sleep(99)
"""


@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill", "crash"])
def test_the_drawing_process_never_outlives_the_job_whose_states_stay(tmp_path, end):
    (script := tmp_path / "no_main_guard.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, script, tmp_path, end], env=environment, **pipes) as job:
        assert job.stdout.readline() == "drawing\n"
        drawer = psutil.Process(int((tmp_path / "pid").read_text()))
        job.send_signal(signal.SIGKILL) if end == "kill" else None
        errors = job.communicate(timeout=15)[1]  # which ends only once both have
    assert not drawer.is_running() or drawer.status() == psutil.STATUS_ZOMBIE
    assert ("torchrec-video draw" in errors) == (end == "crash")
    assert [clip.num_frames for clip in redraw(tmp_path, Replay(flat()))] == [2]


def test_undrawn_clips_are_counted_by_list_and_by_a_later_keep(tmp_path, capsys):
    record(tmp_path, Replay(), 3).close()
    assert main(["list", str(tmp_path)]) == 0
    assert "3 clips are not drawn" in capsys.readouterr().err
    assert {json.loads(x.read_text())["format"] for x in tmp_path.glob("*.json")} == {
        "torchrec_video.states"
    }
    record(tmp_path, Replay(), keep=Keep(last=2, resume=True)).close()
    assert len(list(tmp_path.iterdir())) == 4
    assert main(["draw", str(tmp_path)]) == 1
    assert "Replay(draw)" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*has no room")
@pytest.mark.parametrize("options", [{"per_episode": True}, {"video_length": 9}])
def test_redraw_paints_overlays_on_clean_footage_as_a_recorder_would(tmp_path, options):
    def clip_of(folder, overlays):
        recorder = Recorder(folder, data="action", format="png", overlays=overlays, **options)
        torch.manual_seed(0)
        run(Clock([4, 9], side=96).append_transform(recorder), 4)
        return recorder.dump()[0]

    overlays = [Label("env", "step", "return", "action"), Outcome()]
    clean = clip_of(tmp_path / "clean", [])
    out = redraw(clean, out=tmp_path / "new" / "a.gif", overlays=overlays)
    expected = decode(clip_of(tmp_path / "live", overlays).path)
    assert (
        (decode(out).int() - expected).abs().max()
        < 20
        < (decode(clean.path).int() - expected).abs().max()
    )
    assert len(decode(redraw(clean.path, out=tmp_path / "b.mp4", overlays=Plot("action")))) == 5
    with pytest.raises(ValueError, match=r"no 'value'.*'action'"):
        redraw(clean, out=tmp_path / "c.mp4", overlays=Plot("value"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda to: Recorder(Tape(), render=Replay()), "Add a folder"),
        (lambda to: Recorder([to, Window()], render=Replay()), "no Window"),
        (lambda to: Replay("draw"), "must be a function"),
        (
            lambda to: Recorder(to, render=Replay(threading.Lock().acquire)),
            "another process",
        ),
        (lambda to: record(to, Replay.mujoco()), r"Replay.mujoco\(model\)"),
        (lambda to: record(to, Replay(), data="*").add([1, 2], reward=0), "state changed"),
        (
            lambda to: run(
                Clock().append_transform(Recorder(to, render=Replay(), video_length=1)), 0
            ),
            "'pixels'",
        ),
        (lambda to: redraw(to, out="a.mp4"), "in place"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, make, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        make(tmp_path)


def test_an_endless_clip_and_a_large_grid_get_a_warning_each(tmp_path):
    with pytest.warns(UserWarning, match="video_length|envs=") as caught:  # noqa: SIM117
        with Recorder(tmp_path, render=Replay()) as recorder:
            [recorder.add(np.zeros((65, 2))) for _ in range(3)]
    assert len(caught) == 2


def test_a_cameras_name_replaces_no_file(tmp_path):
    (tmp_path / "ep0_a.gif").write_text("mine")
    replay = Replay(lambda state, f=flat(): {"a": f(state), "b": f(state)})  # noqa: B008
    record(tmp_path, replay, per_camera=True, filename="ep{episode}_{camera}", format="gif").close()
    assert [clip.path.name for clip in read_clips(tmp_path)] == ["ep0_a_2.gif", "ep0_b.gif"]
    assert (tmp_path / "ep0_a.gif").read_text() == "mine"


def test_redraw_passes_a_bad_clip_and_keep_deletes_what_it_drew(tmp_path):
    (recorder := record(tmp_path, Replay(), 2, keep=Keep(last=2))).flush()
    with pytest.raises(ZeroDivisionError):
        redraw(tmp_path, Replay(lambda state: flat()(state + 0 * (1 // int(state[1])))))
    assert [clip.episode for clip in read_clips(tmp_path)] == [1]
    for _ in range(2):
        recorder.add(np.ones(3)), recorder.add(np.ones(3), reward=0, terminated=True)
    recorder.close()
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".json", ".json", ".npz", ".npz"]
