"""The examples about states, numbers and evaluation say what they promise."""

import runpy
import sys
from pathlib import Path

import pytest

from tests.kit import decode, needs, slow

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("find_nan", "step 31.\nThe action before it was [nan], from a gain of nan."),
        slow("own_draw", "_fell.mp4"),
        slow("collector_states", "_fell.mp4"),
        slow("hopper_falls", "_fell.mp4"),
        slow("evaluate 1", "early: 0 of 2 succeed\ntrained: 2 of 2 succeed"),
    ],
)
def test_example(name, expected, tmp_path, monkeypatch, capsys):
    needs("gymnasium", "1.1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", name.split())
    runpy.run_path(str(EXAMPLES / f"{sys.argv[0]}.py"), run_name="__main__")
    assert expected in capsys.readouterr().out


@pytest.mark.slow
def test_the_figures_example_makes_slow_motion_and_poses(tmp_path, monkeypatch):
    pytest.importorskip("mujoco"), needs("gymnasium", "1.1")
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "figures.py"))
    example["make_figures"](clip := example["hoppers_fall"](), "reward", size=(72, 128))
    assert len(decode(tmp_path / "videos/figures/slow.mp4")) == 4 * clip.num_frames
    assert (tmp_path / "videos/figures/poses.png").read_bytes()[1:4] == b"PNG"
