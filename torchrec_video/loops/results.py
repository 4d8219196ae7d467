"""A step's reward and flags in any library's form, as one value for each env."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.step import Ends
from torchrec_video.threads.host_copy import BOOLS, TORCH_DTYPES, Column, HostCopy, as_column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.row import if_any

_ON_HOST = np.ndarray, int, float, np.generic
ROLLOUT_HINT = "For several steps at once, with time first, call add_rollout."
_ALL = "__all__"  # RLlib's flag for the whole episode


def reward_of(reward: Any, size: tuple[int, ...], is_raw: bool = False) -> Column | None:
    """Summed over agents and objectives."""
    if isinstance(reward, dict):
        parts = [reward_of(part, size) for part in reward.values()]
        return functools.reduce(operator.add, parts) if parts else np.zeros(size or 1)
    return per_env("reward", reward, size, is_raw)


def ends_of(terminated: Any, truncated: Any, size: tuple[int, ...], is_raw: bool = False) -> Ends:
    """Dicts by agent end an episode once all agents are done."""
    if not (isinstance(terminated, dict) or isinstance(truncated, dict)):
        terminated = per_env("terminated", terminated, size, is_raw)
        return Ends(terminated, per_env("truncated", truncated, size, is_raw))
    no_one = np.zeros(size or 1, bool)
    ended, cut = (
        {agent: per_env(name, flag, size) for agent, flag in _by_agent(flags).items()}
        for name, flags in (("terminated", terminated), ("truncated", truncated))
    )
    if _ALL in ended or _ALL in cut:
        return Ends(ended.get(_ALL), cut.get(_ALL))
    done = [either(ended.get(agent, no_one), cut.get(agent, no_one)) for agent in ended | cut]
    is_over = functools.reduce(both, done) if done else no_one
    is_cut = both(is_over, functools.reduce(either, cut.values(), no_one))
    has_ended = functools.reduce(both, [ended.get(agent, no_one) for agent in ended | cut], is_over)
    return Ends(has_ended, is_cut)


def _by_agent(flags: Any) -> Mapping[Any, Any]:
    return flags if isinstance(flags, dict) else {_ALL: flags} if np.any(flags) else {}


def per_env(name: str, value: Any, size: tuple[int, ...], is_raw: bool = False) -> Column | None:
    """`[count]` bools, or rewards. Further dimensions are agents: any ends it, and rewards add.

    It may be the caller's own array, so it holds only during the call. For a raw step, a flag keeps
    its dtype and a tensor stays one.
    """
    if value is None:
        return None
    if is_raw and type(value) is Tensor and value.shape == size != () and not value.requires_grad:
        return value
    is_flag = name != "reward"
    if isinstance(value, _ON_HOST):
        value = np.asarray(value)
        if is_raw and value.dtype not in TORCH_DTYPES:
            value = value.astype(float)
    elif isinstance(value, Mapping):
        raise TypeError(f"{name} must hold a value for each env, got the keys {list(value)}.")
    else:
        value = as_column(value if isinstance(value, Tensor) else as_tensor(value))
    if value.shape != (count := size[0] if size else 1,):
        if (len(value) if value.ndim else 1) != count and (size or is_flag):
            raise ValueError(
                f"{name} has the shape {list(value.shape)}, but the batch has {count} env(s). Give "
                "one value for each env. For a batch of another size, close() this Recorder first. "
                + ROLLOUT_HINT
            )
        value = value.reshape(count, -1)
        if value.shape[1] == 1:
            value = value[:, 0]
        elif is_flag:
            value = value.any(1)
        else:
            value = value.sum(1)
    return value != 0 if is_flag and not is_raw and value.dtype not in BOOLS else value


def any_end(ends: Ends) -> Column | None:
    """A new mask, or `None` if it is known that no row has ended."""
    terminated, truncated = if_any(ends.terminated), if_any(ends.truncated)
    if terminated is None or truncated is None:
        ended = truncated if terminated is None else terminated
        return None if ended is None else ended | False
    return either(terminated, truncated)


def ended_envs(ends: Ends, size: tuple[int, ...]) -> Column | None:
    """Likewise for a raw step's flags, which have any dtype."""
    return any_end(ends_of(ends.terminated, ends.truncated, size))


def either(first: Column, second: Column) -> Column:
    return operator.or_(*_alike(first, second))


def both(first: Column, second: Column) -> Column:
    return operator.and_(*_alike(first, second))


def _alike(first: Column, second: Column) -> tuple[Column, Column]:
    """Both on the device, if either is."""
    if isinstance(first, Tensor) == isinstance(second, Tensor):
        return first, second
    device = (first if isinstance(first, Tensor) else second).device
    first, second = (
        torch.as_tensor(x).to(device, non_blocking=device.type == "cuda") for x in (first, second)
    )
    return first, second


class Contradictions:
    """Warns once if the steps contradict a guess at how an env resets. It waits for no device."""

    def __init__(self, warning: str, problems: Problems) -> None:
        self.warning, self._problems = warning, problems
        self._unread: collections.deque[HostCopy] = collections.deque()

    def expect_none(self, envs: Column, *columns: Column | None) -> None:
        """Each column should be zero for these envs."""
        self._unread.append(HostCopy(dict(enumerate([envs, *columns]))))
        while self._unread and self._unread[0].has_arrived():
            found = self._unread.popleft().get()
            if any(found[index][found[0]].any() for index in found if index):
                self._problems.warn_once(self.warning)
