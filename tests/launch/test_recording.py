"""What `run` records by default, and that the job outlives its failures."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import venv
import zipfile
from pathlib import Path

import pytest

from tests.deliver.test_loggers import wandb_rows
from tests.kit import needs
from tests.launch.kit import JOBS, RUN, SMALL, drawn, finish, messages, run, script
from torchrec_video import read_clips
from torchrec_video.stored.counts import read_counts

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow
pytest.importorskip("mujoco")


@pytest.fixture(autouse=True)
def new_gymnasium():
    needs("gymnasium", "1.1")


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


def test_batches_get_tags_of_their_own_and_need_no_render_mode(tmp_path):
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
    play(Outer(poles(render_mode="rgb_array")), 4).close()
    assert b"torchrec_video." not in cloudpickle.dumps(play(poles(), 3))
    assert multiprocessing.get_start_method(allow_none=True) is None
    """
    first, second, third = messages(run(script(code), tmp_path))
    assert "as 'events' and 'grid', from its render()" in first
    assert ("Outer, a batch of 2" in second, "from its render()" in third) == (True, True)
    found = [(clip.tag, clip.num_frames) for clip in read_clips(tmp_path)]
    assert sorted(found) == [("grid", 4), ("grid_2", 5), ("grid_3", 4)]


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


def test_a_recorder_that_raises_costs_one_message_and_gives_way_to_the_default(tmp_path):
    flags = "--recorder", f"{JOBS / 'recorders.py'}:raising"
    done = run(script("play(hoppers(), 3); print('went on')"), tmp_path, *flags)
    mistake, records = messages(done)
    assert "raised AttributeError, in line 13: 'SyncVectorEnv' object has no" in mistake
    assert (done.stdout, "as 'events' and 'grid'" in records) == ("went on\n", True)


def test_a_later_failure_costs_one_recorder_and_one_message(tmp_path):
    flags = "--recorder", f"{JOBS / 'recorders.py'}:failing_later"
    done = run(script("play(hoppers(), 90); print('went on')"), tmp_path, *flags)
    _, failure = messages(done)
    assert (done.stdout, "curriculum" in failure) == ("went on\n", True)
    found = sorted((clip.tag, clip.event or "") for clip in drawn(tmp_path))
    assert found == [("a", ""), ("video", "fell"), ("video", "fell"), ("video", "last")]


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
    assert len(read_clips(tmp_path / "videos")) == 3  # with the last steps


