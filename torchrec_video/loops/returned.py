"""Reading what an env's `step` returns, in any library's form."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from torchrec_video.loops import infos
from torchrec_video.loops.columns import ends_of, per_env, reward_of
from torchrec_video.loops.simulator import ADD_CALL, Simulator
from torchrec_video.steps.masks import any_of, as_mask, both
from torchrec_video.steps.results import Entries
from torchrec_video.steps.step import Ends
from torchrec_video.threads.host_copy import BOOLS, Column

_DM_ENV_LAST = 2  # its `step_type` at the end of an episode


class Returned(NamedTuple):
    """One step of the whole batch."""

    observation: object
    own: Entries  # the observation, the reward, `terminated` and `truncated`, as options see them
    info: Entries
    ends: Ends


def read_step(result: Any, simulator: Simulator) -> Returned:
    size = simulator.size
    if hasattr(result, "step_type"):
        result = _from_dm_env(result, size)
    if not (isinstance(result, tuple | list) and len(result) in (4, 5)):
        raise TypeError(
            f"wrap cannot read this env's step, which gave {type(result).__name__} where "
            f"(observation, reward, terminated, truncated, info) is usual. {ADD_CALL}"
        )
    if len(result) == 5 and simulator.has_privileged_observations:
        result = result[0], *result[2:]
    observation, reward, *flags, given_info = result
    info = infos.by_key(given_info, bool(size))
    if simulator.hides_final_observation:
        info = infos.WithoutFinalObservation(info)
    if len(flags) == 2:
        ends = ends_of(flags[0], flags[1], size)
    else:
        ends, flags = _ends_of_done(flags[0], info, size), [None, None]
    if isinstance(reward, dict):
        reward = _shaped(reward_of(reward, size), size)
    own = {
        "observation": observation,
        "reward": reward,
        "terminated": _as_bools(flags[0], ends.terminated, size),
        "truncated": _as_bools(flags[1], ends.truncated, size),
    }
    return Returned(observation, own, info, ends)


def with_ends(returned: Returned, ends: Ends, size: tuple[int, ...]) -> Returned:
    """Return the step with other flags, which are bools."""
    flags = {name: _shaped(getattr(ends, name), size) for name in ("terminated", "truncated")}
    return returned._replace(own={**returned.own, **flags}, ends=ends)


def _from_dm_env(result: Any, size: tuple[int, ...]) -> tuple[object, ...]:
    is_last = np.asarray(result.step_type) == _DM_ENV_LAST
    discount = np.asarray(result.discount)
    reward = np.zeros(size) if result.reward is None else result.reward
    return result.observation, reward, is_last & (discount == 0), is_last & (discount != 0), {}


def _ends_of_done(done: object, info: Entries, size: tuple[int, ...]) -> Ends:
    """Split a lone `done` flag by what the info says of time limits."""
    if (ended := any_of(ends_of(done, None, size))) is None:
        return Ends()
    is_cut = info.get("time_outs", info.get("TimeLimit.truncated", np.zeros(size, bool)))
    if isinstance(is_cut, list):
        is_cut = [bool(flag) for flag in is_cut]
    truncated = both(ended, as_mask(per_env("time_outs", is_cut, size)))
    return Ends(both(ended, ~truncated), truncated)


def _as_bools(given: object, column: Column | None, size: tuple[int, ...]) -> object:
    """Return a flag as the env gave it if that was as bools, and else its column."""
    if getattr(given, "dtype", None) in BOOLS or isinstance(given, bool):
        return given
    return _shaped(as_mask(column), size)


def _shaped(column: Column | None, size: tuple[int, ...]) -> Column:
    return np.zeros(size, bool) if column is None else column.reshape(size)
