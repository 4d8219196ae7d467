"""What `run` records by default, and that the job outlives its failures."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import venv
from pathlib import Path

import pytest

from tests.deliver.test_loggers import wandb_rows
from tests.kit import needs
from tests.launch.kit import JOBS, RUN, SMALL, drawn, finish, messages, run
from torchrec_video import read_clips

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow
pytest.importorskip("mujoco")
START = """
import gymnasium

def play(envs, steps):
    envs.reset(seed=0), envs.action_space.seed(1)
    for _ in range(steps):
        envs.step(envs.action_space.sample())
    return envs

def hoppers(count=2):
    return gymnasium.make_vec("Hopper-v5", count, "sync")
"""


@pytest.fixture(autouse=True)
def new_gymnasium():
    needs("gymnasium", "1.1")


def script(code):
    return [sys.executable, "-c", START + textwrap.dedent(code)]


def test_the_default_keeps_a_fall_a_nan_the_crash_and_a_grid(tmp_path):
    code = """
    envs = hoppers(5)
    envs.envs[4] = gymnasium.wrappers.TransformReward(envs.envs[4], lambda _: float("nan"))
    play(envs, 25)
    raise KeyError("mine")
    """
    done = run(script(code), tmp_path, "--to", "here", code=1, variables={"MUJOCO_GL": "osmesa"})
    assert "a batch of 5, as 'events' and 'grid'" in messages(done)[0]
    assert "Warning" not in done.stderr.partition("Traceback")[0]
    clips = {(clip.tag, clip.event): clip for clip in drawn(tmp_path / "here")}
    assert set(clips) == {("events", x) for x in ("ended", "nan", "crash")} | {("grid", None)}
    assert (clips["events", "nan"].env, clips["events", "ended"].cause) == (4, "terminated")
    assert clips["grid", None].frames().shape[-2:] >= (480, 640)
    assert all("action" in clip.data() for clip in clips.values())


def test_the_manual_prints_the_default():
    code = (ROOT / "torchrec_video/launch/default.py").read_text().partition('"""\n\n')[2]
    assert f"```py\n{code}```" in (ROOT / "docs/run.md").read_text()


