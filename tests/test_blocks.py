"""Steps that go into blocks give the clips, numbers and counts of steps that go one by one."""

import random

import numpy as np
import pytest

from tests.kit import slow
from tests.programs import play
from torchrec_video.compose.overlays.painter import Painter
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline import block, history, timeline


@pytest.fixture
def painted(monkeypatch):
    """The values of each frame's overlays, which are too small to read in these pictures."""
    frames, draw = [], Painter.draw

    def noted(painter, canvas, group, values):
        shown = {str(name): np.asarray(x).tolist() for name, x in values.items()}
        if "success" in values:  # it shows only on the border of an outcome
            shown["success"] = (values["success"] & (values["outcome"] != 0)).tolist()
        kept = sorted(
            (name.partition(" at 0x")[0], x) for name, x in shown.items() if "Saved" not in name
        )
        frames.append(str(kept))
        draw(painter, canvas, group, values)

    monkeypatch.setattr(Painter, "draw", noted)
    return frames


def as_on_a_gpu(monkeypatch, seed):
    """Copies arrive at random, and nothing is read before its block is full."""
    arrivals = random.Random(seed)
    monkeypatch.setitem(history.LATE_STEPS, "cpu", 3)
    monkeypatch.setattr(HostCopy, "has_arrived", lambda _: arrivals.random() < 0.2)
    monkeypatch.setattr(block, "_is_on_host", lambda kind: False)


def outcome(seed, way, folder, painted):
    painted.clear()
    return play(seed, way, folder) | {"painted": sorted(painted)}


@pytest.mark.parametrize("seeds", [range(6), slow(range(6, 40))])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("way", ["add", "add_rollout", "wrap", "transform"])
def test_random_programs_leave_the_same_with_blocks_and_without(
    way, is_late, seeds, tmp_path, monkeypatch, painted
):
    clips = 0
    for seed in (seed + 1000 * is_late for seed in seeds):
        with monkeypatch.context() as patch:
            patch.setattr(timeline, "USES_BLOCKS", False)
            expected = outcome(
                seed, way.replace("_rollout", " copies"), tmp_path / f"{seed}a", painted
            )
        with monkeypatch.context() as patch:
            patch.setattr(block, "BLOCK_STEPS", [2, 5, 32][seed % 3])
            if is_late:
                as_on_a_gpu(patch, seed)
            found = outcome(seed, way, tmp_path / f"{seed}b", painted)
        for name, part in expected.items():
            assert found[name] == part, (seed, name)
        clips += len(found["clips"])
    assert clips > len(seeds)
