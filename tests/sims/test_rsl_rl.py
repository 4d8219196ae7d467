"""rsl_rl's own uploads of the videos in its folder. It runs in `make test-mjlab`."""

import numpy as np
import wandb
from rsl_rl.utils.wandb_log_writer import WandbLogWriter

from tests.kit import decode
from torchrec_video import Recorder


def test_a_clip_in_its_log_dir_gets_to_wandb_whole_and_once(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_DIR", str(tmp_path))
    settings = wandb.Settings  # rsl_rl passes an option that newer versions of wandb refuse
    monkeypatch.setattr(wandb, "Settings", lambda start_method=None, **rest: settings(**rest))
    writer = WandbLogWriter(str(tmp_path / "logs"), "mine")
    with Recorder(tmp_path / "logs/videos", video_length=3) as recorder:
        for iteration in range(5):
            recorder.add(np.full((16, 16, 3), 99, np.uint8)), recorder.flush()
            for video in (tmp_path / "logs").rglob("*.mp4"):  # as its logger does
                writer.save_video(video, iteration)
        writer.stop()
    assert [len(decode(file)) for file in tmp_path.glob("wandb/offline*/**/*.mp4")] == [3]