def test_batches_get_tags_of_their_own_and_one_with_nothing_to_show_gets_a_message(tmp_path):
    code = """
    import cloudpickle, multiprocessing
    def poles(**options):
        return gymnasium.make_vec("CartPole-v1", 2, "sync", **options)
    class Outer(gymnasium.vector.VectorEnv):
        def __init__(self, inner):
            vars(self).update(vars(inner), inner=inner)
        def reset(self, **options):
            return self.inner.reset(**options)
        def step(self, action):
            return self.inner.step(action)
        def render(self):
            return self.inner.render()
    poles(render_mode="rgb_array").reset()
    play(poles(render_mode="rgb_array"), 3).close()
    play(Outer(poles(render_mode="rgb_array")), 4)
    assert b"torchrec_video." not in cloudpickle.dumps(play(poles(), 3))
    play(poles(), 3)
    assert multiprocessing.get_start_method(allow_none=True) is None
    """
    first, second, third = messages(run(script(code), tmp_path))
    assert ("as 'grid'." in first, "Outer, a batch of 2, as 'grid_2'" in second) == (True, True)
    assert "SyncVectorEnv has no MuJoCo states and no pictures" in third
    found = [(clip.tag, clip.num_frames) for clip in read_clips(tmp_path)]
    assert sorted(found) == [("grid", 3), ("grid_2", 4)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_job_as_before_and_its_clips_stay(tmp_path, number):
    code = "import time; envs = play(hoppers(), 60); envs.step(envs.action_space.sample())\n"
    code += "print(flush=True); time.sleep(100)"
    command = [*RUN, "--recorder", SMALL, "--to", tmp_path, "--", *script(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        while not list(tmp_path.glob("*_fell*.npz")):
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, number)
        assert process.wait() == -number
    assert "fell" in [clip.event for clip in drawn(tmp_path)]


def test_a_recorder_that_raises_stops_the_job_with_one_message(tmp_path):
    flags = "--recorder", f"{JOBS / 'recorders.py'}:raising"
    done = run(script("play(hoppers(), 3); print('went on')"), tmp_path, *flags, code=1)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert "raised AttributeError, in line 13: 'SyncVectorEnv' object has no" in done.stderr


def test_a_later_failure_costs_one_recorder_and_one_message(tmp_path):
    flags = "--recorder", f"{JOBS / 'recorders.py'}:failing_later"
    done = run(script("play(hoppers(), 90); print('went on')"), tmp_path, *flags)
    _, failure = messages(done)
    assert (done.stdout, "curriculum" in failure) == ("went on\n", True)
    assert sorted(clip.tag for clip in drawn(tmp_path)) == ["a", "video", "video"]


def test_on_a_full_disk_the_job_runs_on_after_one_message(tmp_path):
    code = """
    import resource
    envs = play(hoppers(), 1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    play(envs, 600).close()
    print("went on")
    """
    done = run(script(code), tmp_path)
    assert (done.stdout, done.stderr.count("\n")) == ("went on\n", 2), done.stderr
    _, failure = messages(done)
    assert "File too large" in failure


def test_wandb_gets_the_clips_in_the_scripts_own_run(tmp_path):
    pytest.importorskip("wandb")
    code = """
    import time, wandb
    from torchrec_video import read_clips
    envs = play(hoppers(), 2)
    with wandb.init(project="mine") as run:
        play(envs, 60)
        while len(read_clips("videos")) < 2:  # as `close` would draw for only ten seconds
            time.sleep(0.1)
        envs.close()
        run.log({"loss": 1})
    """
    run(script(code), tmp_path, "--wandb", "--recorder", SMALL)
    (folder,) = tmp_path.glob("wandb/offline-run-*")
    keys = {key for row in wandb_rows(folder) for key in row}
    assert {"loss", "video/fell/terminated"} <= {key.partition(".")[0] for key in keys}
    assert len(read_clips(tmp_path / "videos")) == 2


def test_it_works_from_a_wheel_outside_the_checkout(tmp_path):
    """The new venv sees this one's dependencies, but not its link to the checkout."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "torchrec_video", source / "torchrec_video")
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "-q"]
    finish([*pip, "wheel", "--no-deps", "--no-build-isolation", source], tmp_path)
    finish([*pip, "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl")], tmp_path)
    shutil.rmtree(source)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    code = "play(hoppers(), 60); import torchrec_video; print(torchrec_video.__file__)"
    command = [python.with_name("torchrec-video"), "run", "--recorder", SMALL, "--"]
    done = finish([*command, python, *script(code)[1:]], tmp_path)
    assert done.stdout.startswith(str(site))
    assert [clip.event for clip in drawn(tmp_path / "videos")] == ["fell"] * 2


COLLECTORS = """
import torch
from torchrl import collectors
from torchrl.envs import GymEnv, GymWrapper, StepCounter, TransformedEnv

Collector = getattr(collectors, "Collector", None) or collectors.SyncDataCollector

def collect(env):
    collector = Collector(env, None, frames_per_batch=8, total_frames=8)
    (batch,) = collector
    collector.shutdown()
    return batch
"""


def test_a_collectors_env_is_recorded_once_unless_that_would_skip_its_own_step(tmp_path):
    code = """
    class Own(TransformedEnv):
        def step_and_maybe_reset(self, data):
            data, after = super().step_and_maybe_reset(data)
            data["next", "reward"].fill_(7)
            return data, after

    assert (collect(Own(GymEnv("Hopper-v5"), StepCounter()))["next", "reward"] == 7).all()
    mode = {"autoreset_mode": "SameStep"}
    env = GymWrapper(gymnasium.make_vec("Hopper-v5", 2, "sync", vector_kwargs=mode))
    env.rollout(2)
    collect(env)
    """
    done = run(script(COLLECTORS + textwrap.dedent(code)), tmp_path, "--recorder", SMALL)
    refusal, record = messages(done)
    assert ("Append a Recorder" in refusal, "a batch of 2" in record) == (True, True)


def test_a_recorder_that_raises_on_a_collectors_thread_stops_the_job(tmp_path):
    code = """
    import threading
    threading.Thread(target=collect, args=[GymEnv("Hopper-v5")]).start()
    threading.Event().wait()
    """
    flags = "--recorder", f"{JOBS / 'recorders.py'}:raising"
    done = run(script(COLLECTORS + textwrap.dedent(code)), tmp_path, *flags, code=-signal.SIGTERM)
    assert messages(done)[0].endswith("The job is stopped.")
