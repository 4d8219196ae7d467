"""Reading each simulator of any batch, also those in other processes."""

from __future__ import annotations

import functools
from typing import Any

from torchrec_video.simulators.families.torchrl import STATEFUL_WRAPPERS
from torchrec_video.simulators.finding import read, stop_reading_before_resets
from torchrec_video.simulators.layers import kinds_of, torchrls_inner_env
from torchrec_video.simulators.members import has_members, local_members, on_members
from torchrec_video.simulators.reader import Reading


def resets_its_members(batch: object) -> bool:
    """Say whether it calls their `reset` within a step, so that they can be read just before."""
    return has_members(batch) and "EnvBase" not in kinds_of(batch)


def read_each(env: Any, step: int, models: dict[str, bytes], before_resets: bool) -> list[Reading]:
    """Read the envs in the order of the flat batch.

    Args:
        env: One env, or a batch of them, with any wrappers.
        step: The number of the recorder's step, or `UNKNOWN_STEP`.
        models: The models that are known, by their digests. Workers need not send those.
        before_resets: Whether to read each env just before its resets too, from now on.
    """
    kinds = kinds_of(env)
    is_torchrl = "EnvBase" in kinds
    if not is_torchrl:
        base = getattr(env, "unwrapped", env)
        if base is not env:
            return read_each(base, step, models, before_resets)
    if members := local_members(env):
        if not is_torchrl:  # its members are single envs, and this is the steady step
            return [read(getattr(x, "unwrapped", x), step, before_resets) for x in members]
        readings = []
        for member in members:
            readings += read_each(member, step, models, before_resets)
        return readings
    if has_members(env):
        return _read_in_workers(env, step, models, before_resets)
    if "TransformedEnv" in kinds:
        return read_each(env.base_env, step, models, before_resets)
    # With `render_kwargs`, it is TorchRL's wrapper of dm_control and may know the camera.
    if is_torchrl and "render_kwargs" not in vars(env) and kinds.isdisjoint(STATEFUL_WRAPPERS):
        inner = torchrls_inner_env(env)
        if inner is not None:
            return read_each(inner, step, models, before_resets)
    return [read(env, step, before_resets)]


def remove_hooks(batch: object) -> None:
    """Stop reading the members before their resets. Those in workers end with the batch."""
    for member in local_members(batch):
        stop_reading_before_resets(getattr(member, "unwrapped", member))


def _read_in_workers(
    env: object, step: int, models: dict[str, bytes], before_resets: bool
) -> list[Reading]:
    """Have the workers read their envs, and put back the models that they leave out."""
    ask = functools.partial(_read_in_worker, step, list(models), before_resets)
    readings = [reading for answer in on_members(env, ask) for reading in answer]
    sent = [x for reading in readings for x in (reading, reading.before_reset) if x]
    models = {x.scene.digest: x.scene.model for x in sent} | models
    return [_with_models(reading, models) for reading in readings]


def _read_in_worker(step: int, known: list[str], before_resets: bool, env: object) -> list[Reading]:
    """Read a worker's envs, and leave out the models whose digests are `known`."""
    empty = dict.fromkeys(known, b"")
    return [_with_models(x, empty) for x in read_each(env, step, empty, before_resets)]


def _with_models(reading: Reading, models: dict[str, bytes]) -> Reading:
    """Return the reading with the model that `models` has for its digest, if there is one."""
    scene = reading.scene
    scene = scene._replace(model=models.get(scene.digest, scene.model))
    before_reset = reading.before_reset
    if before_reset is not None:
        before_reset = _with_models(before_reset, models)
    return reading._replace(scene=scene, before_reset=before_reset)
