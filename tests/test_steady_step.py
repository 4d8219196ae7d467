"""Ceilings on the Python calls and the device ops of a step in the middle of an episode."""

import functools
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

import torchrec_video
from tests.kit import Clock, Tape, run
from torchrec_video import Event, Label, Outcome, Plot, Recorder

PACKAGE = str(Path(torchrec_video.__file__).parent)
STATES = {
    "idle": {"step_trigger": False, "video_length": 9},
    "idle with overlays": {"episode_trigger": False, "overlays": [Label(), Outcome(), Plot()]},
    "watched": {"event_trigger": Event("terminated")},
    "recorded": {},
}
# The package's own calls, and the ops that are no views.
CEILINGS = {
    ("add", "idle"): (55, 0),
    ("add", "idle with overlays"): (65, 0),
    ("add", "watched"): (65, 1),
    ("add", "recorded"): (125, 2),
    ("wrap", "watched"): (80, 1),
    ("transform", "idle"): (75, 0),
    ("transform", "idle with overlays"): (105, 0),
    ("transform", "watched"): (105, 1),
    ("transform", "recorded"): (135, 1),
}


class Ops(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += not op.is_view
        return op(*args, **(kwargs or {}))


def steady_step(way, recorder):
    """A function that takes one step, with no work of the env's in it."""
    env = Clock([10**6] * 4, side=64)
    data = env.rand_action(run(env.append_transform(recorder) if way == "transform" else env, 1))
    after = env._step(data)
    if way == "transform":
        done = functools.partial(
            recorder._post_step_mdp_hooks, data.copy().set("next", after), data
        )
        return lambda: (env, recorder._inv_call(data), recorder._step(data, after), done())
    flags = {"reward": after["reward"][:, 0], "terminated": after["terminated"][:, 0]}
    if way == "wrap":
        results = after["pixels"], *flags.values(), after["done"][:, 0], {}
        env = SimpleNamespace(num_envs=4, auto_reset=True, step=lambda action: results)
        return functools.partial(recorder.wrap(env).step, data["action"])
    recorder.add(after["pixels"])
    return lambda: recorder.add(after["pixels"], **flags)


def calls_of(step):
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
    try:
        step()
    finally:
        sys.setprofile(None)
    return sum(code.co_filename.startswith(PACKAGE) for code in frames)


@pytest.mark.parametrize(("way", "state"), CEILINGS)
def test_a_steady_step_stays_under_its_ceilings(way, state):
    keys = "observation" if way == "wrap" else None
    with Recorder(Tape(), in_keys=keys, **STATES[state]) as recorder:
        step, calls, ops = steady_step(way, recorder), [], []
        for _ in range(6):  # the least leaves out a look for requests, and a new canvas
            recorder.flush()
            if state != "recorded":
                step()  # it begins a block
            calls.append(calls_of(step))
            recorder.flush()
            with Ops() as seen:
                step()
            ops.append(seen.count)
    most_calls, most_ops = CEILINGS[way, state]
    assert min(calls) <= most_calls
    assert min(ops) <= most_ops
