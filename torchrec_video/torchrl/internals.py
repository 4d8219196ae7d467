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
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase, ParallelEnv, TransformedEnv
from torchrl.record import VideoRecorder

_VERSION = tuple(map(int, re.findall(r"\d+", torchrl.__version__ or "")[:2]))
_NEWEST_TESTED = 0, 15
# Private names in the source of its envs that the recorder relies on.
_NAMES = "_torchrl_native_autoreset", "_reset_env_preprocess", "parent_channels"


@functools.cache
def check_version() -> None:
    """Refuse a later TorchRL that lacks a needed name. It would give wrong pictures in silence."""
    if _VERSION <= _NEWEST_TESTED:
        return
    source = "".join(map(inspect.getsource, (EnvBase, TransformedEnv, ParallelEnv)))
    if missing := [name for name in _NAMES if name not in source]:
        raise RuntimeError(
            f"TorchRL {torchrl.__version__} no longer has {missing[0]}, which the Recorder needs "
            "as a transform. Upgrade torchrec_video, install torchrl==0.15.*, or use recorder.add."
        )


def resets_natively(env: EnvBase) -> bool:
    """Say whether TorchRL has marked this very env as one that resets itself within a step."""
    return bool(vars(env).get("_torchrl_native_autoreset"))


def all_done(recorder: VideoRecorder, result: TensorDictBase) -> bool:
    """Say whether the condition of TorchRL's `dump_on_done` holds."""
    return _original_method("_all_done", feature="dump_on_done")(recorder, result)


def animate(frames: Sequence[Tensor], **options: object) -> object:
    """Call TorchRL's own `to_animation`, which reads only `obs` of its recorder."""
    to_animation = _original_method("to_animation", feature="to_animation")
    return to_animation(SimpleNamespace(obs=frames), **options)


def _original_method(name: str, feature: str) -> Callable[..., Any]:
    """Return a method of TorchRL's `VideoRecorder`, which `feature` needs."""
    if not hasattr(VideoRecorder, name):
        raise RuntimeError(f"TorchRL {torchrl.__version__} has no {feature}. Upgrade it to 0.15.")
    return getattr(VideoRecorder, name)


def hidden_step_mask() -> Tensor | None:
    """Return the mask of the partial step in progress, for an env that is not batch-locked.

    TorchRL hands transforms only the stepped rows then, and keeps the mask in a local variable.
    """
    return _callers_variable(EnvBase, ("step", "_step"), "partial_steps")


def sampled_slice_ends() -> Tensor | None:
    """Return where the slices end in the sample that a replay buffer is transforming.

    The buffer writes these flags into the sample only after its transforms have run.
    """
    info = _callers_variable(ReplayBuffer, ("_sample",), "info") or {}
    return next((flags for key, flags in info.items() if key[-1] == "truncated"), None)


def _callers_variable(owner: type, methods: tuple[str, ...], name: str) -> Any:
    """Return a local variable of the nearest of these methods on the stack that has it set."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in methods:
            variables = frame.f_locals
            if isinstance(variables.get("self"), owner) and variables.get(name) is not None:
                return variables[name]
        frame = frame.f_back
    return None
