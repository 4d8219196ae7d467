"""Real loggers, kept local, with moviepy blocked."""

import contextlib
import errno
import gzip
import http.server
import io
import json
import re
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchrl.envs import GymWrapper
from torchrl.record import loggers

from tests.kit import Clock, GymClock, Tape, decode, error, needs, run, scene, seconds, transitions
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


def test_a_log_video_that_takes_other_arguments_is_refused_at_once():
    class Logger:
        def log_video(self, filename, name=None, step=None):
            pass

    with pytest.raises(TypeError, match=r"Logger\.log_video cannot be called.*'filename'.*folder"):
        Recorder(Logger())


class CometExperiment:
    """What the recorder meets of comet_ml 3.59's class, which is too heavy to install here."""

    __module__ = "comet_ml.experiment"

    def __init__(self):
        self.alive, self.disabled, self.curr_step, self.assets = True, False, 1000, []

    def _set_step(self, step):
        self.curr_step = step

    def _get_asset_upload_step(self):
        return self.curr_step

    def log_video(self, file, name=None, overwrite=False, format=None, step=None, metadata=None):
        self._set_step(step)
        assert Path(file).suffix in (".mp4", ".gif")
        assert_is_the_scene(Path(file))
        self.assets.append((name, self._get_asset_upload_step()))
        return {"assetId": "id"}


def test_comet_gets_a_file_that_it_takes_and_keeps_its_own_step():
    experiment = CometExperiment()
    log_twice(experiment)
    assert (experiment.assets, experiment.curr_step) == ([("eval/video.mp4", 7)] * 2, 1000)
    recorder = Recorder(experiment, format="webm", fps=10)
    recorder(transitions(scene())), recorder.dump()
    assert experiment.assets[2:] == [("video.mp4", 0)]
    experiment.alive = False
    recorder(transitions(scene()))
    with pytest.warns(UserWarning, match="had finished"):
        recorder.close()


def test_a_subclass_keeps_its_own_log_video():
    needs("torchrl", "0.15")

    class Mine(loggers.CSVLogger):
        log_video = (tape := Tape()).log_video

    log_twice(Mine("run").with_prefix("a"))
    assert Mine.tape.calls == [("a/eval/video", 7, 10)] * 2


@pytest.mark.parametrize("video_format", ["pt", "memmap", "mp4"])
def test_csv_logger_in_its_own_format(tmp_path, video_format):
    needs("torchrl", "0.15")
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


@pytest.mark.slow
def test_a_logger_in_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)  # a socket's path must be short
    logger = loggers.CSVLogger("run", str(tmp_path), service_backend="process")
    try:
        log_twice(logger.with_prefix("a"), "video")
        if sys.platform == "linux":
            usage = shutil.disk_usage("/dev/shm")._replace(free=1000)
            monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
            recorder = Recorder(logger.client())
            recorder(transitions(scene()))
            with pytest.raises(RuntimeError, match=r"/dev/shm.*--shm-size") as failure:
                recorder.close()
            shutil.rmtree(Path(re.search(r"kept at (.*)", str(failure.value))[1]).parent)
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


def test_stable_baselines3s_own_logger_passes_clips_to_its_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    configure = pytest.importorskip("stable_baselines3.common.logger").configure
    log_twice(logger := configure(str(tmp_path / "run"), ["csv", "tensorboard"]))
    logger.close()
    (image,) = events.EventAccumulator(str(tmp_path / "run")).Reload().Images("eval/video")
    (tmp_path / "a.gif").write_bytes(image.encoded_image_string)
    assert_is_the_scene(tmp_path / "a.gif")
    with pytest.raises(TypeError, match="tensorboard"):
        Recorder(configure(str(tmp_path / "plain"), ["csv"]))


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
def test_wandb_keeps_a_scalar_the_videos_and_another_scalar_at_one_step(bare, recwarn):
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
    late.dump("open")
    late(transitions(scene()))
    late.close()
    (warning,) = (str(w.message) for w in recwarn if "had finished" in str(w.message))
    kept = list(Path(re.search(r"They are in (.*?)\. Close", warning)[1]).iterdir())
    assert len(kept) == 2
    for path in kept:
        assert_is_the_scene(path)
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
    logger = pytest.importorskip("torchrl.record.loggers.trackio").TrackioLogger("run", "project")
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


