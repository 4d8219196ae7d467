"""Every Python of a job imports this as it starts, also one that lacks the package."""

import os
import sys


def _watch_imports() -> None:
    try:
        from torchrec_video.launch.envs import watch_imports
    except ImportError as error:
        _tell_once(
            f"torchrec-video: {sys.executable} cannot import torchrec_video ({error}), so its envs "
            "are not recorded. Install the package for that Python.\n"
        )
    else:
        watch_imports()


def _tell_once(message: str) -> None:
    """As `job.say_once` does, which cannot be imported."""
    notes = os.environ.get("TORCHREC_VIDEO_NOTES") or os.devnull
    if not os.path.exists(os.path.join(notes, "lacks the package")):
        sys.stderr.write(message)
        for name in ("lacks the package", "outcome") if os.path.isdir(notes) else ():
            open(os.path.join(notes, name), "a").close()


def _import_the_users_own() -> None:
    """This file hides it."""
    folder, this = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [path for path in sys.path if path != folder]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":  # and not as a part of the package
    try:
        _import_the_users_own()  # first, as it may add the package's folder to the path
    finally:
        _watch_imports()
