"""Steps whose tensors are on a device, and the stand-in's account of them."""

import contextlib

import torch
from tensordict import TensorDict

from tests.cuda_stand_in.log import log
from torchrec_video import Bars, Camera, Draw, Heatmap, Label, Outcome, Plot

OPTIONS = {
    "plain": {},
    "chosen envs": {"envs": [3, 0, 2]},
    "everything": {
        "in_keys": [
            "pixels",
            Camera("floats", size=8),
            Camera("depth", kind="depth", crop=12),
            Camera("ids", kind="segmentation", size=32),
        ],
        "overlays": [Label("env", "return", "reward"), Outcome(), Plot()],
    },
    "the policy's": {
        "overlays": [Label("q"), Plot("q"), Bars("q"), Heatmap("q"), Draw(lambda *_: None, "q")],
    },
}


def step_data(envs, pictures="cuda", results="cuda"):
    """A step's results, in which no episode ends."""

    def ones(device, *shape, dtype=torch.float32):
        return torch.ones(envs, *shape, dtype=dtype, device=device)

    return TensorDict(
        pixels=ones(pictures, 16, 16, 3, dtype=torch.uint8),
        floats=ones(pictures, 3, 16, 16),
        depth=ones(pictures, 16, 16),
        ids=ones(pictures, 16, 16, dtype=torch.int32),
        reward=ones(results, 1),
        done=~ones(results, 1, dtype=torch.bool),
        terminated=~ones(results, 1, dtype=torch.bool),
        batch_size=[envs],
    )


def drive(recorder, data):
    """A step, a masked reset and a partial step."""
    policys = data.empty().set("q", data["reward"].expand(-1, 4))
    recorder._step(policys, data)
    recorder._reset(data.empty().set("_reset", data["done"]), data)
    recorder._step(policys.set("_step", ~data["done"].view(-1)), data)


def launches_of(step, steps):
    """The package's launches on each of so many steps."""
    launches = []
    for _ in range(steps):
        first = len(log.own_launches())
        step()
        launches.append(log.own_launches()[first:])
    return launches


def usual(launches):
    """Those of a step that sends no block to the host."""
    return sorted(launches, key=len)[len(launches) // 2]


@contextlib.contextmanager
def without_waits():
    log.clear()
    yield
    assert log.own_waits() == []
