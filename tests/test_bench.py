"""`torchrec-video bench`. `tests/cuda/test_wheel.py` runs it from a wheel, on CUDA."""

import pytest
import torch

from torchrec_video.bench import report, timing, ways, workload
from torchrec_video.bench.timing import Timing
from torchrec_video.cli import main

SMALL = ["bench", "--envs", "4", "--size", "16"]


@pytest.fixture(autouse=True)
def short_clips(monkeypatch):
    monkeypatch.setattr(workload, "_MOST_FRAMES", 8)


def test_without_a_gpu_it_says_so_and_gives_the_cpus_rows(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(SMALL) == 0
    sizes, gpu, versions, _, _, ours, theirs, _, advice = capsys.readouterr().out.splitlines()
    assert sizes.startswith("4 envs with 1 camera of 16x16, uint8")
    assert ("no CUDA GPU" in gpu, "torchrl 0." in versions) == (True, True)
    assert (ours.startswith(ways.ON_CPU), theirs.startswith(ways.TORCHRL)) == (True, True)
    assert f"costs {ours.split()[-3]} ms" in advice


def test_sizes_that_do_not_fit_are_refused_before_anything_is_allocated(monkeypatch, capsys):
    monkeypatch.setattr(timing, "make_steps", None)
    assert main(["bench", "--envs", "1000000", "--size", "1080x1920"]) == 1
    assert "GB free. Lower --envs, --size or --cameras." in capsys.readouterr().err


def test_a_failure_of_torchrls_recorder_costs_only_its_row(monkeypatch, capsys):
    monkeypatch.setattr(ways.VideoRecorder, "_step", lambda *_: __import__("no_encoder"))
    assert main(SMALL) == 0
    assert "failed: No module named 'no_encoder'" in capsys.readouterr().out


@pytest.mark.cuda
def test_nothing_is_timed_if_the_devices_give_other_frames(monkeypatch, capsys):
    def step(take, data):
        take.recorder._step(data, data.apply(lambda x: x.cpu() // 2) if take.copies_first else data)

    monkeypatch.setattr(ways._Ours, "step", step)
    assert main(SMALL) == 1
    assert "The GPU's frames differ from the CPU's" in capsys.readouterr().err


@pytest.mark.parametrize(("on_gpu", "start"), [(1, "Leave"), (2.1, "Leave"), (3, "Copy")])
def test_the_advice_is_to_copy_first_only_if_that_is_clearly_faster(on_gpu, start):
    timings = [Timing(ways.ON_GPU, on_gpu, 0, 99), Timing(ways.COPY_FIRST, 2, 0, 99)]
    assert report.advice(timings).startswith(start)
