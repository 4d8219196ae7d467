"""Seeded random programs that use a recorder, and all that they leave behind."""

import json
import random
from typing import NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import Unbounded
from torchrl.envs import EnvBase

from tests.kit import SIDE, Tape, needs, warnings_as
from torchrec_video import Event, Label, Outcome, Plot, Recorder, Replay, Text, read_episodes
from torchrec_video.stored.counts import read_counts

RESTARTS = "same step", "next step", "when told"


class Devices(NamedTuple):
    """Where a program's pictures or states are, and where its other results are."""

    pictures: str
    results: str


class World:
    """A batch that reuses its buffers. A picture or state is the env, its episode and its step."""

    def __init__(self, seed, envs, restarts, has_states, devices=None):
        self.devices, self.buffers = devices, {}
        self.random, self.restarts = np.random.default_rng(seed), restarts
        self.ending = self.random.choice([0.01, 0.08, 0.3])
        self.clock = np.zeros((envs, 3), np.uint8)
        self.clock[:, 0] = np.arange(envs) + 1
        self.shown = np.zeros((envs, 3) if has_states else (envs, SIDE, SIDE, 3), np.uint8)
        self.over, self.low = np.zeros(envs, bool), np.zeros(envs, bool)
        self.results = {
            name: np.zeros(envs, kind)
            for names, kind in (("reward height", "f4"), ("terminated truncated won low", bool))
            for name in names.split()
        }

    def choose_form(self, choose):
        """What turns each of its arrays into that which the recorder gets."""
        form = choose([np.asarray, torch.from_numpy])
        return self.in_buffer if self.devices else form

    def tensor(self, array):
        devices = self.devices or Devices("cpu", "cpu")
        device = devices.pictures if array.dtype == np.uint8 else devices.results
        return torch.tensor(array).to(device, non_blocking=True)

    def in_buffer(self, array):
        """Each of its own arrays has one tensor, which it reuses."""
        tensor = self.tensor(array)
        if any(array is own for own in (self.shown, *self.results.values())):
            return self.buffers.setdefault(id(array), tensor).copy_(tensor)
        return tensor

    def reset(self, mask=True):
        self.clock[mask & (self.clock[:, 2] > 0), 1] += 1
        self.clock[mask & np.ones_like(self.over), 2] = 0
        self.over &= ~np.array(mask)
        return self.draw()

    def draw(self):
        self.shown[:] = self.clock if self.shown.ndim == 2 else self.clock[:, None, None]
        return self.shown

    def step(self, reset=None):
        """Returns the terminal pictures. `shown` and `results` have the rest."""
        moved, draws = ~self.over, self.random.random((6, len(self.over)))
        if self.restarts == "next step":
            self.reset(self.over.copy())
        self.clock[moved, 2] += 1
        self.low ^= draws[0] < 0.1
        new = {
            "reward": draws[1] * moved * 10.0 ** self.random.integers(-9, 9),
            "terminated": (draws[2] < self.ending) & moved | self.over,
            "truncated": (draws[3] < self.ending / 2) & moved,
            "won": draws[4] < 0.1,
            "height": draws[5],
            "low": self.low,
        }
        for name, column in new.items():
            self.results[name][:] = column
        self.over = self.results["terminated"] | self.results["truncated"]
        terminal = self.draw().copy()
        if self.restarts == "same step" and self.over.any():
            (reset or self.reset)(self.over.copy())
        return terminal


class Added:
    def __init__(self, world, recorder, choose):
        self.world, self.recorder = world, recorder
        self.form = world.choose_form(choose)
        self.flag_type = choose([bool, bool, np.float32])

    def reset(self, mask=None):
        shown = self.form(self.world.reset(True if mask is None else mask))
        self.recorder.add(shown, first=mask)

    def call(self):
        world, form = self.world, self.form
        world.step()
        values = {name: form(column) for name, column in world.results.items()}
        call = {"frames": form(world.shown), "reward": values.pop("reward")}
        for name in ("terminated", "truncated"):
            call[name] = form(world.results[name].astype(self.flag_type, copy=False))
            del values[name]
        if world.restarts == "same step":
            call["first"] = form(world.results["terminated"] | world.results["truncated"])
        action = form(world.clock.astype("f4") * 2)
        return call | {"values": values, "policy_values": {"action": action}}

    def steps(self, count):
        for _ in range(count):
            self.recorder.add(**self.call())


