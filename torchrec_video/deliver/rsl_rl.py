"""Keeping rsl_rl's runner from uploading a clip before it is whole.

It looks for MP4s in its `log_dir` after each iteration, and sends each name to wandb only once.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wrapt

from torchrec_video.stored.clip import sidecar_of
from torchrec_video.stored.sidecar import read_sidecar

_WRITERS = {
    "rsl_rl.utils.wandb_log_writer": "WandbLogWriter",
    "rsl_rl.utils.wandb_utils": "WandbSummaryWriter",  # before 5.4
}


@functools.cache
def hold_back_unfinished_clips() -> None:
    """Have its writer pass over those, so that it takes them in a later iteration."""
    for module, name in _WRITERS.items():
        wrapt.register_post_import_hook(functools.partial(_watch, name), module)


def _watch(name: str, module: types.ModuleType) -> None:
    if hasattr(vars(module).get(name), "save_video"):
        wrapt.wrap_function_wrapper(module, f"{name}.save_video", _save_if_whole)


def _save_if_whole(save: Callable[..., None], writer: object, args: Any, options: Any) -> None:
    video = Path(args[0] if args else options["video"])
    if video.name in getattr(writer, "logged_videos", ()) or _is_unfinished(video):
        return
    try:
        save(*args, **options)
    except Exception:
        if video.exists():  # else `Keep` has deleted it meanwhile, which must not end the job
            raise


def _is_unfinished(video: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        if sidecar := read_sidecar(sidecar_of(video)):
            return sidecar.writing
    return video.name.startswith(".") and ".draft-" in video.name
