"""The drawing process. It answers each pickled request on its input with an array on its output."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

_PR_SET_PDEATHSIG = 1


def _end_with(parent: int) -> None:
    """The end of the input is no sign, as the job's other children may hold it open."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":  # this works even while a hung renderer holds the interpreter
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=watch, daemon=True).start()


def _plain(output: Any) -> Any:
    """So that the job need not import what the picture was made with."""
    import numpy as np

    if isinstance(output, Mapping):
        return {str(name): _plain(item) for name, item in output.items()}
    if isinstance(output, list | tuple):
        return type(output)(map(_plain, output))
    if getattr(output, "mode", None) in ("P", "1", "CMYK"):  # Pillow's
        output = output.convert("RGB")
    output = output.detach().cpu() if hasattr(output, "detach") else output
    return None if output is None else np.asarray(output)


def _load(pickled: bytes, needs_opengl: bool) -> Any:
    from torchrec_video.render.opengl import choose_opengl

    if needs_opengl:
        choose_opengl()
    return pickle.loads(pickled)


def main() -> None:
    _end_with(int(sys.argv[1]))
    with contextlib.suppress(AttributeError, OSError):  # Windows
        os.nice(int(sys.argv[2]))
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for what `draw` prints
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[:], needs_opengl, pickled = pickle.load(requests)
    from torchrec_video.render.posing import CannotDraw

    def answer(work: Callable[[], Any]) -> None:
        try:
            result = True, work()
        except CannotDraw as error:
            result = False, str(error)
        except Exception:
            result = False, traceback.format_exc()
        pickle.dump(result, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    loaded: list[Any] = []
    answer(lambda: loaded.append(_load(pickled, needs_opengl)))
    while loaded and requests.peek(1):
        answer(lambda: _plain(loaded[0](pickle.load(requests))))


if __name__ == "__main__":
    main()
    os._exit(0)  # a renderer may hang as it is freed
