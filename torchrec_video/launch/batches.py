"""The classes of batches that `run` knows, and hearing of their calls.

Every Python of the job imports this, so it loads nothing large until a batch takes a step.
"""

from __future__ import annotations

import atexit
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import wrapt

from torchrec_video.launch import job
from torchrec_video.launch.attachment import Attachment
from torchrec_video.launch.call import Call

_STEPPED = "reset", "step", "step_async", "step_wait", "close"
_COLLECTING = "reset", "rollout", "shutdown"
# By module: a class, which stands for its subclasses too, and the methods that are heard.
BATCHES = {
    "mjlab.envs.manager_based_rl_env": ("ManagerBasedRlEnv", _STEPPED),
    "isaaclab.envs.manager_based_rl_env": ("ManagerBasedRLEnv", _STEPPED),
    "isaaclab.envs.direct_rl_env": ("DirectRLEnv", _STEPPED),
    "isaaclab.envs.direct_marl_env": ("DirectMARLEnv", _STEPPED),
    "gymnasium.vector.vector_env": ("VectorEnv", _STEPPED),
    "stable_baselines3.common.vec_env.base_vec_env": ("VecEnv", _STEPPED),
    "torchrl.collectors._single": ("Collector", _COLLECTING),
    "torchrl.collectors.collectors": ("SyncDataCollector", _COLLECTING),  # before TorchRL 0.11
}
# They pass their calls on to a batch, which has the actions and rewards as they really are.
_WRAPPERS = frozenset(("VectorWrapper", "VectorEnvWrapper", "VecEnvWrapper"))
_ATTACHMENT = "_torchrec_video"
_thread = threading.local()


def watch_imports() -> None:
    if job.FOLDER not in os.environ:
        return
    for module, (name, methods) in BATCHES.items():
        wrapt.register_post_import_hook(functools.partial(_watch_class, name, methods), module)
    if os.environ.get(job.PROCESS) == str(os.getpid()):
        atexit.register(_at_exit, os.getpid())


def _at_exit(process: int) -> None:
    if os.getpid() == process:  # and not a fork of it
        job.say_if_nothing_was_found()


def _watch_class(name: str, methods: tuple[str, ...], module: Any) -> None:
    base: Any
    if (base := vars(module).get(name)) is None:
        return

    def watch_subclass(kind: type, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)
        _watch_methods(kind, methods)

    _watch_methods(base, methods)
    base.__init_subclass__ = classmethod(watch_subclass)


def _watch_methods(kind: type, names: tuple[str, ...]) -> None:
    for name in names:
        method = getattr(kind, name, None)
        if callable(method) and not hasattr(method, _ATTACHMENT) and not _is_wrapper(kind):
            setattr(kind, name, _heard(name, method))


@functools.cache
def _is_wrapper(kind: Any) -> bool:
    return any(parent.__name__ in _WRAPPERS for parent in kind.__mro__)


def _heard(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def heard(self: Any, *args: Any, **options: Any) -> Any:
        # A call within another is that of a parent class, or of a batch inside a batch.
        if getattr(_thread, "is_in_a_batch", False) or _is_wrapper(self.__class__):
            return method(self, *args, **options)
        if (attachment := vars(self).get(_ATTACHMENT)) is None or attachment.is_inherited(self):
            attachment = vars(self)[_ATTACHMENT] = Attachment(self)
        try:
            _thread.is_in_a_batch = True
            return attachment.hear(Call(self, name, method, args, options))
        finally:
            _thread.is_in_a_batch = False

    setattr(heard, _ATTACHMENT, True)
    return heard
