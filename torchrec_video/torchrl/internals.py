"""Everything that the recorder must know and that TorchRL has no public way to ask.

`tests/adapters/test_torchrl_internals.py` has a test for each function.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torchrl
from torch import Tensor
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase, EnvMetaData, ParallelEnv, SerialEnv, TransformedEnv
from torchrl.record import VideoRecorder

_MAX_VIEWS = 64
_VERSION = tuple(map(int, re.findall(r"\d+", torchrl.__version__ or "")[:2]))
_NEWEST_TESTED = 0, 15
_NAMES = "_torchrl_native_autoreset", "_reset_env_preprocess", "env_str", "parent_channels"


@functools.cache
def check_version() -> None:
    """A later TorchRL that lacks one of these names would give wrong pictures in silence."""
    if _VERSION <= _NEWEST_TESTED:
        return
    source = "".join(map(inspect.getsource, (EnvBase, TransformedEnv, ParallelEnv, EnvMetaData)))
    if missing := [name for name in _NAMES if name not in source]:
        raise RuntimeError(
            f"TorchRL {torchrl.__version__} no longer has {missing[0]}, which the Recorder needs "
            "as a transform. Upgrade torchrec_video, install torchrl==0.15.*, or use recorder.add."
        )


def _indexes_workers() -> bool:
    return hasattr(ParallelEnv, "__getitem__") and _VERSION >= (0, 14)


def resets_natively(env: Any) -> bool:
    return bool(vars(env).get("_torchrl_native_autoreset"))


def wrapped_env(env: Any) -> Any:
    """The other library's env inside a wrapper such as `GymWrapper`, else `None`."""
    is_isaac_labs = type(env).__module__.startswith("isaaclab_rl.")
    return vars(env).get("env" if is_isaac_labs else "_env")


def serial_workers(env: SerialEnv) -> list[Any]:
    return env._envs


def worker_classes_include(env: ParallelEnv, *names: str, only_first: bool = False) -> bool:
    """Whether a worker's env or one of its transforms is of such a class.

    The workers are in other processes, and this text is all that they tell about themselves.
    """
    workers = env.meta_data if isinstance(env.meta_data, list) else [env.meta_data]
    return any(
        f"{name}(" in worker.env_str for worker in workers[: only_first or None] for name in names
    )


def ask_first_worker(env: ParallelEnv, *path: str) -> Any:
    """Read or call an attribute there. A missing one kills the worker, so ask `__dir__` first."""
    channel = env.parent_channels[0]
    channel.send((path if len(path) > 1 else path[0], ((), {})))
    return channel.recv()[1]


def call_workers(env: ParallelEnv, method: str, *arguments: Any) -> list[Any]:
    """Also a method that the env in this process does not know of."""
    for channel in env.parent_channels:
        channel.send((method, (arguments, {})))
    return [channel.recv()[1] for channel in env.parent_channels]


def workers_follow_paths(env: ParallelEnv) -> bool:
    """Whether `ask_first_worker` can reach an attribute's own attributes."""
    return _indexes_workers() and bool(env._use_buffers)


def render_workers(
    env: ParallelEnv, workers: list[int], views: dict[Any, Any], render: Callable[[Any], Any]
) -> list[Any]:
    """What `render` gives for these workers. Where they cannot be asked alone, all are."""
    if not _indexes_workers():
        outputs = list(render(env))
        return [outputs[worker] for worker in workers]
    return list(render(some_workers(env, workers, views)))


def some_workers(env: ParallelEnv, workers: list[int], views: dict[Any, Any]) -> Any:
    """`env[workers]`. Indexing takes milliseconds, so `views` keeps the last few."""
    view = views.pop(tuple(workers), None)
    if view is None or view.parent_channels[0] is not env.parent_channels[workers[0]]:
        view = env[workers]
        vars(view)["_parent_env"] = None  # or the env could never be garbage-collected
    views[tuple(workers)] = view
    if len(views) > _MAX_VIEWS:
        del views[next(iter(views))]
    return view


def all_done(recorder: VideoRecorder, result: Any) -> bool:
    """The condition of TorchRL's `dump_on_done`."""
    return _of_the_original("_all_done", "dump_on_done")(recorder, result)


def animate(frames: Sequence[Tensor], **options: Any) -> Any:
    """TorchRL's own `to_animation`, which reads only `obs`."""
    return _of_the_original("to_animation", "to_animation")(SimpleNamespace(obs=frames), **options)


def _of_the_original(name: str, feature: str) -> Any:
    if not hasattr(VideoRecorder, name):
        raise RuntimeError(f"TorchRL {torchrl.__version__} has no {feature}. Upgrade it to 0.15.")
    return getattr(VideoRecorder, name)


def hidden_step_mask() -> Tensor | None:
    """The mask of the partial step in progress, for an env that is not batch-locked.

    TorchRL hands transforms only the stepped rows then, and keeps the mask in a local variable.
    """
    return _callers_variable(EnvBase, ("step", "_step"), "partial_steps")


def sampled_slice_ends() -> Tensor | None:
    """Where the slices end in the sample that a replay buffer is transforming.

    The buffer writes these flags into the sample only after its transforms have run.
    """
    info = _callers_variable(ReplayBuffer, ("_sample",), "info") or {}
    return next((flags for key, flags in info.items() if key[-1] == "truncated"), None)


def _callers_variable(owner: type, methods: tuple[str, ...], name: str) -> Any:
    frame = inspect.currentframe()
    while frame is not None:
        variables = frame.f_locals if frame.f_code.co_name in methods else {}
        if isinstance(variables.get("self"), owner) and variables.get(name) is not None:
            return variables[name]
        frame = frame.f_back
    return None