def test_the_source_archive_gives_a_wheel_that_works_outside_the_checkout(tmp_path):
    """The new venv sees this one's dependencies, but not its link to the checkout."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "torchrec_video", source / "torchrec_video")
    for name in "pyproject.toml", "README.md", "LICENSE", "NOTICE", "MANIFEST.in", "CHANGELOG.md":
        shutil.copy(ROOT / name, source)
    finish([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], tmp_path)
    shutil.rmtree(source)
    venv.create(tmp_path / "venv", symlinks=True)
    python, (wheel,) = tmp_path / "venv/bin/python", tmp_path.glob("*-0.2.0-*.whl")
    install = ["--python", python, "install", "-q", "--no-deps", wheel]
    finish([sys.executable, "-m", "pip", *install], tmp_path)
    licences = [x for x in zipfile.ZipFile(wheel).namelist() if "dist-info/licenses" in x]
    assert len(licences) == 4
    own = python.with_name("torchrec-video")
    assert finish([own, "--version"], tmp_path).stdout == "torchrec-video 0.2.0\n"
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    code = "play(hoppers(), 60); import torchrec_video; print(torchrec_video.__file__)"
    command = [own, "run", "--recorder", SMALL, "--"]
    done = finish([*command, python, *script(code)[1:]], tmp_path)
    assert done.stdout.startswith(str(site))
    assert [clip.event for clip in drawn(tmp_path / "videos")] == ["fell", "fell", "last"]
    assert (
        "three.js" in Path(finish([own, "export", "videos"], tmp_path).stdout.strip()).read_text()
    )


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
    done = run(script(COLLECTORS, code), tmp_path, "--recorder", SMALL)
    refusal, record = messages(done)
    assert ("Append a Recorder" in refusal, "a batch of 2" in record) == (True, True)


def test_tasks_in_turn_are_recorded_up_to_sixteen_and_then_one_a_minute(tmp_path):
    code = """
    import time
    options = {"vectorization_mode": "sync", "render_mode": "rgb_array"}
    tasks = [gymnasium.make_vec("CartPole-v1", **options) for _ in range(18)]
    for envs in tasks[:-1]:
        play(envs, 2).close()
    envs, clock = play(tasks[-1], 5), time.monotonic
    time.monotonic = lambda: clock() + 60
    play(envs, 2).close()
    """
    assert "at most one a minute" in messages(run(script(code), tmp_path))[-1]
    frames = {clip.tag: clip.num_frames for clip in read_clips(tmp_path)}
    assert frames == {"grid": 3} | {f"grid_{n}": 3 for n in range(2, 18)}


def test_a_crash_that_hydra_turns_into_an_exit_leaves_the_last_steps_of_four_envs(tmp_path):
    pytest.importorskip("hydra")
    code = """
    import hydra
    @hydra.main(version_base=None)
    def train(config):
        envs = play(hoppers(6), 4)
        print(envs.envs[3].unwrapped.data.qpos.tolist())
        raise KeyError("mine")
    train()
    """
    (tmp_path / "train.py").write_text(script(code)[-1])
    done = run([sys.executable, "train.py"], tmp_path, "--recorder", SMALL, code=1)
    (clip,) = drawn(tmp_path / "videos")
    assert (clip.event, clip.data()["state/qpos"].shape[:2]) == ("last", (5, 4))
    assert f"{clip.data()['state/qpos'][-1, 3].tolist()}\n" == done.stdout


def test_a_nan_has_the_cause_where_it_showed_first(tmp_path):
    code = """
    import numpy as np
    from gymnasium import spaces

    class Faulty(gymnasium.Wrapper):
        def __init__(self, fault):
            super().__init__(gymnasium.make("Hopper-v5", terminate_when_unhealthy=False))
            self.fault, self.steps, box = fault, 0, spaces.Box(-np.inf, np.inf, (2,))
            self.observation_space = spaces.Dict(a=spaces.Dict(b=box), depth=box)
        def observe(self, **wrong):
            seen = {"b": np.ones(2, "f4"), "depth": np.float32([np.inf, -np.inf])} | wrong
            return {"a": {"b": seen["b"]}, "depth": seen["depth"]}
        def reset(self, **options):
            return self.env.reset(**options) and (self.observe(), {})
        def step(self, action):
            self.env.step(np.zeros(3))
            self.steps += 1
            fault, bad = self.fault if self.steps > 2 else None, np.float32([np.nan, np.inf])
            if fault == "state":
                self.unwrapped.data.qpos[0] = np.nan
            wrong = {"b": bad} if fault in ("state", "nested") or np.isnan(action[0]) else {}
            wrong |= {"depth": bad} if fault == "depth" else {}
            return self.observe(**wrong), np.inf if fault == "reward" else 0, False, False, {}

    faults = "none", "action", "state", "nested", "depth", "reward"
    envs = gymnasium.vector.SyncVectorEnv([lambda x=x: Faulty(x) for x in faults])
    envs.reset(seed=0)
    for step in range(5):
        envs.step(np.float32([[np.nan if step > 1 and x == "action" else 0] * 3 for x in faults]))
    """
    run(script(code), tmp_path, "--to", "here")
    clips = [clip for clip in read_clips(tmp_path / "here", undrawn=True) if clip.event == "nan"]
    assert {clip.step for clip in clips} == {2}
    envs = {clip.cause: clip.env for clip in clips}
    assert (envs.pop("observation") in (3, 4), envs) == (
        True,
        {"action": 1, "state": 2, "reward": 5},
    )
    ((line,),) = map(read_counts, tmp_path.glob("here/*.csv"))
    assert line.events == {"nan/action": 1, "nan/state": 1, "nan/observation": 2, "nan/reward": 1}


def test_a_restart_goes_on_with_its_jobs_steps_and_budget_and_leaves_other_jobs_alone(tmp_path):
    def command(*words):
        return [*script("play(hoppers(), 70); print(flush=True); input()"), *words]

    def clips():
        found = {}
        for file in tmp_path.glob("here/*.json"):
            sidecar = json.loads(file.read_text())
            found.setdefault(sidecar.get("job"), []).append(sidecar["step"])
        return found

    flags = "--to", "here", "--recorder", f"{JOBS / 'recorders.py'}:resuming"
    run(command("other"), tmp_path, *flags, input="\n")
    (earlier_release, *_) = sorted(tmp_path.glob("here/*.json"))
    fields = json.loads(earlier_release.read_text())
    earlier_release.write_text(json.dumps({k: x for k, x in fields.items() if k != "job"}))
    others = clips()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    with subprocess.Popen([*RUN, *flags, "--", *command()], **pipes) as first:
        first.stdout.readline()
        run(command(), tmp_path, *flags, input="\n")  # beside it, so another job
        first.communicate(b"\n")
    before = clips()
    run(command(), tmp_path, *flags, input="\n")
    changed = {job: steps for job, steps in clips().items() if sorted(steps) != sorted(before[job])}
    assert (len(before), others.keys() < before.keys()) == (4, True)
    ((job, steps),) = changed.items()
    assert job not in others
    assert sorted(steps) == [step + 70 for step in sorted(before[job])]


def test_a_restart_with_only_a_grid_goes_on_from_its_last_step(tmp_path):
    envs = 'gymnasium.make_vec("CartPole-v1", 1, "sync", render_mode="rgb_array")'
    for _ in range(2):
        run(script(f"play({envs}, 500)"), tmp_path, "--to", "here")
    assert [clip.step for clip in read_clips(tmp_path / "here")] == [0, 500]


def test_of_two_batches_that_are_closed_in_turn_only_the_training_leaves_its_last_steps(tmp_path):
    code = "a, b = play(hoppers(), 9), play(hoppers(), 3); a.close(); b.close()"
    run(script(code), tmp_path, "--recorder", SMALL)
    clips = read_clips(tmp_path, undrawn=True)
    assert [clip.tag for clip in clips if clip.event == "last"] == ["video"]


ISAAC_LAB_2 = """
import importlib.abc, importlib.machinery, sys

