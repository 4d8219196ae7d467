"""A step's reward and flags in any library's form, as one value for each env."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.masks import as_mask, both, either
from torchrec_video.steps.step import Ends
from torchrec_video.threads.host_copy import TORCH_DTYPES, Column, as_column

ROLLOUT_HINT = "For several steps at once, with time first, call add_rollout."
_ON_HOST = np.ndarray, int, float, np.generic
_ALL = "__all__"  # RLlib's flag for the whole episode


def reward_of(reward: object, size: tuple[int, ...]) -> Column | None:
    """Return each env's reward, summed over agents and objectives."""
    if not isinstance(reward, dict):
        return per_env("reward", reward, size)
    if not reward:
        return np.zeros(size or 1)
    parts = [reward_of(part, size) for part in reward.values()]
    return functools.reduce(
        operator.add, [as_column(x) if isinstance(x, Tensor) else x for x in parts]
    )


def ends_of(terminated: object, truncated: object, size: tuple[int, ...]) -> Ends:
    """Return each env's flags. Dicts by agent end an episode once all agents are done."""
    if not (isinstance(terminated, dict) or isinstance(truncated, dict)):
        return Ends(per_env("terminated", terminated, size), per_env("truncated", truncated, size))
    ended = _by_agent("terminated", terminated, size)
    cut = _by_agent("truncated", truncated, size)
    if _ALL in ended or _ALL in cut:
        return Ends(ended.get(_ALL), cut.get(_ALL))
    no_one = np.zeros(size or 1, bool)
    agents = ended | cut
    if not agents:
        return Ends(no_one, no_one)
    done = [either(ended.get(agent, no_one), cut.get(agent, no_one)) for agent in agents]
    is_over = functools.reduce(both, done)
    is_cut = both(is_over, functools.reduce(either, cut.values(), no_one))
    has_ended = functools.reduce(both, [ended.get(agent, no_one) for agent in agents], is_over)
    return Ends(has_ended, is_cut)


def _by_agent(name: str, flags: object, size: tuple[int, ...]) -> dict[object, Column]:
    if not isinstance(flags, dict):
        flags = {_ALL: flags} if np.any(np.asarray(flags)) else {}
    return {agent: as_mask(per_env(name, flag, size)) for agent, flag in flags.items()}


def per_env(name: str, value: object, size: tuple[int, ...]) -> Column | None:
    """Return a reward or a flag as `[envs]`, in its own dtype.

    Further dimensions are agents: the flag of any ends the episode, and their rewards add up. It
    may be the caller's own array, so it holds only during the call.
    """
    if value is None:
        return None
    if type(value) is Tensor and value.shape == size != () and not value.requires_grad:
        return value
    column = _as_array(name, value)
    count = size[0] if size else 1
    if column.shape == (count,):
        return column
    is_flag = name != "reward"
    length = len(column) if column.ndim else 1
    if length != count and (size or is_flag):  # one env's reward may have several objectives
        raise ValueError(
            f"{name} has the shape {list(column.shape)}, but the batch has {count} env(s). Give "
            "one value for each env. For a batch of another size, close() this Recorder first. "
            + ROLLOUT_HINT
        )
    column = column.reshape(count, -1)
    if column.shape[1] == 1:
        return column[:, 0]
    return column.any(1) if is_flag else column.sum(1)


def _as_array(name: str, value: object) -> Column:
    if isinstance(value, _ON_HOST):
        array = np.asarray(value)
        return array if array.dtype in TORCH_DTYPES else array.astype(float)
    if isinstance(value, Mapping):
        raise TypeError(f"{name} must hold a value for each env, got the keys {list(value)}.")
    return as_column(as_tensor(value))
