"""Random programs leave the same clips, numbers and counts on a GPU as on the CPU."""

import pytest
import torch

from tests.cuda_stand_in.log import log
from tests.cuda_stand_in.streams import behaviour
from tests.kit import rare
from tests.programs import Devices, play
from torchrec_video.timeline.blocks import block, block_steps

pytestmark = pytest.mark.cuda
WAYS = "add", "add_rollout", "wrap", "transform"


@pytest.mark.parametrize("seeds", [range(15), rare(range(15, 60))])
@pytest.mark.parametrize("way", WAYS)
def test_a_random_program_leaves_the_same_as_on_the_cpu(way, seeds, tmp_path, painted, monkeypatch):
    gpu, clips = f"cuda:{torch.cuda.device_count() - 1}", 0
    placings = [Devices(gpu, gpu), Devices("cpu", gpu), Devices(gpu, "cpu")]
    for seed in seeds:
        # A TorchRL env has one device.
        devices = placings[0 if way == "transform" else seed % 3]
        behaviour.lag = [1, 3, 50, 1][seed % 4]
        monkeypatch.setattr(block, "BLOCK_STEPS", [32, 2, 5, 32, 32][seed % 5])
        monkeypatch.setattr(block_steps, "SHORT_RUN", [24, 1, 1, 1, 1, 1, 24][seed % 7])
        outcomes = []
        for name, own in {"cpu": Devices("cpu", "cpu"), "gpu": devices}.items():
            painted.clear()
            folder = tmp_path / f"{seed} {name}"
            outcomes.append(play(seed + 2000, way, folder, own) | {"painted": sorted(painted)})
        expected, found = outcomes
        for name, part in expected.items():
            assert found[name] == part, (seed, name)
        clips += len(found["clips"])
    assert clips > len(seeds)
    assert 0 not in log.devices
