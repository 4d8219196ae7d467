import gc
import math
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
import wrapt
from hypothesis import HealthCheck, Phase, settings

from tests.kit import HAS_TORCHCODEC
from torchrec_video.compose.overlays.label import LabelPanel
from torchrec_video.compose.overlays.painter import Painter
from torchrec_video.timeline import backpressure

settings.register_profile(
    "seeded",
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=30)
settings.load_profile("seeded")

STAND_IN = "tests.cuda_stand_in.plugin"

# `make test-sims` names the first, each in its own venv. The jobs are scripts.
collect_ignore = ["sims", "launch/jobs", "cuda_stand_in"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    has_stand_in = config.pluginmanager.has_plugin(STAND_IN)
    can_run = {
        "cuda": torch.cuda.is_available(),
        "card": torch.cuda.is_available() and not has_stand_in,
        "stand_in": has_stand_in,
    }
    for item in items:
        if "browser" in getattr(item, "fixturenames", ()):
            item.add_marker("browser")
        for marker in item.iter_markers():
            if not can_run.get(marker.name, True):
                item.add_marker(pytest.mark.skip(f"is marked {marker.name}"))
                break


@wrapt.when_imported("dm_control._render.base")
def keep_dm_controls_contexts(module):
    """When the garbage collector frees one, it may wait for ever on a thread that has ended."""
    module.ContextBase.__del__ = lambda context: None


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that torch has imported


@pytest.fixture(autouse=True)
def no_warning_about_waiting(monkeypatch):
    """Or the warnings that a test sees would depend on how busy the machine is."""
    monkeypatch.setattr(backpressure, "_WAITING_SECONDS", math.inf)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["torchcodec", "av"])
def backend(request):
    if request.param == "torchcodec" and not HAS_TORCHCODEC:
        pytest.skip("torchcodec does not load")
    return request.param


@pytest.fixture
def written(monkeypatch):
    """The words of each tile of each frame, as they are drawn."""
    frames, words = [], LabelPanel.words

    def spy(labels, values, *arguments):
        found = words(labels, values, *arguments)
        cells = range(len(values["env"]))
        frames.append([" ".join(word.name + word.values[n] for word in found) for n in cells])
        return found

    monkeypatch.setattr(LabelPanel, "words", spy)
    return frames


@pytest.fixture
def painted(monkeypatch):
    """The values of each frame's overlays, which are too small to read in these pictures."""
    frames, draw = [], Painter.paint

    def noted(painter, canvas, group, values):
        shown = {str(name): np.asarray(x).tolist() for name, x in values.items()}
        if "success" in values:  # it shows only on the border of an outcome
            shown["success"] = (values["success"] & (values["outcome"] != 0)).tolist()
        kept = sorted(
            (name.partition(" at 0x")[0], x) for name, x in shown.items() if "Saved" not in name
        )
        frames.append(str(kept))
        draw(painter, canvas, group, values)

    monkeypatch.setattr(Painter, "paint", noted)
    return frames


@pytest.fixture
def display(monkeypatch):
    """A virtual screen of 800x600."""
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    reading, writing = os.pipe()
    command = ["Xvfb", "-displayfd", str(writing), "-screen", "0", "800x600x24", "-nolisten", "tcp"]
    server = subprocess.Popen([*command, "-noreset"], pass_fds=[writing], stderr=subprocess.DEVNULL)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        name = f":{pipe.readline().strip()}"
    monkeypatch.setenv("DISPLAY", name)
    yield name
    server.terminate()
    try:
        server.wait(5)
    except subprocess.TimeoutExpired:  # it can miss a signal that comes as it starts
        server.kill()
        server.wait()
