"""Reading each simulator of any batch, also those in other processes."""

from __future__ import annotations

import functools
from typing import Any

from torchrec_video.simulators.families.torchrl import STATEFUL_WRAPPERS
from torchrec_video.simulators.finding import read, stop_reading_before_resets
from torchrec_video.simulators.layers import kinds_of, torchrls_inner_env
from torchrec_video.simulators.members import has_members, local_members, on_members
from torchrec_video.simulators.reader import Reading


def resets_its_members(batch: Any) -> bool:
    """Say whether it calls their `reset` within a step, so that they can be read just before."""
    return has_members(batch) and "EnvBase" not in kinds_of(batch)


def read_each(env: Any, step: int, models: dict[str, bytes], before_resets: bool) -> list[Reading]:
    """Read the envs in the order of the flat batch. Workers need not send the known `models`."""
    kinds, rest = kinds_of(env), (step, models, before_resets)
    if "EnvBase" not in kinds and (base := getattr(env, "unwrapped", env)) is not env:
        return read_each(base, *rest)
    if members := local_members(env):
        if "EnvBase" not in kinds:  # its members are single envs, and this is the steady step
            return [read(getattr(x, "unwrapped", x), step, before_resets) for x in members]
        return [reading for member in members for reading in read_each(member, *rest)]
    if has_members(env):
        return _read_in_workers(env, *rest)
    if "TransformedEnv" in kinds:
        return read_each(env.base_env, *rest)
    # TorchRL's wrapper of dm_control may know the camera.
    is_wrapper = "EnvBase" in kinds and "render_kwargs" not in vars(env)
    is_wrapper &= kinds.isdisjoint(STATEFUL_WRAPPERS)
    if is_wrapper and (inner := torchrls_inner_env(env)) is not None:
        return read_each(inner, *rest)
    return [read(env, step, before_resets)]


def remove_hooks(batch: Any) -> None:
    """Stop reading the members before their resets. Those in workers end with the batch."""
    for member in local_members(batch):
        stop_reading_before_resets(getattr(member, "unwrapped", member))


def _read_in_workers(
    env: Any, step: int, models: dict[str, bytes], before_resets: bool
) -> list[Reading]:
    ask = functools.partial(_read_in_worker, step, list(models), before_resets)
    readings = [reading for answer in on_members(env, ask) for reading in answer]
    sent = [x for reading in readings for x in (reading, reading.before_reset) if x]
    models = {x.scene.digest: x.scene.model for x in sent} | models
    return [_with_models(reading, models) for reading in readings]


def _read_in_worker(step: int, known: list[str], before_resets: bool, env: Any) -> list[Reading]:
    empty = dict.fromkeys(known, b"")
    return [_with_models(x, empty) for x in read_each(env, step, empty, before_resets)]


def _with_models(reading: Reading, models: dict[str, bytes]) -> Reading:
    scene, earlier = reading.scene, reading.before_reset
    scene = scene._replace(model=models.get(scene.digest, scene.model))
    return reading._replace(scene=scene, before_reset=earlier and _with_models(earlier, models))
