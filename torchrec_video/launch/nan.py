"""Finding the NaNs and infinities of a step, and where each env's showed first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.results import Results
from torchrec_video.timeline.events import ResultsFunction

CAUSES = "action", "state", "observation", "reward"  # in the order that a step makes them
Name = tuple[Any, ...]  # a cause, and the path to one of its arrays


class FirstNan(ResultsFunction):
    """An event's `when`, which is true for an env on the step where its numbers go bad.

    An infinity counts too, except in an array that had some on the first step, as depth does.
    """

    def __init__(self) -> None:
        self._may_be_infinite: set[Name] | None = None
        self._was_bad: Tensor | None = None  # for each env, unless the whole batch was fine

    def __call__(self, results: Results) -> dict[str, Tensor]:
        states = results.read_states() if results.read_states else None
        sources = results.get("action"), states, results.observations(), results.get("reward")
        is_steady = self._may_be_infinite is not None and self._was_bad is None
        if is_steady and _is_finite_on_host(sources):
            return {}
        envs = math.prod(results.selection.batch_size)
        arrays = dict(_arrays(dict(zip(CAUSES, sources, strict=True)), envs, ()))
        if self._may_be_infinite is None:
            self._may_be_infinite = {name for name, x in arrays.items() if _has_infinity(x)}
        if all(map(_is_finite_on_host, arrays.values())):
            self._was_bad = None
            return dict.fromkeys(CAUSES, torch.zeros(envs, dtype=torch.bool, device="cpu"))
        return self._first_causes(arrays, envs, results)

    def _first_causes(
        self, arrays: dict[Name, Any], envs: int, results: Results
    ) -> dict[str, Tensor]:
        tensors = {name: as_tensor(x).reshape(envs, -1) for name, x in arrays.items()}
        device = next((x.device for x in tensors.values() if not x.is_cpu), torch.device("cpu"))
        totals = [self._total(name, x).to(device, non_blocking=True) for name, x in tensors.items()]
        is_bad = torch.stack(totals) * 0 != 0
        # The arrays are in the order of their causes, so the first bad one names the cause.
        bad_so_far = is_bad.cumsum(0)
        is_first = is_bad & (bad_so_far == 1)
        if self._was_bad is not None:
            is_first = is_first > self._was_bad
        self._was_bad = bad_so_far[-1] > 0
        if (ended := results.get("terminated")) is not None and math.prod(np.shape(ended)) == envs:
            self._was_bad = self._was_bad > as_tensor(ended).to(device, non_blocking=True).view(-1)
        causes = {}
        for cause in CAUSES:
            if rows := [row for row, name in enumerate(tensors) if name[0] == cause]:
                own = is_first[rows[0] : rows[-1] + 1]
                causes[cause] = own[0] if len(own) == 1 else own.any(0)
        return causes

    def _total(self, name: Name, array: Tensor) -> Tensor:
        """Return a number for each env that is finite if all of its own are."""
        if name in (self._may_be_infinite or ()):
            array = array.clamp(-1, 1)  # which keeps a NaN
        if array.shape[1] == 1:
            return array[:, 0]
        return array.sum(1, dtype=torch.promote_types(array.dtype, torch.float32))


def _arrays(value: Any, envs: int, name: Name) -> Iterator[tuple[Name, Any]]:
    """Yield the arrays of floats that have a part for each env, however they are nested."""
    if isinstance(value, Tensor):
        if value.is_floating_point() and value.numel() and not value.numel() % envs:
            yield name, value
    elif isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and value.size and not value.size % envs:
            yield name, value
    elif isinstance(value, Mapping | tuple):
        for key, part in enumerate(value) if isinstance(value, tuple) else value.items():
            yield from _arrays(part, envs, (*name, key))
    elif isinstance(value, list) or hasattr(value, "__dlpack__"):
        try:
            tensor = as_tensor(value)
        except (TypeError, ValueError, RuntimeError):  # it holds no numbers of one shape
            return
        yield from _arrays(tensor, envs, name)


def _has_infinity(array: Any) -> bool:
    return bool(as_tensor(array).isinf().any())


def _is_finite_on_host(value: object) -> bool:
    """Say whether one sum of each array clears the whole batch. On a GPU, reading it would wait."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind != "f" or math.isfinite(np.add.reduce(value, None))
    if isinstance(value, Tensor):
        return not value.is_floating_point() or (value.is_cpu and math.isfinite(value.sum().item()))
    if isinstance(value, tuple):
        return all(map(_is_finite_on_host, value))
    if isinstance(value, dict):
        return all(map(_is_finite_on_host, value.values()))
    return value is None  # `_arrays` knows the rarer forms