class Kit(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name.startswith("isaaclab"):
            return importlib.machinery.PathFinder.find_spec(name, path)

sys.meta_path.insert(0, Kit())
"""
ROBOTS = """
import gymnasium, numpy as np

class Robots(gymnasium.Env):
    num_envs, render_mode, observation_space = 2, "rgb_array", None
    def reset(self):
        return np.zeros(2), {}
    def step(self, action):
        return np.zeros(2), np.ones(2), np.zeros(2, bool), np.zeros(2, bool), {}
    def render(self):
        return np.full((16, 16, 3), 99, np.uint8)
"""


@pytest.mark.parametrize("package", ["isaaclab", "isaaclab_experimental"])
def test_it_attaches_to_an_env_that_isaac_sims_own_finder_imports(tmp_path, package):
    (tmp_path / package / "envs").mkdir(parents=True)
    (tmp_path / package / "envs/robots.py").write_text(ROBOTS)
    code = f"from {package}.envs.robots import Robots\nenv = Robots(); env.reset(); env.step(None)"
    done = run([sys.executable, "-c", ISAAC_LAB_2 + code], tmp_path)
    assert messages(done)[0].startswith("records Robots, a batch of 2")
    assert [clip.num_frames for clip in read_clips(tmp_path / "videos")] == [2]
