"""After a device-side assert every CUDA call raises, and what has reached the host is finished."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.cuda_stand_in.streams import behaviour
from tests.kit import LOSSLESS, decode, moments, warnings_as
from tests.test_timeline import pictures
from torchrec_video import Event, Label, Recorder, Replay, read_clips

pytestmark = pytest.mark.stand_in
SCRIPT = """
import sys, torch
from tests.cuda_stand_in.streams import behaviour
from torchrec_video import Event, Recorder

recorder = Recorder(sys.argv[1], step_trigger=99, video_length=99, event_trigger=Event("reward"))
frames, reward = torch.full((4, 16, 16, 3), 0.5, device="cuda"), torch.zeros(4, device="cuda")
recorder.add(frames)
for step in range(60):
    recorder.add(frames, reward=reward)
recorder.flush()
behaviour.has_failed = True
frames + 1
"""


def test_a_script_ends_with_its_own_traceback_and_a_finished_clip(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tests.cuda_stand_in", script, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("Traceback")) == (1, 1), done.stderr
    (clip,) = read_clips(tmp_path)
    assert (clip.num_frames, len(decode(clip.path)), clip.complete) == (60, 60, False)


CASES = {
    "a grid": {},
    "overlays": {"overlays": Label("return"), "max_size": 8},
    "episodes": {"per_episode": True},
    "an event": {"event_trigger": Event("fell", before=5, after=99, limit=1)},
}


@pytest.mark.parametrize("is_met_in_a_step", [False, True])
@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("case", CASES)
def test_the_frames_so_far_are_true_and_in_an_incomplete_clip(
    case, device, is_met_in_a_step, tmp_path
):
    recorder = Recorder(tmp_path, envs=1, encoding=LOSSLESS, **CASES[case])
    frames = [torch.as_tensor(pictures(time)).to(device) for time in range(21)]
    ones = torch.ones(4, device="cuda")
    recorder.add(frames[0])
    for time in range(1, 20):
        recorder.add(frames[time], reward=ones, values={"fell": ones * (time == 5)})
        if time == 16:
            recorder.flush()
    behaviour.has_failed = True
    with warnings_as("always", record=True) as caught:
        if is_met_in_a_step:
            with pytest.raises(RuntimeError, match="device-side assert"):
                recorder.add(frames[20], reward=ones)
        recorder.close()
    assert len(caught) <= 1  # and none if all frames had left the GPU
    assert all("The open clips end where the GPU failed" in str(x.message) for x in caught)
    (clip,) = read_clips(tmp_path)
    assert 16 <= clip.num_frames <= 20
    assert not (caught and clip.complete)
    if case != "overlays":
        assert moments(decode(clip.path)) == [(0, time) for time in range(clip.num_frames)]


def test_a_clip_of_states_keeps_what_has_reached_the_host(tmp_path):
    recorder = Recorder(tmp_path, render=Replay())
    for time in range(20):
        recorder.add(torch.full((3,), time, device="cuda"))
        if time == 16:
            recorder.flush()
    behaviour.has_failed = True
    with pytest.warns(RuntimeWarning, match="GPU failed"):
        recorder.close()
    (clip,) = read_clips(tmp_path, undrawn=True)
    assert clip.num_frames >= 16
    assert np.array_equal(clip.data()["state"][:, 0], range(clip.num_frames))
