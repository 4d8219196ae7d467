"""Reading each simulator of any batch, also those in other processes."""

from __future__ import annotations

import functools
import sys
from typing import Any

from torchrec_video.adapters.simulators.families.torchrl import STATEFUL_WRAPPERS
from torchrec_video.adapters.simulators.finding import read
from torchrec_video.adapters.simulators.reader import Reading

_METHOD = "torchrec_video_read"
_BATCHES = frozenset(("SyncVectorEnv", "DummyVecEnv", "AsyncVectorEnv", "SubprocVecEnv"))


def resets_its_members(batch: Any) -> bool:
    """Whether it calls their `reset`, so that they can be read just before."""
    return bool(_kinds(batch.__class__) & _BATCHES)


def read_each(env: Any, step: int, models: dict[str, bytes], before_resets: bool) -> list[Reading]:
    """In the order of the flat batch. Workers need not send the `models`, which are by digest."""
    kinds, rest = _kinds(env.__class__), (step, models, before_resets)
    if "EnvBase" not in kinds and (base := getattr(env, "unwrapped", env)) is not env:
        return read_each(base, *rest)
    if kinds & {"SyncVectorEnv", "DummyVecEnv"}:
        return [read(getattr(x, "unwrapped", x), step, before_resets) for x in env.envs]
    if kinds & {"ParallelEnv", "AsyncVectorEnv", "SubprocVecEnv"}:
        return _read_in_workers(env, kinds, *rest)
    if "TransformedEnv" in kinds:
        return read_each(env.base_env, *rest)
    if "SerialEnv" in kinds:
        members = _torchrl().serial_workers(env)
        return [reading for member in members for reading in read_each(member, *rest)]
    # TorchRL's wrapper of dm_control may know the camera.
    is_wrapper = "EnvBase" in kinds and "render_kwargs" not in vars(env)
    is_wrapper &= not kinds & STATEFUL_WRAPPERS
    if is_wrapper and (inner := _torchrl().wrapped_env(env)) is not None:
        return read_each(inner, *rest)
    return [read(env, step, before_resets)]


def _torchrl() -> Any:
    from torchrec_video.torchrl import internals

    return internals


@functools.cache
def _kinds(kind: type) -> frozenset[str]:
    return frozenset(parent.__name__ for parent in kind.__mro__)


def _read_in_workers(
    env: Any, kinds: frozenset[str], step: int, models: dict[str, bytes], before_resets: bool
) -> list[Reading]:
    """These batches can only call a worker's methods, so its env first gets one that reads."""
    if "ParallelEnv" in kinds:
        call = functools.partial(_torchrl().call_workers, env)
    else:
        call = env.call if "AsyncVectorEnv" in kinds else env.env_method
    if not vars(env).get(_METHOD):
        call("__eq__", _AddsMethod())
        vars(env)[_METHOD] = "ParallelEnv" not in kinds  # whose workers can be started anew
    answers = call(_METHOD, step, list(models), before_resets)
    if failures := [answer for answer in answers if isinstance(answer, Exception)]:
        raise failures[0]
    readings = [reading for answer in answers for reading in answer]
    sent = [x for reading in readings for x in (reading, reading.before_reset) if x]
    models = {x.scene.digest: x.scene.model for x in sent} | models
    return [_with_models(reading, models) for reading in readings]


def _with_models(reading: Reading, models: dict[str, bytes]) -> Reading:
    scene, earlier = reading.scene, reading.before_reset
    scene = scene._replace(model=models.get(scene.digest, scene.model))
    return reading._replace(scene=scene, before_reset=earlier and _with_models(earlier, models))


class _AddsMethod:
    def __reduce__(self) -> tuple[Any, ...]:
        return _add_method, ()


def _add_method() -> None:
    for module, name in (("gymnasium", "Env"), ("torchrl.envs", "EnvBase")):
        if module in sys.modules:
            setattr(getattr(sys.modules[module], name), _METHOD, _answer)


def _answer(
    env: Any, step: int, known: list[str], before_resets: bool
) -> list[Reading] | Exception:
    empty = dict.fromkeys(known, b"")
    try:
        readings = read_each(env, step, empty, before_resets)
    except Exception as error:  # raising would end the worker
        return error
    return [_with_models(reading, empty) for reading in readings]