def frames_numbered(number):
    return transitions(torch.full((1, 16, 16, 3), 1 + number, dtype=torch.uint8))


def captions_in(rows, key):
    singles = [row[f"{key}.caption"] for row in rows if f"{key}.caption" in row]
    return singles + [video["caption"] for row in rows for video in row.get(f"{key}.videos", [])]


@pytest.mark.parametrize("mode", ["offline", "shared"])
@pytest.mark.parametrize("with_step", [False, True])
def test_wandb_gets_each_clip_once_when_the_user_commits_at_the_worst_moment(
    monkeypatch, mode, with_step
):
    """Each time that a clip is about to be logged, the user's thread tries to commit the row."""
    wandb = pytest.importorskip("wandb")
    sent = []
    with contextlib.ExitStack() as stack:
        options = (
            {"settings": stack.enter_context(wandb_server(monkeypatch, sent))}
            if mode == "shared"
            else {}
        )
        run = wandb.init(mode=mode, project="p", **options)
        folder, log, users = Path(run.dir).parent, run.log, []

        def racing(data, **options):
            if len(users) < 8 and data.get("video/step", 0) % 3 == 1:
                step = {"step": 10 * len(users), "commit": True} if with_step else {}
                users.append(threading.Thread(target=log, args=({"n": len(users)},), kwargs=step))
                users[-1].start()
                users[-1].join(0.05)
            log(data, **options)

        recorders = [Recorder(run, format="gif") for _ in range(2)]
        vars(run)["log"] = racing
        for number in range(12):
            recorders[number % 2](frames_numbered(number))
            recorders[number % 2].dump(step=number)
            for user in users:
                user.join()
        run.finish()
        wandb.teardown()
    rows = sent if mode == "shared" else wandb_rows(folder)
    assert sorted(captions_in(rows, "video")) == sorted(f"video, step {n}" for n in range(12))
    assert [row["n"] for row in rows if "n" in row] == [0, 1, 2, 3]


