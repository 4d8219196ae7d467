"""Real loggers, kept local, with moviepy blocked."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torchrl.record import loggers
from torchrl.record.loggers.trackio import TrackioLogger

from tests.kit import Clock, Tape, decode, error, run, scene, seconds, transitions
from torchrec_video import Recorder, read_clips


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "moviepy", None)
    for name in (
        "WANDB_DIR",
        "WANDB_CACHE_DIR",
        "WANDB_CONFIG_DIR",
        "WANDB_DATA_DIR",
        "TRACKIO_DIR",
    ):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))


def log_twice(logger, tag="eval/video", step=7):
    with Recorder(logger, tag, fps=10) as recorder:
        for _ in range(2):
            recorder(transitions(scene()))
            recorder.dump(step=step)
    assert not list(Path("temporary").glob("torchrec_video*"))


def assert_is_the_scene(path):
    assert error(decode(path), scene()) < 4
    assert seconds(path) == pytest.approx(2)


def test_any_object_with_log_video_gets_an_unpadded_tensor():
    class Logger:
        def log_video(self, *, name, video, step, fps):
            self.got = name, video, step, fps

    logger, frames = Logger(), scene(3, 33, 47)
    with Recorder(logger, fps=10) as recorder:
        recorder(transitions(frames))
    assert (logger.got[0], *logger.got[2:]) == ("video", 0, 10)
    assert torch.equal(logger.got[1], frames.permute(0, 3, 1, 2)[None])


def test_a_subclass_keeps_its_own_log_video():
    class Mine(loggers.CSVLogger):
        log_video = (tape := Tape()).log_video

    log_twice(Mine("run").with_prefix("a"))
    assert Mine.tape.calls == [("a/eval/video", 7, 10)] * 2


@pytest.mark.parametrize("video_format", ["pt", "memmap", "mp4"])
def test_csv_logger_in_its_own_format(tmp_path, video_format):
    log_twice(loggers.CSVLogger("run", tmp_path, video_format).with_prefix("a"), "../video")
    for name in ("video_7", "video_2_7"):
        path = tmp_path / "run/videos/a/_" / f"{name}.{video_format}"
        if video_format == "mp4":
            assert_is_the_scene(path)
        else:
            saved = (
                torch.load(path)
                if video_format == "pt"
                else torch.from_numpy(np.fromfile(path, "u1"))
            )
            assert torch.equal(saved.view(20, 3, 48, 64), scene().permute(0, 3, 1, 2))


def test_a_logger_in_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)  # a socket's path must be short
    logger = loggers.CSVLogger("run", str(tmp_path), service_backend="process")
    try:
        log_twice(logger.with_prefix("a"), "video")
    finally:
        logger.shutdown()
    for name in ("video_7", "video_2_7"):
        assert torch.equal(
            torch.load(tmp_path / f"run/videos/a/{name}.pt")[0], scene().permute(0, 3, 1, 2)
        )


@pytest.mark.parametrize("bare", [False, True])
def test_tensorboard_gets_an_animated_gif(tmp_path, bare):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logger = loggers.TensorboardLogger("run", str(tmp_path))
    log_twice(logger.experiment if bare else logger)
    logger.experiment.close()
    found = events.EventAccumulator(str(tmp_path / "run")).Reload()
    for tag in ("eval/video", "eval/video_2"):
        (image,) = found.Images(tag)
        (tmp_path / "a.gif").write_bytes(image.encoded_image_string)
        assert image.step == 7
        assert_is_the_scene(tmp_path / "a.gif")


def wandb_rows(folder):
    """The history of an offline run. Its file is a LevelDB log of protobuf records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, payload, rows = next(folder.glob("*.wandb")).read_bytes(), 7, b"", []
    while position + 7 <= len(data):
        if (room := -position % 32768) in range(1, 7):
            position += room
            continue
        length, kind = (
            int.from_bytes(data[position + 4 : position + 6], "little"),
            data[position + 6],
        )
        payload += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            items, payload = Record.FromString(payload).history.item, b""
            rows += [
                {".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in items}
            ] * bool(items)
    return rows


@pytest.mark.parametrize("bare", [False, True])
def test_wandb_keeps_a_scalar_the_videos_and_another_scalar_at_one_step(bare):
    wandb = pytest.importorskip("wandb")
    logger = loggers.WandbLogger("run", offline=True, log_env_packages=False)
    run, folder = logger.experiment, Path(logger.experiment.dir).parent
    if bare:
        run.log({"a": 1}, step=100)
        log_twice(run, step=100)
        run.log({"b": 2}, step=100)
    else:
        logger.log_scalar("eval/a", 1)
        log_twice(logger, step=100)
        logger.log_scalar("eval/b", 2)
    late = Recorder(run if bare else logger, fps=10)
    run.finish()
    late(transitions(scene()))
    with pytest.raises(RuntimeError, match="kept at") as failure:
        late.close()
    assert_is_the_scene(Path(re.search(r"kept at (.*)", str(failure.value))[1]))
    wandb.teardown()

    rows = wandb_rows(folder)
    if bare:
        assert [(row["_step"], row["a"], row["b"]) for row in rows] == [(100, 1, 2)]
    else:
        assert [(row["_step"], row["eval/step"]) for row in rows] == [(0, 0), (1, 1)]
    assert rows[-1]["eval/video/step"] == 100
    assert len(rows[-1]["eval/video.videos"]) == 2
    for video in rows[-1]["eval/video.videos"]:
        assert_is_the_scene(folder / "files" / video["path"])


def test_mlflow_gets_artifacts_in_the_same_run(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    logger = loggers.MLFlowLogger("run", (tmp_path / "mlruns").as_uri())
    log_twice(logger)
    mlflow.end_run()
    assert len(mlflow.MlflowClient().search_runs([logger.id])) == 1
    for name in ("video_step_0007.mp4", "video_2_step_0007.mp4"):
        assert_is_the_scene(
            next(tmp_path.rglob(f"{logger.experiment.info.run_id}/artifacts/videos/eval/{name}"))
        )


def test_trackio_keeps_the_users_automatic_step(tmp_path):
    trackio = pytest.importorskip("trackio")
    logger = TrackioLogger("run", "project")
    logger.log_scalar("loss", 1.0)
    log_twice(logger)
    logger.log_scalar("loss", 2.0)
    trackio.finish()
    rows = trackio.sqlite_storage.SQLiteStorage.get_logs("project", "run")
    assert [row["step"] for row in rows if "loss" in row] == [0, 1]
    for key in ("eval/video", "eval/video_2"):
        (row,) = (row for row in rows if key in row)
        assert row["step"] == 7
        assert_is_the_scene(next(tmp_path.rglob(Path(row[key]["file_path"]).name)))


def test_clips_of_several_envs_and_cameras_get_keys_of_their_own():
    tape = Tape()
    recorder = Recorder(
        tape, per_episode=True, per_camera=True, in_keys={"a": "pixels", "b": "pixels"}
    )
    run(Clock([2, 2]).append_transform(recorder), 2)
    recorder.close()
    assert [name for name, _, _ in tape.calls] == [
        f"video/env{i}/{c}" for i in (0, 1) for c in "ab"
    ]


def test_a_failing_logger_leaves_its_clip_on_disk_and_spares_the_others(tmp_path):
    class Failing:
        def log_video(self, **arguments):
            raise ConnectionError("offline")

    recorder = Recorder([Failing(), tmp_path / "out"])
    recorder(transitions(scene()))
    with pytest.raises(RuntimeError, match="Failing: offline") as failure:
        recorder.dump()
    kept = np.load(re.search(r"kept at (.*)", str(failure.value))[1])
    assert np.array_equal(kept, scene().permute(0, 3, 1, 2))
    assert recorder.dump() == read_clips(tmp_path / "out") != []


def test_a_missing_backend_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ImportError, match="pip install wandb"):
        Recorder(object.__new__(loggers.WandbLogger))
