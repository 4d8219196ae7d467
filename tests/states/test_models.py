"""A model is saved once for its content, and stays just as long as a clip needs it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.states.kit import Table, frames_of, matches, play
from torchrec_video import Keep, Recorder, Replay, read_clips, redraw
from torchrec_video.render import opengl
from torchrec_video.states import scenes

mujoco = pytest.importorskip("mujoco")


def new_cloth(env):
    if not env.t:
        env.model.tex_data[:] = env.episode


def record(folder, episodes, edit=new_cloth, **options):
    with Recorder(
        folder, render=Replay.mujoco(camera=0, size=16), per_episode=True, **options
    ) as recorder:
        play(recorder.wrap(Table(edit)), episodes)


def named_models(folder):
    sidecars = (json.loads(file.read_text()) for file in folder.glob("*.json"))
    return {sidecar["replay"]["mujoco"]["model"] for sidecar in sidecars}


def saved_models(folder):
    return {file.name for file in folder.glob("*.mjb")}


def test_only_a_kept_clips_model_is_saved(tmp_path):
    record(tmp_path, 6, keep=lambda clip: clip.episode in (2, 4))
    assert saved_models(tmp_path) == named_models(tmp_path)
    assert len(saved_models(tmp_path)) == 2


def test_a_new_model_at_each_reset_stays_within_the_budget_also_after_a_restart(tmp_path):
    keep = Keep(max_bytes=250_000, resume=True)
    for _ in range(2):
        record(tmp_path, 12, keep=keep)
        (first,) = (file for file in tmp_path.glob("*.mjb") if file.stem.count("_") == 1)
        assert saved_models(tmp_path) == named_models(tmp_path) | {first.name}
        counted = [file for file in tmp_path.iterdir() if file.stem != first.stem]
        counted = [file for file in counted if file.suffix != ".json"]
        assert 125_000 < sum(file.stat().st_size for file in counted) <= 250_000
        assert read_clips(tmp_path)[-1].episode == 11


def test_a_model_outlives_the_first_of_its_clips_and_another_recorders_too(tmp_path):
    def edit(env):
        if not env.t:
            env.model.tex_data[:] = env.episode > 0

    record(tmp_path, 2, edit, tag="other")
    record(tmp_path, 4, edit, keep=Keep(last=2))
    assert named_models(tmp_path) == saved_models(tmp_path)
    assert len(read_clips(tmp_path)) == 4


def test_an_open_clip_holds_few_of_its_models_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "_SPOOL_BYTES", 1)
    replay = Replay.mujoco(camera=0, size=48)
    with Recorder(tmp_path, render=replay, video_length=99, format="png") as recorder:
        env = recorder.wrap(Table(edit := lambda env: env.model.tex_data.fill(80 * env.episode)))
        play(env, 3)
        recorder.flush()
        (files,) = recorder._recording._preparer._clips.values()
        assert [bool(scene.model) for scene, _ in files.scenes.used] == [True, False, False]
    env = Table(edit)
    assert all(matches(frames_of(read_clips(tmp_path)), play(env, 3, env.render)))


def test_a_run_with_another_mujoco_saves_a_model_of_its_own(tmp_path, monkeypatch):
    record(tmp_path, 1)
    monkeypatch.setattr(mujoco, "__version__", "9.9")
    record(tmp_path, 1)
    assert len(saved_models(tmp_path)) == 2


def undrawn(folder, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="cannot draw"):  # noqa: PT031
        patch.setenv("MUJOCO_GL", "disabled")
        record(folder, 1)


def test_a_model_of_another_mujoco_is_named_as_the_cause(tmp_path, monkeypatch):
    undrawn(tmp_path, monkeypatch)
    (model,), (sidecar,) = tmp_path.glob("*.mjb"), tmp_path.glob("*.json")
    model.write_bytes(b"\0" * 4 + model.read_bytes()[4:])
    sidecar.write_text(sidecar.read_text().replace(mujoco.__version__, "2.3.7"))
    monkeypatch.setenv("MUJOCO_GL", "disabled")
    with pytest.raises(ValueError, match=r"^The model was saved by MuJoCo 2\.3\.7.*pip install"):
        redraw(tmp_path)
    model.unlink()
    with pytest.raises(FileNotFoundError, match="Copy it along"):
        redraw(tmp_path)


@pytest.mark.slow
def test_an_egl_that_a_library_asks_for_gives_way_to_what_the_machine_has(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setenv("PYOPENGL_PLATFORM", "egl")
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(tmp_path / "none.json"))
    record(tmp_path, 1)
    assert len(read_clips(tmp_path)) == 1


@pytest.mark.parametrize(
    ("given", "device"),
    [
        ({}, None),
        ({"LOCAL_RANK": "3"}, "3"),
        ({"CUDA_VISIBLE_DEVICES": "5"}, "5"),
        ({"CUDA_VISIBLE_DEVICES": "4, 6", "LOCAL_RANK": "1"}, "6"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, None),
        ({"LOCAL_RANK": "3", "MUJOCO_EGL_DEVICE_ID": "1"}, "1"),
    ],
)
def test_each_rank_asks_egl_for_its_own_gpu(monkeypatch, given, device):
    monkeypatch.setattr(opengl.os, "environ", environment := given | {"MUJOCO_GL": "osmesa"})
    opengl.choose_opengl()
    assert environment.get("MUJOCO_EGL_DEVICE_ID") == device


@pytest.mark.parametrize(("has_mjlab", "device"), [(True, "5"), (False, "0")])
def test_mjlabs_local_rank_is_not_taken_for_a_gpu(monkeypatch, has_mjlab, device):
    given = {"CUDA_VISIBLE_DEVICES": "5", "MUJOCO_EGL_DEVICE_ID": "0", "MUJOCO_GL": "osmesa"}
    monkeypatch.setattr(opengl.os, "environ", given)
    if has_mjlab:
        monkeypatch.setitem(opengl.sys.modules, "mjlab", None)
    monkeypatch.setattr(opengl.os, "environ", environment := opengl.drawing_environment())
    opengl.choose_opengl()
    assert environment["MUJOCO_EGL_DEVICE_ID"] == device


def test_a_folder_of_the_first_release_with_states_still_draws(tmp_path):
    """A model opens only in its own MuJoCo, so that file is made anew."""
    folder = shutil.copytree(Path(__file__).parents[1] / "stored_states_1", tmp_path / "videos")
    (name,) = named_models(folder)
    mujoco.mj_saveModel(Table().model, str(folder / name))
    env = Table(lambda env: env.model.site_pos[0].fill(env.episode / 2))
    live = play(env, 2, env.render)
    assert all(matches(frames_of(clips := redraw(folder)), live))
    assert not any(matches(live[:3], live[3:]))
    assert [np.shape(clip.data()["state/qpos"]) for clip in clips] == [(3, 7)] * 2
