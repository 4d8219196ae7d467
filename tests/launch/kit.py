"""Starting jobs as a user does, with `torchrec-video run` and without it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

from torchrec_video import read_clips, redraw

JOBS = Path(__file__).with_name("jobs")
RUN = [sys.executable, "-m", "torchrec_video", "run"]
# Software drawing is slow, and a job's end waits for only ten seconds of it.
SMALL = f"{JOBS / 'recorders.py'}:small"
_OPENGL = "MUJOCO_GL", "PYOPENGL_PLATFORM"
_START = """
import gymnasium

def play(envs, steps):
    envs.reset(seed=0), envs.action_space.seed(1)
    for _ in range(steps):
        envs.step(envs.action_space.sample())
    return envs

def hoppers(count=2):
    return gymnasium.make_vec("Hopper-v5", count, "sync")
"""


def script(*parts):
    return [sys.executable, "-c", "\n".join([_START, *map(textwrap.dedent, parts)])]


def job(name, *arguments):
    return [sys.executable, str(JOBS / f"{name}.py"), *arguments]


def job_variables():
    """With no `MUJOCO_GL`: under `osmesa`, a script that loads MuJoCo before triton crashes."""
    variables = {name: x for name, x in os.environ.items() if name not in _OPENGL}
    return variables | {"OMP_NUM_THREADS": "1"}


def finish(command, folder, code=0, variables=(), **options):
    environment = job_variables() | dict(variables)
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def run(command, folder, *flags, **options):
    return finish([*RUN, *flags, "--", *command], folder, **options)


def messages(done):
    """Without the one about drawing, which comes only on a busy machine."""
    start = "torchrec-video: "
    found = [line.partition(start)[2] for line in done.stderr.splitlines() if start in line]
    return [message for message in found if "no time left to draw" not in message]


def weights_in(done):
    found = sorted(line for line in done.stdout.splitlines() if line.startswith("weights"))
    assert found
    return found


def checkpoint_in(folder):
    """The weights that rsl_rl saved after its second iteration."""
    (file,) = folder.glob("logs/**/model_1.pt")
    saved = torch.load(file, weights_only=False)
    return [
        x.tolist() for name in ("actor", "critic") for x in saved[f"{name}_state_dict"].values()
    ]


def drawn(folder):
    """What the end of the job has left is drawn too, as its message would advise."""
    redraw(folder)
    return read_clips(folder)


def trained_alike(train, folder, first_message):
    """The clips by tag, of an rsl_rl job that must learn the same under `run` as without it."""
    plain, recorded = folder / "plain", folder / "recorded"
    plain.mkdir(), recorded.mkdir()
    finish(train, plain)
    done = run(train, recorded)
    assert checkpoint_in(recorded) == checkpoint_in(plain)
    assert messages(done)[0].startswith(first_message)
    assert not any("fail" in message for message in messages(done))
    return {clip.tag: clip for clip in drawn(recorded / "videos") if clip.event != "last"}
