"""From a wheel, outside the checkout, the example and `bench` give the CPU's frames on CUDA."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torchrec_video import read_clips

pytestmark = pytest.mark.stand_in
ROOT = Path(__file__).parents[2]
ON_STAND_IN = "-m", "tests.cuda_stand_in"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the installed wheel and the stand-in."""
    source, site = map(tmp_path_factory.mktemp, ("source", "site"))
    shutil.copytree(ROOT / "torchrec_video", source / "torchrec_video")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", *offline, "-w", source / "dist", source], check=True)
    subprocess.run([*pip, "install", *offline, "-t", site, *source.glob("dist/*")], check=True)
    shutil.copytree(ROOT / "tests/cuda_stand_in", site / "tests/cuda_stand_in")
    (site / "tests/__init__.py").touch()
    return site


def python(site, folder, *arguments):
    folder.mkdir(exist_ok=True)
    variables = os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(folder), "MUJOCO_GL": ""}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=variables, text=True
    )


def test_the_example_gives_the_cpus_frames(site, tmp_path):
    example = (ROOT / "examples/torch_env.py").read_text().replace("range(120)", "range(6)")
    start = "import torch, torchrec_video; torch.manual_seed(0); print(torchrec_video.__file__)\n"
    (script := tmp_path / "example.py").write_text(start + example)
    for name, arguments in {"cuda": ON_STAND_IN, "cpu": ()}.items():
        printed = python(site, tmp_path / name, *arguments, script)
        assert printed.startswith(str(site))
        assert f"Composed on {name}" in printed
    on_cuda, on_cpu = (read_clips(tmp_path / name)[0].frames() for name in ("cuda", "cpu"))
    assert (len(on_cuda), on_cuda.float().std() > 10) == (7, True)
    assert torch.equal(on_cuda, on_cpu)


def test_bench_compares_the_devices_and_leaves_no_file(site, tmp_path):
    sizes = "--envs", "4", "--size", "16x24", "--cameras", "2", "--dtype", "float32"
    command = *ON_STAND_IN, site / "bin/torchrec-video", "bench", *sizes, "--json"
    report = json.loads(python(site, tmp_path, *command))
    on_gpu, copy_first, torchrls = report["ways"]
    assert (report["gpu"], report["versions"]["torch"]) == (
        "a stand-in for CUDA",
        torch.version.__version__.partition("+")[0],
    )
    assert (on_gpu["bus_bytes"], copy_first["bus_bytes"]) == (
        4 * 2 * 16 * 24 * 3,
        4 * 2 * 16 * 24 * 12,
    )
    assert all(way["frames_a_second"] > 0 for way in (on_gpu, copy_first, torchrls))
    assert [x for x in tmp_path.rglob("*") if x.is_file()] == []
