"""mjlab's own `train` under `torchrec-video run`. `make test-mjlab` runs this."""

import json
import sys
from pathlib import Path

import pytest

from tests.launch.kit import messages, run, trained_alike
from torchrec_video import read_clips

TRAIN = [
    *(str(Path(sys.executable).with_name("train")), "Mjlab-Velocity-Flat-Unitree-Go1"),
    *("--gpu-ids", "None", "--agent.logger", "tensorboard", "--agent.max-iterations", "2"),
    *("--env.scene.num-envs", "8", "--agent.num-steps-per-env", "10"),
    *(
        "--env.terminations.fell-over.params.limit-angle",
        "0.1",
    ),  # so that they soon count as fallen
]


@pytest.mark.timeout(900)  # Warp first compiles its kernels
def test_train_learns_the_same_weights_and_leaves_a_fall_and_a_grid(tmp_path, monkeypatch):
    clips = trained_alike(TRAIN, tmp_path, "records ManagerBasedRlEnv, a batch of 8")
    assert (clips["events"].event, clips["events"].cause) == ("ended", "fell_over")
    assert clips["grid"].data()["action"].shape[1:] == (4, 12)
    for clip in clips.values():
        assert "terms/reward/upright" in clip.data()
        assert clip.frames().float().std() > 10


@pytest.mark.timeout(900)
def test_on_the_stand_in_for_cuda_a_step_never_waits_and_makes_nine_copies(tmp_path, monkeypatch):
    script = Path(__file__).with_name("mjlab_on_cuda.py")
    done = run([sys.executable, "-m", "tests.cuda_stand_in", script], tmp_path)
    assert not any("fail" in message for message in messages(done))
    step = json.loads(done.stdout.splitlines()[-1])
    assert step["waits"] == []
    assert len([x for x in step["launches"] if x.startswith("copy")]) <= 9, step
    clips = read_clips(tmp_path / "videos", undrawn=True)
    clips = {clip.tag: clip for clip in clips if clip.event != "last"}
    assert (clips["grid"].num_frames, clips["events"].cause) == (200, "fell_over")
    assert clips["events"].data()["state/qpos"][-1].tolist() in step["last states"]