@contextlib.contextmanager
def wandb_server(monkeypatch, rows):
    """Just enough of the backend, on loopback, for a run to send its `rows`."""
    import wandb

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path.endswith("file_stream"):
                is_packed = self.headers.get("Content-Encoding") == "gzip"
                files = json.loads(gzip.decompress(request) if is_packed else request).get(
                    "files", {}
                )
                for row in map(json.loads, files.get("wandb-history.jsonl", {}).get("content", [])):
                    rows.append(row | {f"video.{k}": v for k, v in row.get("video", {}).items()})
            project = {"id": "p", "name": "p", "entity": {"id": "e", "name": "e"}}
            bucket = {"id": "r", "name": "r", "displayName": "r", "project": project}
            data = {"upsertBucket": {"bucket": bucket}, "viewer": {"id": "e", "entity": "e"}}
            data["createRunFiles"] = {"runID": "r", "uploadHeaders": [], "files": []}
            data["project"] = {"run": {"stopped": False}}
            data["serverInfo"] = {"features": [], "latestLocalVersionInfo": None}
            body = json.dumps({"data": data}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_MODE", "shared")
        try:
            yield wandb.Settings(x_disable_stats=True, x_disable_meta=True, console="off")
        finally:
            server.shutdown()


@pytest.mark.parametrize("backend", ["tensorboard", "trackio", "mlflow", "csv"])
def test_two_recorders_with_one_tag_and_returning_steps_lose_no_clip(tmp_path, backend):
    module = pytest.importorskip(backend)
    logger = {
        "tensorboard": lambda: loggers.TensorboardLogger("run", str(tmp_path)),
        "trackio": lambda: pytest.importorskip("torchrl.record.loggers.trackio").TrackioLogger(
            "run", "two"
        ),
        "mlflow": lambda: loggers.MLFlowLogger("run", (tmp_path / "mlruns").as_uri()),
        "csv": lambda: loggers.CSVLogger("run", tmp_path),
    }[backend]()
    recorders = [Recorder(logger) for _ in range(2)]
    for step in (7, 8, 7):
        for number, recorder in enumerate(recorders):
            recorder(frames_numbered(number))
        dumps = [threading.Thread(target=r.dump, kwargs={"step": step}) for r in recorders]
        for action in ("start", "join"):
            for dump in dumps:
                getattr(dump, action)()
    if backend == "tensorboard":
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        events = EventAccumulator(str(tmp_path / "run")).Reload()
        found = {(tag, e.step) for tag in events.Tags()["images"] for e in events.Images(tag)}
    elif backend == "trackio":
        module.finish()
        rows = module.sqlite_storage.SQLiteStorage.get_logs("two", "run")
        found = {(key, row["step"]) for row in rows for key in row if key.startswith("video")}
    else:
        found = [path for path in tmp_path.rglob("videos/*") if path.stat().st_size]
    if backend == "mlflow":
        module.end_run()
    assert len(found) == 6


def test_tensorboards_checksum_is_not_computed_in_python(tmp_path, monkeypatch):
    stub = pytest.importorskip("tensorboard.compat.tensorflow_stub.pywrap_tensorflow")
    sizes, slow = [], stub.crc32c
    monkeypatch.setattr(stub, "crc32c", lambda data: sizes.append(len(data)) or slow(data))
    log_twice(logger := loggers.TensorboardLogger("run", str(tmp_path)))
    logger.experiment.close()
    assert max(sizes, default=0) < 1000 < next((tmp_path / "run").iterdir()).stat().st_size


@pytest.mark.parametrize(("own", "expected"), [(12, 12), (30, 10)])
def test_a_loggers_own_rate_holds_for_its_copy(tmp_path, own, expected):
    logger = loggers.CSVLogger("run", tmp_path, "mp4", video_fps=own)
    env = GymWrapper(GymClock(11)).append_transform(Recorder([logger, tmp_path / "folder"]))
    env.rollout(11), env.close()
    assert seconds(tmp_path / "run/videos/video_0.mp4") == pytest.approx(12 / expected)
    assert seconds(read_clips(tmp_path / "folder")[0].path) == pytest.approx(1.2)


def test_a_service_that_has_only_a_client():
    class Service:
        def client(self):
            return tape

    tape = Tape()
    log_twice(Service())
    assert tape.calls == [("eval/video", 7, 10)] * 2


def test_trackio_on_a_full_disk_is_an_error_and_the_file_stays(monkeypatch):
    trackio = pytest.importorskip("trackio")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    recorder = Recorder(
        pytest.importorskip("torchrl.record.loggers.trackio").TrackioLogger("run", "full"), fps=10
    )
    monkeypatch.setattr(shutil, "copy", full)
    recorder(transitions(scene()))
    with pytest.raises(RuntimeError, match="No space left") as failure:
        recorder.close()
    trackio.finish()
    assert_is_the_scene(Path(re.search(r"kept at (.*)", str(failure.value))[1]))


@pytest.mark.filterwarnings("ignore:Cannot deliver")
@pytest.mark.parametrize("has_folder", [False, True])
def test_a_logger_that_keeps_failing_leaves_a_bounded_amount_behind(monkeypatch, has_folder):
    class Failing:
        def log_video(self, **arguments):
            raise ConnectionError("offline")

    monkeypatch.setattr("torchrec_video.deliver.loggers.base.MAX_KEPT_BYTES", 500_000)
    recorder, errors = Recorder([Failing(), *["out"] * has_folder]), []
    for _ in range(6):
        recorder(transitions(scene()))
        with pytest.raises(RuntimeError) as failure:
            recorder.dump()
        errors.append(str(failure.value))
    assert len(list(Path("temporary").rglob("*.npy"))) == 3
    assert re.search("kept at .*out.video_000005" if has_folder else "not kept.*to=", errors[-1])


def test_tensorboardx(tmp_path):
    writer = pytest.importorskip("tensorboardX").SummaryWriter(str(tmp_path))
    with Recorder(writer, "eval") as recorder:
        recorder(transitions(scene(3)))
    writer.close()
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (image,) = events.EventAccumulator(str(tmp_path)).Reload().Images("eval")
    assert Image.open(io.BytesIO(image.encoded_image_string)).n_frames == 3
