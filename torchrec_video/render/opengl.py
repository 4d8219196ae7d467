"""Finding an OpenGL for MuJoCo on a machine with no screen."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys

# PyOpenGL keeps to its first choice, so each is tried in a process of its own.
_TRY = "import os, mujoco; mujoco.GLContext(8, 8).make_current(); os._exit(0)"
_DEVICE = "MUJOCO_EGL_DEVICE_ID"


def drawing_environment() -> dict[str, str]:
    """Return the job's variables, without a device that mjlab has set.

    It sets its local rank there, whichever GPU that stands for.
    """
    variables = dict(os.environ)
    if "mjlab" in sys.modules and variables.get(_DEVICE) == variables.get("LOCAL_RANK", "0"):
        del variables[_DEVICE]
    return variables


def choose_opengl() -> None:
    """Set `MUJOCO_GL` and EGL's device. This must come before `mujoco` is imported.

    The user's choice holds, unless it is an EGL that fails: mjlab and robosuite ask for that
    whatever the machine has.
    """
    given = os.environ.get("MUJOCO_GL", "").strip().lower()
    if _DEVICE not in os.environ and (gpu := _own_gpu()) is not None:
        os.environ[_DEVICE] = gpu
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY")
    is_settled = given != "egl" if given else has_screen
    if is_settled or not importlib.util.find_spec("mujoco"):
        return
    egl = {"MUJOCO_GL": "egl", "PYOPENGL_PLATFORM": "egl"}
    choices = [egl]
    if os.environ.get(_DEVICE, "0") != "0":  # in a container, EGL may number only its own GPUs
        choices.append(egl | {_DEVICE: "0"})
    choices.append({"MUJOCO_GL": "osmesa", "PYOPENGL_PLATFORM": "osmesa"})
    if has_screen:
        choices.append({"MUJOCO_GL": "glfw", "PYOPENGL_PLATFORM": ""})
    for chosen in choices:
        command, environment = [sys.executable, "-c", _TRY], os.environ | chosen
        if not subprocess.run(command, env=environment, capture_output=True).returncode:
            os.environ.update(chosen)
            return


def _own_gpu() -> str | None:
    """The index of this rank's, as EGL ignores `CUDA_VISIBLE_DEVICES`."""
    rank = os.environ.get("LOCAL_RANK", "")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return rank if rank.isdecimal() else None
    gpus = visible.split(",")
    gpu = gpus[int(rank) % len(gpus) if rank.isdecimal() else 0].strip()
    return gpu if gpu.isdecimal() else None
