"""The classes of batches that `run` knows, and hearing of their calls.

Every Python of the job imports this, so it loads nothing large until a batch takes a step.
"""

from __future__ import annotations

import atexit
import functools
import operator
import os
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import wrapt

from torchrec_video.launch import job
from torchrec_video.launch.attachment import attachment_of
from torchrec_video.launch.call import Call

_STEPPED = "reset", "step", "step_async", "step_wait", "close"
_COLLECTING = "reset", "rollout", "shutdown"
# By module: a class, which stands for its subclasses too, and the methods that are heard.
BATCHES = {
    "mjlab.envs.manager_based_rl_env": ("ManagerBasedRlEnv", _STEPPED),
    "gymnasium.vector.vector_env": ("VectorEnv", _STEPPED),
    "stable_baselines3.common.vec_env.base_vec_env": ("VecEnv", _STEPPED),
    "torchrl.collectors._single": ("Collector", _COLLECTING),
    "torchrl.collectors.collectors": ("SyncDataCollector", _COLLECTING),  # before TorchRL 0.11
}
# Isaac Sim imports these by itself, past any hook. So they are found as subclasses of Gymnasium's.
_ISAAC_LABS_ENVS = "isaaclab.envs.", "isaaclab_experimental.envs."
# They pass their calls on to a batch, which has the actions and rewards as they really are.
_WRAPPERS = frozenset(("VectorWrapper", "VectorEnvWrapper", "VecEnvWrapper"))
_thread = threading.local()


def watch_imports() -> None:
    if job.FOLDER not in os.environ:
        return
    for module, (name, methods) in BATCHES.items():
        wrapt.register_post_import_hook(functools.partial(_watch_class, name, methods), module)
    wrapt.register_post_import_hook(_watch_isaac_lab, "gymnasium.core")
    if os.environ.get(job.PROCESS) == str(os.getpid()):
        atexit.register(_at_exit, os.getpid())


def _at_exit(process: int) -> None:
    if os.getpid() == process:  # and not a fork of it
        job.say_if_nothing_was_found()


def _watch_class(name: str, methods: tuple[str, ...], module: types.ModuleType) -> None:
    if (base := vars(module).get(name)) is not None:
        _watch_methods(methods, base)
        _on_each_subclass(base, functools.partial(_watch_methods, methods))


def _watch_isaac_lab(gymnasiums_core: types.ModuleType) -> None:
    def watch(kind: type) -> None:
        if any(parent.__module__.startswith(_ISAAC_LABS_ENVS) for parent in kind.__mro__):
            _watch_methods(_STEPPED, kind)

    _on_each_subclass(gymnasiums_core.Env, watch)


def _on_each_subclass(base: Any, function: Callable[[type], None]) -> None:
    own = vars(base).get("__init_subclass__")

    def init_subclass(kind: type, **options: Any) -> None:
        (own.__get__(None, kind) if own else super(base, kind).__init_subclass__)(**options)
        function(kind)

    base.__init_subclass__ = classmethod(init_subclass)


def _watch_methods(names: tuple[str, ...], kind: type) -> None:
    for name in () if _is_wrapper(kind) else names:
        method = next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), None)
        if isinstance(method, types.FunctionType):
            setattr(kind, name, _HeardMethod(name, method))


@functools.lru_cache(64)
def _is_wrapper(kind: type) -> bool:
    return any(parent.__name__ in _WRAPPERS for parent in kind.__mro__)


class _HeardMethod:
    """Takes a method's place in a class. Pickling that class by value gives the plain method."""

    def __init__(self, name: str, method: types.FunctionType) -> None:
        self._name, self._method = name, method
        functools.update_wrapper(self, method, updated=())

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._method], 0)

    def __get__(self, batch: object, kind: type | None = None) -> Any:
        own_kind: type = type(batch)
        if batch is None or _is_wrapper(own_kind):
            return self._method.__get__(batch, kind)
        return types.MethodType(self, batch)

    def __call__(self, batch: object, /, *args: Any, **options: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and "torch._dynamo" in sys.modules and torch.compiler.is_compiling():
            return torch.compiler.disable(self._hear)(batch, args, options)
        return self._hear(batch, args, options)

    def _hear(self, batch: object, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        # A call within another is that of a parent class, or of a batch inside a batch.
        if getattr(_thread, "is_in_a_batch", False):
            return self._method(batch, *args, **options)
        try:
            _thread.is_in_a_batch = True
            return attachment_of(batch).hear(Call(batch, self._name, self._method, args, options))
        finally:
            _thread.is_in_a_batch = False
