"""Everything that the recorder must know and that TorchRL has no public way to ask.

`tests/adapters/test_torchrl_internals.py` has a test for each function.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torchrl
from torch import Tensor
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase, ParallelEnv, TransformedEnv
from torchrl.record import VideoRecorder

_VERSION = tuple(map(int, re.findall(r"\d+", torchrl.__version__ or "")[:2]))
_NEWEST_TESTED = 0, 15
_NAMES = "_torchrl_native_autoreset", "_reset_env_preprocess", "parent_channels"


@functools.cache
def check_version() -> None:
    """A later TorchRL that lacks one of these names would give wrong pictures in silence."""
    if _VERSION <= _NEWEST_TESTED:
        return
    source = "".join(map(inspect.getsource, (EnvBase, TransformedEnv, ParallelEnv)))
    if missing := [name for name in _NAMES if name not in source]:
        raise RuntimeError(
            f"TorchRL {torchrl.__version__} no longer has {missing[0]}, which the Recorder needs "
            "as a transform. Upgrade torchrec_video, install torchrl==0.15.*, or use recorder.add."
        )


def resets_natively(env: Any) -> bool:
    return bool(vars(env).get("_torchrl_native_autoreset"))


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