class AddedCopies(Added):
    """Like a rollout, it keeps the picture before the one that a clip begins with."""

    def __init__(self, world, recorder, choose):
        super().__init__(world, recorder, choose)
        shared = self.form
        self.form = lambda array: shared(array.copy())


class AddedAtOnce(AddedCopies):
    def steps(self, count):
        self.recorder.add_rollout(**self.stacked([self.call() for _ in range(count)]))

    def stacked(self, items):
        if isinstance(items[0], dict):
            return {name: self.stacked([item[name] for item in items]) for name in items[0]}
        return torch.stack(items) if torch.is_tensor(items[0]) else np.stack(items)


class Simulator:
    def __init__(self, world, form, gives_final):
        self.world, self.form, self.gives_final = world, form, gives_final
        self.num_envs = len(world.over)
        modes = dict(zip(RESTARTS, ("SameStep", "NextStep", "Disabled"), strict=True))
        self.metadata = {"autoreset_mode": modes[world.restarts]}

    def reset(self, reset_mask=None):
        return self.form(self.world.reset(True if reset_mask is None else reset_mask)), {}

    def _reset_idx(self, mask):
        self.world.reset(mask)

    def step(self, action):
        terminal = self.world.step(self._reset_idx)
        info = {name: self.form(column) for name, column in self.world.results.items()}
        own = [info.pop(name) for name in ("reward", "terminated", "truncated")]
        if self.gives_final and self.world.restarts == "same step":
            info["final_obs"] = self.form(terminal)
        return self.form(self.world.shown), *own, info


class Wrapped:
    def __init__(self, world, recorder, choose):
        self.world, self.form = world, world.choose_form(choose)
        self.env = recorder.wrap(Simulator(world, self.form, choose([False, False, True])))

    def reset(self, mask=None):
        self.env.reset(reset_mask=mask)

    def steps(self, count):
        for _ in range(count):
            self.env.step(self.form(self.world.clock.astype("f4") * 2))


class TorchEnv(EnvBase):
    def __init__(self, world):
        envs = len(world.over)
        super().__init__(batch_size=[envs], device=world.devices and world.devices.results)
        self.world, self._torchrl_native_autoreset = world, world.restarts == "same step"
        self.observation_spec["observation"] = Unbounded(
            world.shown.shape, self.device, torch.uint8
        )
        self.action_spec = Unbounded((envs, 3))

    def _reset(self, tensordict):
        mask = None if tensordict is None else tensordict.get("_reset", None)
        shown = self.world.reset(True if mask is None else mask.cpu().numpy()[:, 0])
        return TensorDict(observation=self.world.tensor(shown), batch_size=self.batch_size)

    def _step(self, tensordict):
        self.world.step()
        data = {name: self.world.tensor(x[:, None]) for name, x in self.world.results.items()}
        data["done"] = data["terminated"] | data["truncated"]
        data["observation"] = self.world.tensor(self.world.shown)
        return TensorDict(data, self.batch_size)

    def _set_seed(self, seed):
        pass


class Transformed:
    def __init__(self, world, recorder, choose):
        if world.restarts == "same step":
            needs("torchrl", "0.12")
        self.world, self.env = world, TorchEnv(world).append_transform(recorder)

    def reset(self, mask=None):
        if mask is None:
            self.data = self.env.reset()
        elif self.world.restarts == "when told":
            self.data = self.env.reset(self.data.set("_reset", self.world.tensor(mask[:, None])))

    def steps(self, count):
        for _ in range(count):
            self.data["action"] = self.world.tensor(self.world.clock.astype("f4") * 2)
            if self.world.restarts == "same step":
                self.data = self.env.step_and_maybe_reset(self.data)[1]
            else:
                self.data = self.env.step_mdp(self.env.step(self.data))


WAYS = {
    "add": Added,
    "add copies": AddedCopies,
    "add_rollout": AddedAtOnce,
    "wrap": Wrapped,
    "transform": Transformed,
}


