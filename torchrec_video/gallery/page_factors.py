"""The rates by factors, as the page reads them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from torchrec_video.gallery.factor_groups import Group, crossed, grouping_of
from torchrec_video.gallery.factor_rates import FactorEffect, GroupRate, Rates, effects_in
from torchrec_video.gallery.part_of_run import Part

_PAIRED_FACTORS = 4  # each event's first ones are shown against each other
_ALWAYS_PAIRED = "terrain", "level"
_MOST_CELLS = 200  # of a pair
Json = dict[str, object]


def page_factors(part: Part) -> Json:
    """Return each event's factors in the order of how much they matter, and pairs of the first."""
    effects = effects_in(part)
    groupings = {name: grouping_of(part, factor) for name, factor in part.factors.items()}
    wanted = {event: _pairs_of(own, list(part.factors)) for event, own in effects.items()}
    pairs: dict[str, list[Json]] = {event: [] for event in effects}
    for rows, columns in dict.fromkeys(itertools.chain(*wanted.values())):
        grouping = crossed(groupings[rows], groupings[columns])
        if len(grouping.groups) > _MOST_CELLS:
            continue
        rates = Rates(part, grouping)
        for event in (event for event in effects if (rows, columns) in wanted[event]):
            cells = [_numbers(rate) for rate in rates.of_event(event)]
            pairs[event].append({"rows": rows, "columns": columns, "cells": cells})
    return {
        "part": {"first": part.first_place, "last": part.last_place, "text": part.description},
        "groups": {name: list(map(_group, x.groups)) for name, x in groupings.items()},
        "events": {
            event: {"factors": list(map(_effect, own)), "pairs": pairs[event]}
            for event, own in effects.items()
        },
    }


def _pairs_of(effects: Sequence[FactorEffect], order: Sequence[str]) -> list[tuple[str, str]]:
    names = [effect.factor.name for effect in effects]
    chosen = {*names[:_PAIRED_FACTORS], *(name for name in _ALWAYS_PAIRED if name in names)}
    return list(itertools.combinations(sorted(chosen, key=order.index), 2))


def _group(group: Group) -> Json:
    if group.bounds:
        return {"label": group.label, "from": group.bounds[0], "below": group.bounds[1]}
    is_infinite = group.value in (float("inf"), float("-inf"))  # which JSON and sidecars lack
    return {"label": group.label, "value": None if is_infinite else group.value}


def _effect(effect: FactorEffect) -> Json:
    return {
        "name": effect.factor.name,
        "sentence": effect.sentence() if effect.matters else None,
        "rates": list(map(_numbers, effect.rates)),
    }


def _numbers(rate: GroupRate) -> list[float]:
    """Return the events, the env steps, and the two ends of their ratio's interval."""
    return [round(rate.events), round(rate.env_steps), *(float(f"{x:.4g}") for x in rate[-2:])]
