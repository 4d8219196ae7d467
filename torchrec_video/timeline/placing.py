"""Which envs have each of a row's entries. The overlays and `data=` go by this one rule."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from torchrec_video.compose.overlays.entries import Entry
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.results import EndedObservations, Role
from torchrec_video.timeline.restarts import Mask
from torchrec_video.timeline.row import Datum, Row

HostColumns = Mapping[Hashable, np.ndarray]


class Placed(NamedTuple):
    """One entry of a row, for some envs."""

    key: Entry | Saved  # among a frame's values
    from_policy: bool  # so it goes on the frame before
    array: np.ndarray
    present: Mask | None  # the envs that have it, if some may not


def placed_entries(row: Row, columns: HostColumns, envs: slice) -> Iterator[Placed]:
    """Yield the row's entries. `columns` has their part for these `envs`."""
    for key, role in row.entries.items():
        if key not in columns or (isinstance(key, Datum) and key.saved.is_presence):
            continue
        array = columns[key]
        from_policy = role is Role.POLICY
        present = None
        if isinstance(key, Datum):
            present = columns.get(Datum(Saved(key.saved.name, is_presence=True)))
        if role is Role.OBSERVATION:
            is_own = _of_own_episode(row, array, envs)
            if present is None:
                present = is_own
            elif is_own is not None:
                present = present & is_own
        if isinstance(key, Entry):
            yield Placed(key, from_policy, array, present)
        elif key.parts:
            for name, at in key.parts:
                yield Placed(Saved(name), from_policy, array[:, at], present)
        elif key.is_unsigned:
            yield Placed(key.saved, from_policy, array.view(f"u{array.itemsize}"), present)
        else:
            yield Placed(key.saved, from_policy, array, present)


def _of_own_episode(row: Row, observation: np.ndarray, envs: slice) -> Mask | None:
    """Return the envs whose observation belongs to the step's episode, if some may not."""
    if row.outcome is None or row.ended_observations is EndedObservations.TERMINAL:
        return None
    goes_on = row.outcome[envs] == 0
    if row.ended_observations is EndedObservations.NEXT_EPISODE:
        return goes_on
    return goes_on | ~_is_blank(observation)


def _is_blank(array: np.ndarray) -> Mask:
    """Say for each env whether it is all 0, NaN or -1, as TorchRL fills in a missing one."""
    values = array.reshape(len(array), -1)
    is_nan = values != values
    return (values == 0).all(1) | is_nan.all(1) | (values.astype(float) == -1).all(1)
