"""The physics that an env's events randomise, where they differ between envs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.simulators.factor_sources import Finder, Source, is_isaac_labs
from torchrec_video.simulators.isaac_assets import tensor_of
from torchrec_video.steps.factors import FactorGroup
from torchrec_video.stored.episodes import Factor
from torchrec_video.threads.copies import Copies

_MAX_DISTINCT = 3  # of one field. More give their mean
_COMPARED_ENVS = 256  # to find duplicates, as a field with a terrain's geoms can have 100s of MB
_AT_THE_START = frozenset(("prestartup", "startup"))
# What only the start randomises is still read now and then, in case a script changes it by hand.
_STEPS_BETWEEN_READS = 100
# These tell mjlab's fields by how their names begin or end.
_LOOKS = "cam_", "light_", "mat_", "tex_", "geom_rgba", "geom_matid", "site_rgba", "tendon_rgba"
_DERIVED = "_subtreemass", "_invweight0", "_length0", "_acc0", "_rbound", "_aabb"
_FIELDS_OF_ISAAC_LABS_EVENTS = {
    "randomize_rigid_body_mass": "body_mass",
    "randomize_rigid_body_com": "body_com_pos_b",
    "randomize_rigid_body_material": "friction",
}


def physics_finders(env: Any) -> Iterator[tuple[str, Finder]]:
    """Yield each field that an event randomises."""
    if getattr(env, "event_manager", None) is not None:
        yield from _isaac_labs_fields(env) if is_isaac_labs(env) else _mjlabs_fields(env)


def _events(env: Any) -> Iterator[tuple[Any, bool]]:
    """Yield each event's settings, and whether it fires after the start."""
    manager = env.event_manager
    for mode, names in manager.active_terms.items():
        for name in names:
            yield manager.get_term_cfg(name), mode not in _AT_THE_START


def _mjlabs_fields(env: Any) -> Iterator[tuple[str, Finder]]:
    later = [cfg.func for cfg, fires_later in _events(env) if fires_later]
    changing = {field for func in later for field in getattr(func, "model_fields", ())}
    for field in env.event_manager.domain_randomization_fields:
        if not (field.startswith(_LOOKS) or field.endswith(_DERIVED)):
            period = 1 if field in changing else _STEPS_BETWEEN_READS
            yield field, partial(_differing, env, field, partial(_of_model, env, field), period)


def _of_model(env: Any, field: str) -> Tensor:
    return getattr(env.sim.model, field)[:]  # the index unwraps mjlab's proxy


def _isaac_labs_fields(env: Any) -> Iterator[tuple[str, Finder]]:
    events: dict[tuple[str, str], list[tuple[Any, bool]]] = {}
    for cfg, fires_later in _events(env):
        kind = getattr(cfg.func, "__name__", type(cfg.func).__name__)
        if field := _FIELDS_OF_ISAAC_LABS_EVENTS.get(kind):
            key = cfg.params["asset_cfg"].name, field
            events.setdefault(key, []).append((cfg.func, fires_later))
    has_several_assets = len({asset for asset, _ in events}) > 1
    for (asset, field), own in events.items():
        name = f"{asset}_{field}" if has_several_assets else field
        changes = any(fires_later for _, fires_later in own)
        yield name, partial(_isaac_labs_field, env, name, asset, field, own[0][0], changes)


def _isaac_labs_field(
    env: Any, name: str, asset: str, field: str, event: Any, changes: bool
) -> Source | None:
    """Return a field of an asset, if it can be had with no wait on any step but the first."""

    def fetch() -> Tensor:
        return tensor_of(getattr(env.scene[asset].data, field))

    data = env.scene[asset].data
    if not type(data).__module__.startswith("isaaclab_newton."):
        # PhysX keeps these on the host, and Isaac Lab 2 has only their defaults in its data.
        is_readable = not changes and hasattr(data, field)
        return _differing(env, name, fetch, math.inf) if is_readable else None
    period = 1 if changes else _STEPS_BETWEEN_READS
    if field != "friction":
        return _differing(env, name, fetch, period)
    import warp

    friction = warp.to_torch(event._impl._friction_binding)  # what the event writes to
    return _differing(env, name, lambda: friction, period)


def _differing(env: Any, name: str, fetch: Callable[[], Tensor], period: float) -> Source | None:
    """Return a source of a field's elements that differ between envs now. This waits for a GPU."""
    field, envs = fetch(), env.num_envs
    if field.shape[0] != envs:
        raise ValueError(f"it has the shape {list(field.shape)} for {envs} envs")
    if not field.numel():
        return None
    flat = field.reshape(envs, -1)
    differing = (flat.amax(0) > flat.amin(0)).nonzero()[:, 0]
    sample = flat[:: math.ceil(envs / _COMPARED_ENVS)].index_select(1, differing).cpu().numpy()
    distinct: dict[bytes, int] = {}
    for place, values in zip(differing.tolist(), sample.T, strict=True):
        distinct.setdefault(values.tobytes(), place)
    if not (places := list(distinct.values())):
        return None
    group = FactorGroup(tuple(map(Factor, _names(name, places, field.shape[1:]))))
    return _Gathered(group, fetch, places, period)


def _names(field: str, places: list[int], shape: Sequence[int]) -> list[str]:
    """Name some places in one env's flattened field, by the last index if that tells them apart."""
    if len(places) == 1:
        return [field]
    if len(places) > _MAX_DISTINCT:
        return [f"mean_{field}"]
    indices = np.transpose(np.unravel_index(places, tuple(shape)))
    if len(set(indices[:, -1])) == len(places):
        indices = indices[:, -1:]
    return [field + "".join(f"[{x}]" for x in index) for index in indices]


class _Gathered(Source):
    """Takes some places of a field, or their mean, once in every `period` steps."""

    def __init__(
        self, group: FactorGroup, fetch: Callable[[], Tensor], places: list[int], period: float
    ) -> None:
        field = fetch()
        super().__init__(group, len(field), field.device)
        self._fetch, self._period = fetch, period
        self._places = torch.tensor(places, device=field.device)
        self._is_mean = len(places) > len(group.factors)
        self._steps_left = 0.0

    def update(self, copies: Copies) -> None:
        self._steps_left -= 1
        if self._steps_left > 0:
            return
        self._steps_left = self._period
        flat = self._fetch().detach().reshape(len(self._buffer), -1).float()
        if self._is_mean:
            torch.mean(flat.index_select(1, self._places), 1, keepdim=True, out=self._buffer)
        else:
            torch.index_select(flat, 1, self._places, out=self._buffer)
