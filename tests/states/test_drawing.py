"""Drawing that is slow, shared with other processes, or killed."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.kit import Tape, decode, moments, warnings_as
from tests.states.kit import flat, record
from torchrec_video import Keep, Recorder, Replay, read_clips, redraw
from torchrec_video.cli import main
from torchrec_video.states import drawing


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def gated(folder):
    """A `draw` that says when it has begun, and then waits for a file."""

    def draw(state, f=flat()):  # noqa: B008
        (folder / "began").touch()
        while not (folder / "go").exists():
            time.sleep(0.01)
        return f(state)

    return draw


def add_episodes(recorder, episodes):
    for episode in episodes:
        recorder.add(np.array([1.0, episode, 0]))
        recorder.add(np.array([1.0, episode, 1]), reward=episode, terminated=True)
    recorder.add(np.array([1.0, 0, 0]))  # the last step is held until the next one
    recorder._recording._wait(loggers=False)


def test_a_draw_that_is_slower_than_the_events_still_delivers_during_the_job(tmp_path):
    folder, tape = tmp_path / "videos", Tape()
    with record([folder, tape], Replay(gated(tmp_path)), keep=Keep(last=3)) as recorder:
        add_episodes(recorder, [1])
        wait_until((tmp_path / "began").exists)
        add_episodes(recorder, range(2, 20))
        (tmp_path / "go").touch()
        wait_until(lambda: tape.calls)
        assert read_clips(folder)
    assert moments(tape.videos[0])[0] == (0, 0)
    assert len(read_clips(folder)) == len(list(folder.glob("*.npz"))) == 3


def test_clips_that_keep_drops_do_not_wait_and_do_not_count_against_the_limit(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(drawing, "MAX_WAITING", 4)
    replay = Replay(gated(tmp_path))
    with warnings_as("error"), record(tmp_path / "v", replay, keep=Keep(last=3)) as recorder:
        add_episodes(recorder, range(1, 30))
        waiting = len(recorder._recording._drawing._waiting)
        (tmp_path / "go").touch()
    assert waiting <= 3


def noise(state):
    return {x: np.random.randint(256, size=(32, 32, 3), dtype=np.uint8) for x in ("a", "b")}


@pytest.mark.parametrize("keep", [Keep(last=2), Keep(max_bytes=30_000)])
def test_keep_holds_for_what_another_process_draws_in_a_running_jobs_folder(tmp_path, keep):
    options = {"per_camera": True, "keep": keep}
    with record(tmp_path, Replay(), 0, **options) as recorder:
        for episode in range(6):
            recorder.add(np.ones(3)), recorder.add(np.ones(3), reward=episode, terminated=True)
            recorder.flush()
            assert len(redraw(tmp_path, Replay(noise))) == 2
    assert [clip.episode for clip in read_clips(tmp_path)] == [4, 4, 5, 5]
    assert len(list(tmp_path.iterdir())) == 2 * 5


@pytest.mark.parametrize("per_camera", [False, True])
def test_a_later_dump_leaves_a_clip_drawn(tmp_path, per_camera):
    with record(tmp_path, Replay(), 2, step="dump", per_camera=per_camera) as recorder:
        recorder.flush()
        drawn = redraw(tmp_path, Replay(noise))
        recorder.dump("eval", 7)
    clips = read_clips(tmp_path)
    assert [(clip.step, len(decode(clip.path))) for clip in clips] == [(7, 4)] * len(drawn)
    assert (len(drawn), redraw(tmp_path, Replay(noise))) == (2 + 2 * per_camera, [])


def test_two_redraws_draw_each_clip_once_and_whole(tmp_path):
    record(folder := tmp_path / "videos", Replay(), 3, steps=6).close()
    slower = []
    thread = threading.Thread(target=lambda: slower.extend(redraw(folder, Replay(gated(tmp_path)))))
    thread.start()
    wait_until((tmp_path / "began").exists)
    faster = redraw(folder, Replay(flat()))
    (tmp_path / "go").touch(), thread.join()
    assert [[clip.episode for clip in clips] for clips in (slower, faster)] == [[0], [1, 2]]
    assert [len(decode(clip.path)) for clip in read_clips(folder)] == [7] * 3


KILLED = """
import os, signal, sys, numpy as np
from torchrec_video import Replay, redraw
def draw(state):
    if state[2] == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return np.zeros((8, 8, 3), np.uint8)
redraw(sys.argv[1], Replay(draw))
"""


@pytest.mark.slow
@pytest.mark.parametrize("format", ["png", "mp4"])
def test_redraw_removes_the_drafts_of_a_drawing_that_was_killed(tmp_path, format):
    record(tmp_path, Replay(), format=format).close()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], env=environment)
    assert (killed.returncode, len(list(tmp_path.glob(".*")))) == (-signal.SIGKILL, 1)
    assert [len(decode(clip.path)) for clip in redraw(tmp_path, Replay(flat()))] == [4]
    assert list(tmp_path.glob(".*")) == []


def test_a_clip_whose_states_are_missing_or_short_is_named(tmp_path, capsys):
    record(tmp_path, Replay(), 3, steps=6).close()
    missing, short, _ = sorted(tmp_path.glob("*.npz"))
    missing.unlink()
    np.savez(short, **dict(np.load(short)) | {"state": np.ones((3, 3))})
    with (
        pytest.warns(UserWarning, match=missing.stem),
        pytest.raises(ValueError, match=f"{short.name} has 7 frames.*3 rows"),
    ):
        redraw(tmp_path, Replay(flat()))
    assert [clip.episode for clip in read_clips(tmp_path)] == [2]
    short.unlink()
    with warnings_as("always"):
        main(["draw", str(tmp_path)])
    assert capsys.readouterr().err.startswith(f"Cannot draw {missing.with_suffix('.json')}")


@pytest.mark.parametrize("is_later", [False, True])
def test_draw_gets_a_key_with_a_slash_as_it_was_given(tmp_path, is_later):
    def draw(state, f=flat()):  # noqa: B008
        return f(state["walker/joints"] + state["walker"]["goal"])

    replay = Replay(None if is_later else draw)
    with Recorder(tmp_path, render=replay, video_length=1, format="png") as recorder:
        recorder.add(
            {"walker/joints": np.array([1, 2, 3]), "walker": {"goal": np.array([0, 1, 1])}}
        )
    redraw(tmp_path, Replay(draw))
    assert moments(decode(read_clips(tmp_path)[0].path)) == [(3, 4)]
