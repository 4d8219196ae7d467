"""Finding an OpenGL for MuJoCo on a machine with no screen."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys

# PyOpenGL keeps to its first choice, so each is tried in a process of its own.
_TRY = "import os, mujoco; mujoco.GLContext(8, 8).make_current(); os._exit(0)"


def choose_opengl() -> None:
    """Set `MUJOCO_GL`, unless the user has. This must come before `mujoco` is imported."""
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY")
    if has_screen or os.environ.get("MUJOCO_GL") or not importlib.util.find_spec("mujoco"):
        return
    for name in ("egl", "osmesa"):
        chosen = {"MUJOCO_GL": name, "PYOPENGL_PLATFORM": name}
        command, environment = [sys.executable, "-c", _TRY], os.environ | chosen
        if not subprocess.run(command, env=environment, capture_output=True).returncode:
            os.environ.update(chosen)
            return
