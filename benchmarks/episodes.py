"""What the table of episodes adds to the README's watched step, and `list` on a full table."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

from benchmarks.launch import SimulatedRobots
from benchmarks.measure import Row, seconds
from benchmarks.rough_robots import RoughRobots
from benchmarks.watched import BEFORE, ONE_END_IN, against_the_first
from torchrec_video import Event, Recorder, Replay, read_episodes
from torchrec_video.bench.timing import interleave
from torchrec_video.timeline.settings import Settings

TURN = 1000  # steps
# A child's peak memory begins at its parent's, so a small parent starts the command.
LIST = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "torchrec_video", "list", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def watching(folder: Path) -> Recorder:
    """Return the README's recorder, whose limit the first steps use up. It draws nothing."""
    fell = Event("terms/termination", before=BEFORE, after=0, limit=2, per=10**9, name="fell")
    options = {"render": Replay.mujoco(), "event_trigger": fell, "data": ["action", "terms"]}
    return Recorder(folder, keep=lambda clip: False, **options)


def watched_steps(folder: Path, envs: int, rounds: int) -> list[Row]:
    # No option turns the table off.
    with mock.patch.object(Settings, "saves_episodes", False):
        without = watching(folder / "without").wrap(RoughRobots(envs))
        without.reset()
    ways = {"no table": without}
    ways["the table, and a command"] = watching(folder / "flat").wrap(SimulatedRobots(envs))
    ways["and 12 factors"] = watching(folder / "rough").wrap(RoughRobots(envs))
    action = torch.rand(envs, 12)
    for env in list(ways.values())[1:]:
        env.reset()
    turns = {who: lambda x=env: seconds(lambda: x.step(action), TURN) for who, env in ways.items()}
    interleave(turns, 1)
    rows = against_the_first(interleave(turns, rounds), "none")
    for env in ways.values():
        env.close()
    assert not list((folder / "without").glob("*.episodes"))
    assert {"terrain", "seconds_since_push_robot"} <= read_episodes(folder / "rough").keys()
    return rows


def listing(folder: Path) -> list[Row]:
    """Time `list`. Its samples are bounded, so a longer run's table is no larger."""
    (table,) = folder.glob("*.episodes")
    episodes = read_episodes(folder)["weight"].sum()
    rows = []
    for arguments in [], ["--by", "terrain"], ["--by", "level", "--where", "step>=0"]:
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", LIST, folder, *arguments])
        row = {"list": " ".join(arguments), "seconds": time.perf_counter() - began}
        row["peak MB"] = int(printed.split()[-1]) / 1e3
        rows.append(row | {"table MB": os.path.getsize(table) / 1e6, "episodes": episodes})
    return rows


def run(quick: bool) -> dict[str, list[Row]]:
    envs, rounds = (2 * ONE_END_IN, 1) if quick else (4096, 99)
    with tempfile.TemporaryDirectory() as folder:
        steps = watched_steps(Path(folder), envs, rounds)
        return {
            f"The table of episodes in a watched step, {envs} states": steps,
            "list on that table": listing(Path(folder, "rough")),
        }
