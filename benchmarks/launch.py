"""A step under `torchrec-video run`'s default, against the README's recipe and against none."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium
import torch

from benchmarks.causes import Robots
from benchmarks.measure import Row, seconds, summary
from benchmarks.watched import BEFORE, ONE_END_IN, against_the_first
from torchrec_video import Event, Recorder, Replay, read_clips
from torchrec_video.bench.timing import interleave

ROOT = Path(__file__).parents[1]
LEG = '<body pos="0.1 0 0"><joint/><geom size="0.05"/></body>'
MODEL = f"""<mujoco><worldbody><light pos="0 0 3"/>
<body><freejoint/><geom size="0.2"/>{LEG * 12}</body></worldbody></mujoco>"""
OBSERVATIONS = {"actor": 48, "critic": 72}  # as in mjlab's velocity task
TURN = 2000  # steps


class SimulatedRobots(Robots):
    """With what `Replay.mujoco` reads of mjlab."""

    def __init__(self, envs: int) -> None:
        import mujoco  # after TorchRL, as with OSMesa the other order crashes

        super().__init__(envs)
        self.observation = {name: torch.rand(envs, size) for name, size in OBSERVATIONS.items()}
        twist = SimpleNamespace(cfg=SimpleNamespace(debug_vis=False))
        self.command_manager.get_term = lambda name: twist
        self.sim = SimpleNamespace(
            mj_model=mujoco.MjModel.from_xml_string(MODEL),
            data=SimpleNamespace(qpos=self.qpos),
            expanded_fields=set(),
        )
        indexing = SimpleNamespace(root_body_id=1)
        self.scene.entities = {"robot": SimpleNamespace(indexing=indexing)}
        camera = {"azimuth": 90, "distance": 3, "elevation": -20, "fovy": None}
        picture = {"height": 240, "width": 320, "enable_shadows": 0, "enable_reflections": 0}
        origin = {"origin_type": SimpleNamespace(name="ASSET_ROOT"), "entity_name": "robot"}
        self.cfg = SimpleNamespace(viewer=SimpleNamespace(**camera, **picture, **origin))

    def reset(self) -> tuple[Any, ...]:
        return self.observation, {}

    def step(self, action: torch.Tensor) -> tuple[Any, ...]:
        return self.observation, *super().step(action)[1:]


class KnownRobots(SimulatedRobots, gymnasium.vector.VectorEnv):
    """Of a class that `run` attaches to."""

    def close(self) -> None:
        pass


def wait_for_drawing(folder: str) -> None:
    while len(read_clips(folder)) < len(read_clips(folder, undrawn=True)):
        time.sleep(0.5)


def job(envs: int, rounds: int) -> None:
    fell = Event("terms/termination", before=BEFORE, after=0, limit=2, per=10**9, name="fell")
    options = {"render": Replay.mujoco(), "event_trigger": fell, "data": ["action", "terms"]}
    folder, action = os.environ["TORCHREC_VIDEO_TO"], torch.rand(envs, 12)
    wrapped = Recorder(folder, "recipe", **options).wrap(SimulatedRobots(envs))
    ways = {"the README's recipe, its limit used up": wrapped, "run's default": KnownRobots(envs)}
    for env in ways.values():
        env.reset()
    turns = {
        name: lambda x=env: seconds(lambda: x.step(action), TURN) for name, env in ways.items()
    }
    interleave(turns, 1)
    wait_for_drawing(folder)
    print(json.dumps(against_the_first(interleave(turns, rounds), "recipe")))
    for env in ways.values():
        env.close()


def under_run(folder: str) -> list[str]:
    return [sys.executable, "-m", "torchrec_video", "run", "--to", folder, "--"]


def robots(envs: int, rounds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.launch", str(envs), str(rounds)]
        printed = subprocess.check_output([*under_run(folder), *command], cwd=ROOT, text=True)
        clips = read_clips(folder, undrawn=True)
        assert {clip.tag for clip in clips} == {"recipe", "events", "grid"}
    return json.loads(printed)


def hoppers(steps: int, rounds: int) -> list[Row]:
    """Time the same script with `run` and without. The two jobs take turns."""

    def start(command: list[str]) -> subprocess.Popen[str]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)

    def turn(job: subprocess.Popen[str]) -> float:
        print(file=job.stdin, flush=True)
        return float(job.stdout.readline())

    script = [sys.executable, "-m", "benchmarks.hoppers", str(steps)]
    with (
        tempfile.TemporaryDirectory() as folder,
        start(script) as alone,
        start([*under_run(folder), *script]) as recorded,
    ):
        turns = {"no recorder": lambda: turn(alone), "run's default": lambda: turn(recorded)}
        interleave(turns, 1)
        wait_for_drawing(folder)
        return against_the_first(interleave(turns, rounds), "none")


def cartpole(trainer: str, steps: int, rounds: int) -> list[Row]:
    """Time a training of about a minute, from building its env to its last update."""
    script = [sys.executable, "-m", "benchmarks.cartpole", trainer, str(steps)]

    def timed(command: list[str]) -> float:
        return float(subprocess.check_output(command, cwd=ROOT, text=True))

    def recorded() -> float:
        with tempfile.TemporaryDirectory() as folder:
            taken = timed([*under_run(folder), *script])
            assert len([clip for clip in read_clips(folder) if clip.tag == "grid"]) >= 2
        return taken

    samples = interleave({"no recorder": lambda: timed(script), "run's default": recorded}, rounds)
    rows = [{"who": who} | summary("s", times) for who, times in samples.items()]
    return [row | {"/ none": row["s"] / rows[0]["s"]} for row in rows]


def run_cartpole(quick: bool) -> dict[str, list[Row]]:
    jobs = {} if quick else {"ppo": 120_000, "reinforce": 240_000}
    return {f"CartPole under run, by {x}": cartpole(x, steps, 2) for x, steps in jobs.items()}


def run(quick: bool) -> dict[str, list[Row]]:
    envs, rounds = (2 * ONE_END_IN, 1) if quick else (4096, 11)
    tables = {f"A step under torchrec-video run, {envs} states": robots(envs, rounds)}
    if not quick:
        tables["Eight Hoppers under torchrec-video run"] = hoppers(500, 31)
    return tables


if __name__ == "__main__":
    job(*map(int, sys.argv[1:]))
