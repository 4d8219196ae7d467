"""Hearing what the script logs to TensorBoard and wandb: with which writer or run, at which step.

Every Python of the job imports this, so it loads neither.
"""

from __future__ import annotations

import contextlib
import numbers
import os
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import wrapt

from torchrec_video.launch import job
from torchrec_video.launch.call import Call
from torchrec_video.launch.heard import Listener, listen

_WRITERS_MODULES = "torch.utils.tensorboard.writer", "tensorboardX.writer"


class ScriptLog:
    """What the script has logged to one backend.

    Attributes:
        logger: The writer or run that it has used last.
        step: The one that it has logged last.
        after_log: Called on the script's thread after each time.
        before_end: Called before it closes that logger.
    """

    def __init__(self) -> None:
        self.logger: Any = None
        self.step: int | None = None
        self.after_log: list[Callable[[], None]] = []
        self.before_end: list[Callable[[], None]] = []

    def note(self, step: object) -> None:
        if isinstance(step, numbers.Real) or getattr(step, "ndim", None) == 0:
            self.step = int(step)  # type: ignore[call-overload]
            for listener in list(self.after_log):
                listener()

    def note_end(self) -> None:
        for listener in list(self.before_end):
            listener()


tensorboard, wandb = ScriptLog(), ScriptLog()
_thread = threading.local()
_runs_with_own_steps: set[int] = set()  # the others take theirs from TensorBoard's files
_next_steps: dict[int, int] = {}  # wandb's own count. Asking a run for it waits for its process


@contextlib.contextmanager
def unheard() -> Iterator[None]:
    """Keep what this thread logs in the block from passing for the script's."""
    try:
        _thread.is_unheard = True
        yield
    finally:
        _thread.is_unheard = False


def _is_scripts_call(logger: object) -> bool:
    return not getattr(_thread, "is_unheard", False)


def watch_imports() -> None:
    if os.environ.get(job.WANDB) or os.environ.get(job.TENSORBOARD):
        for module in _WRITERS_MODULES:
            wrapt.register_post_import_hook(_watch_writers, module)
    if os.environ.get(job.WANDB):
        wrapt.register_post_import_hook(_watch_runs, "wandb.sdk.wandb_run")


def _watch_writers(module: types.ModuleType) -> None:
    names = "__init__", "add_scalar", "add_scalars", "add_hparams", "close"
    listen(module.SummaryWriter, names, Listener(_is_scripts_call, _hear_writer))


def _watch_runs(module: types.ModuleType) -> None:
    listen(module.Run, ("log", "finish"), Listener(_is_scripts_call, _hear_run))


def _hear_writer(call: Call) -> Any:
    if call.name == "add_hparams":  # which logs to a writer of its own, in another run
        with unheard():
            return call.run()
    if call.name == "close" and call.owner is tensorboard.logger:
        _guarded(tensorboard.note_end)
    result = call.run()
    if call.name == "__init__":
        if tensorboard.step is None:
            tensorboard.logger = call.owner
    # rsl_rl logs some values a second time, against the seconds of the run.
    elif call.name != "close" and not str(_argument(call, 0, "tag")).endswith("/time"):
        tensorboard.logger = call.owner
        _guarded(_note_writers_step, _argument(call, 2, "global_step"))
    return result


def _note_writers_step(step: object) -> None:
    tensorboard.note(step)
    if id(wandb.logger) not in _runs_with_own_steps:
        wandb.note(step)


def _hear_run(call: Call) -> Any:
    if call.name == "finish":
        _guarded(wandb.note_end)
    result = call.run()
    if call.name == "log":
        wandb.logger = call.owner
        _runs_with_own_steps.add(id(call.owner))
        _guarded(lambda: wandb.note(_step_of_row(call)))
    return result


def _step_of_row(call: Call) -> object:
    """Return `step=`, or else the script's own axis in the row, or else wandb's count."""
    run, row = call.owner, _argument(call, 0, "data")
    step, commit = _argument(call, 1, "step"), _argument(call, 2, "commit")
    count = _next_steps.get(id(run), run.starting_step) if step is None else step
    _next_steps[id(run)] = count + bool(commit or (commit is None and step is None))
    if step is None and isinstance(row, Mapping):
        axes = (x for key, x in row.items() if str(key).endswith(("global_step", "/step")))
        return next(axes, row.get("step", count))
    return count


def _argument(call: Call, place: int, name: str) -> Any:
    return call.args[place] if len(call.args) > place else call.options.get(name)


def _guarded(function: Callable[..., object], *args: object) -> None:
    try:
        function(*args)
    except Exception as error:
        job.say_once(f"cannot follow the script's logging, and the job goes on: {error}", "logs")
