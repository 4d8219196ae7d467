"""Random programs give the same files with this code as with the released code."""

import contextlib
import importlib
import io
import json
import os
import random
import re
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torchrl.envs import StepCounter

import torchrec_video
from tests.adapters.test_reference_model import Adding
from tests.kit import Clock, ReusingClock, Tape, decode, gym_vector, vector, warnings_as

NOT_COMPARED = "created_ns", "ended_ns", "base_tag", "requested", "split"
RELEASE = "8740e21"
WAYS = ["plain", "reused", "native", "vector", "stored", "array", "function", "wrap"]


def load_released(folder):
    """The released package, under the name `released`."""
    command = ["git", "archive", RELEASE, "torchrec_video"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    package = (folder / "torchrec_video").rename(folder / "released")
    name = re.compile(r"(?<=from )torchrec_video|torchrec_video(?=::)")
    for file in package.rglob("*.py"):
        file.write_text(name.sub("released", file.read_text()))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("released")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return load_released(tmp_path_factory.mktemp("released"))


def options_of(package, chance, way, count):
    pick, holds = chance.choice, random.Random(chance.random())
    options = {
        "per_episode": pick([False, True]),
        "episode_trigger": pick([None, None, False, 1, 2]),
        "step_trigger": pick([None, None, False, 2, 5]),
        "video_length": pick([None, None, 1, 2, 4]),
        "skip": pick([1, 1, 2, 3]),
        "envs": pick([None, None, [count - 1, 0]]),
        "step": pick([None, "frames", "dump"]),
        "fps": 4,
        "in_keys": package.Camera("pixels", size=64),
        "render": way in ("plain", "native", "vector", "wrap") and pick([False, True]),
        "info": pick([None, {"paid": "reward"}]),
    }

    def when(results):
        return torch.tensor([holds.random() < 0.3 for _ in range(count)])

    options["event_trigger"] = [
        package.Event(when, before=pick(range(5)), after=pick(range(4)), limit=pick([1, 3]), name=n)
        for n in "ab"[: pick([0, 0, 1, 2])]
    ]
    overlays = [package.Label("env", "episode", "step", "return"), package.Outcome()]
    overlays += [package.Label("reward", "action"), package.Text([*"xyz"[:count]])]
    # A Plot in a clip from the history begins at that clip's first frame. And clips that overlap
    # share a scale, which follows the order in which their frames are painted.
    scaled = [package.Plot(), package.Plot("action"), package.Bars("action")]
    overlays += [] if options["event_trigger"] else scaled
    options["overlays"] = chance.sample(overlays, pick([0, 0, 1, 2, 4]))
    return options


class TorchRL:
    def __init__(self, env, chance, is_plain):
        self.env, self.chance, self.is_plain, self.steps = env, chance, is_plain, []

    def reset(self, mask=None):
        if mask is None or not self.is_plain:
            self.state = self.env.reset()
            return
        request = self.state.clone().set("_reset", torch.tensor(mask).view(-1, 1))
        self.state = self.env.reset(request).exclude("_reset")

    def step(self, mask=None):
        action = self.env.action_spec.zero()
        if action.is_floating_point():
            action += self.chance.choice([0.25, 1])
        self.state["action"] = action
        if mask is not None and self.is_plain:
            self.state["_step"] = torch.tensor(mask)
        transition, state = self.env.step_and_maybe_reset(self.state)
        self.state = state.exclude("_step")
        self.steps.append(transition.exclude("_step").clone())


class Gym:
    def __init__(self, env, chance, mode, count):
        self.env, self.chance, self.mode, self.count = env, chance, mode, count

    def reset(self, mask=None):
        self.env.reset(options=None if mask is None else {"reset_mask": np.array(mask)})

    def step(self, mask=None):
        envs = getattr(self.env, "envs", self.env).unwrapped
        self.env.step(np.array([self.chance.choice([0, 1]) for _ in range(self.count)]))
        if self.mode == "DISABLED" and envs._terminations.any():
            self.reset(envs._terminations.tolist())


def play(package, seed, folder):
    chance = random.Random(seed)
    pick, count = chance.choice, chance.choice([2, 3])
    way, mode = pick(WAYS), pick(["NEXT_STEP", "SAME_STEP", "DISABLED"])
    options = options_of(package, chance, way, count)
    # After an episode of one step, the released history could show a later episode's picture.
    shortest = 2 if options["event_trigger"] else 1
    lengths = [[chance.randint(shortest, 7) for _ in range(3)] for _ in range(count)]
    recorder = package.Recorder([folder, tape := Tape()], format="png", **options)
    if way in ("array", "function", "wrap"):
        envs = gym_vector(lengths, mode)
        env = recorder.wrap(envs) if way == "wrap" else Adding(envs, recorder, mode, way)
        loop = Gym(env, chance, mode, count)
    else:
        kind = ReusingClock if way == "reused" else Clock
        env = vector(lengths, mode) if way == "vector" else kind(lengths, native=way == "native")
        env = env if way == "stored" else env.append_transform(recorder)
        if way in ("plain", "native", "stored") and pick([False, True]):
            env = env.append_transform(StepCounter(4))
        loop = TorchRL(env, chance, way == "plain")
    dumps, moves = [], [(way, mode, lengths, options)]
    rare = ["reset", "some reset", "some step", "start", "dump", "flush", "pause", "close"]
    if options["event_trigger"]:  # the release missed an episode's event if it began in a pause
        rare.remove("pause")
    rare = chance.sample(rare, pick([0, 1, 2, 4]))
    with contextlib.suppress(ZeroDivisionError), recorder:
        loop.reset()
        for _ in range(chance.randint(4, 24)):
            move = pick(rare) if rare and chance.random() < 0.3 else "step"
            mask = [pick([False, True]) for _ in range(count)]
            mask = mask if move.startswith("some") and any(mask) else None
            moves.append((move, mask))
            if move.endswith(("step", "reset")):
                getattr(loop, move.split()[-1])(mask)
            elif move == "start":
                recorder.start("now", length=pick([None, 1, 3]))
            elif move == "dump":
                dumps.append({clip.path.name for clip in recorder.dump(pick([None, "x"]), 7)})
            elif move == "pause":
                recorder.enabled = not recorder.enabled
            else:
                getattr(recorder, move)()
        if way == "stored" and loop.steps:
            recorder(torch.stack(loop.steps, 1).refine_names(None, "time"))
        1 / pick([0, 1])
    dumps.append({clip.path.name for clip in recorder.dump()})
    sidecars = [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]
    if any(isinstance(overlay, package.Outcome) for overlay in options["overlays"]):
        # In the release, a triggered clip that opened took the borders off the history's grids.
        is_grid = [options["event_trigger"] and x["env"] is None for x in sidecars]
        shown = [x for x, grid in zip(sidecars, is_grid, strict=True) if not grid]
    else:
        shown = sidecars
    return moves, {
        "sidecars": [fields | dict.fromkeys(NOT_COMPARED) for fields in sidecars],
        "frames": [decode(folder / fields["path"]).numpy().tobytes() for fields in shown],
        "dumps": dumps,
        "logged": sorted(tape.calls),
        "events": (recorder.stats.events, recorder.stats.events_missed),
        "counters": recorder.state_dict()["counters"].tolist(),
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", 200))))
def test_a_random_program_gives_the_released_clips(released, seed, tmp_path):
    with warnings_as("ignore"):
        moves, then = play(released, seed, tmp_path / "then")
        _, now = play(torchrec_video, seed, tmp_path / "now")
    assert [name for name in then if now[name] != then[name]] == [], moves
