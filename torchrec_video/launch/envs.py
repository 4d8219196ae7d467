"""The classes of envs that `run` knows, and which of their calls reach an attachment.

Every Python of the job imports this, so it loads nothing large until an env takes a step.
"""

from __future__ import annotations

import atexit
import functools
import os
import threading
import types
from typing import Any

import wrapt

from torchrec_video.launch import job, script_logs
from torchrec_video.launch.attachment import attachment_of, end_attachment, has_attachment
from torchrec_video.launch.call import Call
from torchrec_video.launch.heard import Listener, for_each_subclass, listen

_STEPPED = "reset", "step", "step_async", "step_wait", "close"
_COLLECTING = "reset", "rollout", "shutdown"
# By module: a class, which stands for its subclasses too, and the methods that are heard.
BATCHES = {
    "mjlab.envs.manager_based_rl_env": ("ManagerBasedRlEnv", _STEPPED),
    "gymnasium.vector.vector_env": ("VectorEnv", _STEPPED),
    "stable_baselines3.common.vec_env.base_vec_env": ("VecEnv", _STEPPED),
    "torchrl.collectors._single": ("Collector", _COLLECTING),
    "torchrl.collectors.collectors": ("SyncDataCollector", _COLLECTING),  # before TorchRL 0.11
    "torchrl.envs.common": ("EnvBase", ("rollout", "close")),
}
SINGLE_ENVS = {"gymnasium.core": "Env", "dm_env._environment": "Environment"}
# Isaac Sim imports these by itself, past any hook. So they are found as subclasses of Gymnasium's.
_ISAAC_LABS_ENVS = "isaaclab.envs.", "isaaclab_experimental.envs."
# They pass their calls on to a batch, which has the actions and rewards as they really are.
_WRAPPERS = frozenset(("VectorWrapper", "VectorEnvWrapper", "VecEnvWrapper"))


class _Calls(threading.local):
    """What one thread is in the middle of.

    A call within another is that of a parent class, of an inner wrapper, or of a batch's member.
    """

    is_in_batch = False
    is_in_single_env = False
    has_reached_batch = False  # the single env's call has, so that env is only a batch's wrapper


_calls = _Calls()


def watch_imports() -> None:
    if job.FOLDER not in os.environ:
        return
    for module, (name, methods) in BATCHES.items():
        wrapt.register_post_import_hook(functools.partial(_watch_batches, name, methods), module)
    for module, name in SINGLE_ENVS.items():
        wrapt.register_post_import_hook(functools.partial(_watch_single_envs, name), module)
    script_logs.watch_imports()
    if os.environ.get(job.PROCESS) == str(os.getpid()):
        atexit.register(_at_exit, os.getpid())


def _at_exit(process: int) -> None:
    if os.getpid() == process:  # and not a fork of it
        job.say_if_nothing_was_found()


def _watch_batches(name: str, methods: tuple[str, ...], module: types.ModuleType) -> None:
    def watch(kind: type) -> None:
        if not _is_wrapper(kind):
            listen(kind, methods, _BATCHES)

    if (base := vars(module).get(name)) is not None:
        job.is_first(job.KNOWN_LIBRARY)
        watch(base)
        for_each_subclass(base, watch)


def _watch_single_envs(name: str, module: types.ModuleType) -> None:
    """Hear only resets at first, so that the steps of batches' members cost no more."""

    def watch(kind: type) -> None:
        if any(parent.__module__.startswith(_ISAAC_LABS_ENVS) for parent in kind.__mro__):
            listen(kind, _STEPPED, _BATCHES)
        else:
            listen(kind, ["reset"], _RESETS_OF_SINGLE_ENVS)

    job.is_first(job.KNOWN_LIBRARY)
    for_each_subclass(vars(module)[name], watch)


@functools.lru_cache(64)
def _is_wrapper(kind: type) -> bool:
    return any(parent.__name__ in _WRAPPERS for parent in kind.__mro__)


def _hear_batch(call: Call) -> Any:
    if _calls.is_in_batch:
        return call.run()
    try:
        _calls.is_in_batch = _calls.has_reached_batch = True
        if call.name == "close" and not has_attachment(call.owner):  # as from `__del__`
            return call.run()
        return attachment_of(call.owner).hear(call)
    finally:
        _calls.is_in_batch = False


def _hear_single_env(call: Call) -> Any:
    """A planner's copy of an env is never reset, so its steps never come here."""
    if _calls.is_in_batch:
        end_attachment(call.owner)  # it has become a member
    if _calls.is_in_batch or _calls.is_in_single_env:
        return call.run()
    try:
        _calls.is_in_single_env, _calls.has_reached_batch = True, False
        attachment = attachment_of(call.owner, is_single=True)
        if call.name == "reset" and attachment.is_new:
            listen(type(call.owner), ["step", "close"], _STEPS_OF_SINGLE_ENVS)
        return attachment.hear(call)
    finally:
        _calls.is_in_single_env = False
        if _calls.has_reached_batch:
            end_attachment(call.owner)


def _is_batch(env: object) -> bool:
    kind: type = type(env)
    return not _is_wrapper(kind)


def _is_outermost(env: object) -> bool:
    return not (_calls.is_in_batch or _calls.is_in_single_env)


_BATCHES = Listener(_is_batch, _hear_batch)
_RESETS_OF_SINGLE_ENVS = Listener(_is_outermost, _hear_single_env)
_STEPS_OF_SINGLE_ENVS = Listener(has_attachment, _hear_single_env)
