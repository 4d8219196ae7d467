"""The examples about states, numbers and evaluation say what they promise."""

import runpy
import sys
from pathlib import Path

import pytest

from tests.kit import needs, slow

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