def options_of(choose, has_states, calls, has_env):
    def is_low(step):
        calls.append("when")
        return step["low"]

    def causes(step):
        calls.append("causes")
        return {"low": step["low"], "won": step["won"], **step["terms"]["termination"]}

    def is_due(step):
        calls.append(step)
        return step % period == period - 1

    def event(when, name):
        lengths = {"before": choose([0, 3, 40]), "after": choose([0, 0, 4])}
        return Event(when, name=name, limit=choose([1, 2]), per=choose([None, 25, 999]), **lengths)

    period = choose([7, 45])
    fell, low = event("terminated", "fell"), event(is_low, "low")
    why = event(choose([causes, "terms/termination"]), "why")
    options = {
        "event_trigger": choose([None, fell, why, low, [fell, low], [why, low]]),
        "data": choose([(), "action", ["action", "height", "observation"], "h*", ["terms", "h*"]]),
        "success": choose([None, "won"]),
        "info": choose([None, None, {"height": "height"}]),
        "envs": choose([None, None, 2, [2, 0]]),
        "skip": choose([1, 1, 2]),
        "fps": 10,
    }
    if options["event_trigger"] is None or choose([False, False, True]):
        options["step_trigger"] = is_due
        options |= choose([{}, {"video_length": 3}, {"per_episode": True}])
    if has_env and choose([False, True]):
        options["values"] = lambda env: {"hour": env.world.clock.astype("f4")}
    if has_states:
        state = choose([None, lambda env: env.world.clock]) if has_env else None
        return options | {"render": Replay(state=state)}
    shown = [Label("env", "episode", "step", "return", "height"), Outcome()]
    overlays = choose([[], shown, shown, [Plot(), Outcome()], [Label("action"), Text(key="won")]])
    return options | {"in_keys": "observation", "overlays": overlays, "format": "gif"}


def play(seed, way, folder, devices=None):
    """Run a program. Returns what it saw on the way, the files' contents and the videos."""
    generator, calls, seen = random.Random(seed), [], []
    choose = generator.choice
    has_states = choose([False, True])
    restarts = choose(RESTARTS[::2] if way == "transform" else RESTARTS)
    world = World(seed, choose([3, 6]), restarts, has_states, devices)
    tape, options = Tape(), options_of(choose, has_states, calls, "add" not in way)
    with (
        warnings_as("always", record=True) as caught,
        Recorder(folder if has_states else [folder, tape], **options) as recorder,
    ):
        loop = WAYS[way](world, recorder, choose)
        moves = {
            "reset": loop.reset,
            "reset some": lambda: loop.reset(world.over | (world.random.random() < world.ending)),
            "start": lambda: recorder.start(length=choose([None, 2])),
            "pause": lambda: setattr(recorder, "enabled", False),
            "stats": lambda: seen.append(counts_of(recorder.stats)),
            "checkpoint": lambda: seen.append(recorder.state_dict()["counters"].tolist()),
            "flush": recorder.flush,
            "dump": recorder.dump,
        }
        loop.reset()
        for _ in range(7):
            loop.steps(choose([1, 2, 9, 40]))
            recorder.enabled = True
            moves[choose([*moves, "reset some", "reset some"])]()
        moves["stats"](), moves["checkpoint"]()
    # Only a step that goes by itself finds contradictions among the envs that are not recorded.
    warned = [] if options["envs"] else sorted({str(warning.message) for warning in caught})
    videos = sorted(video.numpy().tobytes() for video in tape.videos)
    return {"seen": seen, "calls": sorted(map(str, calls)), "warned": warned} | {
        "clips": contents(folder),
        "videos": videos,
        "episodes": {name: str(x.tolist()) for name, x in read_episodes(folder).items()},
        "counts": [
            x._replace(time=0, times=None)
            for file in folder.glob("*.csv")
            for x in read_counts(file)
        ],
    }


def counts_of(stats):
    return stats.events, stats.events_missed, stats.counts


def contents(folder):
    """Each clip's sidecar and numbers, whichever order they were opened in."""
    clips = []
    for file in folder.rglob("*.json"):
        sidecar = json.loads(file.read_text())
        clip = {name: sidecar.get(name) for name in FIELDS}
        if file.with_suffix(".npz").exists():
            with np.load(file.with_suffix(".npz")) as arrays:
                clip |= {name: str((x.dtype, x.tolist())) for name, x in sorted(arrays.items())}
        clips.append(clip)
    return sorted(clips, key=str)


FIELDS = (
    *("step", "env", "event", "cause", "event_frame", "num_frames", "complete", "episode", "info"),
    *("episode_return", "episode_length", "terminated", "truncated", "success"),
)
