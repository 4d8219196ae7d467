"""Cutting a factor's values into a few groups."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from torchrec_video.gallery.conditions import value_text
from torchrec_video.gallery.part_of_run import Part
from torchrec_video.stored.episodes import Factor

_MOST_VALUES = 12  # more are cut into ranges
_RANGES = 6
Value = str | float | None


class Group(NamedTuple):
    """One value of a factor, a range of them, or with neither the steps that have none."""

    label: str
    value: Value = None
    bounds: tuple[float | None, float | None] | None = None  # from the first, below the second

    @property
    def is_known(self) -> bool:
        return self.value is not None or self.bounds is not None


class Grouping(NamedTuple):
    """The groups of a part's rows."""

    groups: list[Group]
    of_events: np.ndarray  # each row's place among the groups
    of_steps: np.ndarray


def grouping_of(part: Part, factor: Factor) -> Grouping:
    """Group a part's rows by one factor. No group is empty."""
    events, steps = part.column(part.events, factor.name), part.column(part.steps, factor.name)
    both = np.concatenate([events, steps])
    is_known = ~np.isnan(both)
    values = np.unique(both[is_known])
    if factor.kind == "text" or len(values) <= _MOST_VALUES:
        groups = [Group(value_text(plain), plain) for plain in map(factor.plain, values)]
        places = np.searchsorted(values, both)
    else:
        edges = _edges(events, steps, factor.kind == "whole")
        groups = [_range(*pair, factor) for pair in itertools.pairwise([None, *edges, None])]
        places = np.searchsorted(np.array(edges, both.dtype), both, "right")
    places[~is_known] = len(groups)
    groups.append(Group("none"))

    order = np.flatnonzero(np.bincount(places)).tolist()
    if factor.kind == "text":
        order.sort(key=lambda place: (not groups[place].is_known, groups[place].label.lower()))
    new_places = np.zeros(len(groups), int)
    new_places[order] = range(len(order))
    of_events, of_steps = np.split(new_places[places], [len(events)])
    return Grouping([groups[place] for place in order], of_events, of_steps)


def crossed(rows: Grouping, columns: Grouping) -> Grouping:
    """Return a group for each pair of two factors' groups, row by row. Some may be empty."""
    pairs = itertools.product(rows.groups, columns.groups)
    return Grouping(
        [Group(f"{row.label}, {column.label}") for row, column in pairs],
        rows.of_events * len(columns.groups) + columns.of_events,
        rows.of_steps * len(columns.groups) + columns.of_steps,
    )


def _edges(events: np.ndarray, steps: np.ndarray, is_whole: bool) -> list[float]:
    """Return round numbers between which there are about as many rows.

    Events count for half of those, so that the ranges are narrow where they crowd.
    """
    samples = [x[np.isfinite(x)].astype(float) for x in (events, steps)]
    shares = np.linspace(0, 1, 101)
    mixed = np.concatenate([np.quantile(x, shares) for x in samples if len(x)])
    edges = np.unique(np.quantile(mixed, np.linspace(0, 1, _RANGES + 1)))
    if len(edges) < 3:  # nearly all have one value
        edges = np.array([edges[0], edges.mean(), edges[-1]])
    rounded = set()
    for before, edge, after in zip(edges, edges[1:], edges[2:], strict=False):
        gap = min(edge - before, after - edge) or 1.0
        digits = -math.floor(math.log10(gap / 2))
        rounded.add(
            math.ceil(round(edge, digits)) if is_whole else round(float(edge), digits) + 0.0
        )
    return sorted(rounded)


def _range(low: float | None, high: float | None, factor: Factor) -> Group:
    def text(number: float) -> str:
        return f"{number:.12g}"

    if low is None:
        label = f"under {text(high or 0)}"
    elif high is None:
        label = f"{text(low)} or more"
    elif factor.kind == "whole":
        label = text(low) if high == low + 1 else f"{text(low)} to {text(high - 1)}"
    else:
        label = f"{text(low)} to {text(high)}"
    return Group(label, bounds=(low, high))
