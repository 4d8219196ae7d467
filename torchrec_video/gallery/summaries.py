"""What `list` says of a recorder beside its clips: the trend, and the rates by factors."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Catalog
from torchrec_video.gallery.conditions import Condition
from torchrec_video.gallery.factor_groups import grouping_of
from torchrec_video.gallery.factor_rates import GroupRate, Rates, effects_in, events_of
from torchrec_video.gallery.part_of_run import Part, read_part
from torchrec_video.gallery.table import printable
from torchrec_video.gallery.trend import Total, Trend, read_trend, total_of
from torchrec_video.stored.episodes import Header

Headers = Mapping[str, dict[Path, Header]]  # of each recorder's tables
_NAMED_FACTORS = 3  # for each event
_RATE_STEPS = 1000


def summaries(
    catalog: Catalog, headers: Headers, conditions: Sequence[Condition], problems: list[str]
) -> list[str]:
    """Return a text for each recorder: its trend, and the factors that clearly matter."""
    texts = []
    for name in sorted({*catalog.counts_files, *headers}):
        lines = []
        if trend := read_trend(catalog.counts_files.get(name, ()), problems):
            lines += _trend_lines(name, trend)
        if part := read_part(headers.get(name, {}), _on_step(conditions), problems):
            lines += _factor_lines(part, "  " if lines else f"{name}: ")
        if lines:
            texts.append("\n".join(map(printable, lines)))
    return texts


def _trend_lines(name: str, trend: Trend) -> list[str]:
    whole = total_of(trend.lines)
    title = f"{name}: {whole.episodes:,} episode{'s' * (whole.episodes != 1)} ended"
    if trend.has_sums:
        title += f" in {trend.exposure(whole):,} env steps"
    fifths = trend.fifths() or ()
    parts = [whole, *fifths]
    titles = ["first fifth", "last fifth"] if fifths else []

    def between(event: str, part: Total) -> str:
        count = part.events[event]
        return _number(trend.exposure(part) / count) if count else "no event"

    rows = []
    if whole.events:
        rows.append(
            ["event", "count", f"{'env' if trend.has_sums else 'batch'} steps between", *titles]
        )
    for event, count in whole.events.most_common():
        rows.append([event, f"{count:,}", *(between(event, part) for part in parts)])
    if whole.mean_return is not None:
        rows.append(["episodes", "", "mean", *titles])
        rows.append(["return", "", *(_number(part.mean_return) for part in parts)])
        rows.append(["length", "", *(_number(part.mean_length) for part in parts)])
    return [title if whole.events else f"{title}, with no event", *_aligned(rows, texts=1)]


def _factor_lines(part: Part, beginning: str) -> list[str]:
    sentences = []
    for effects in effects_in(part).values():
        sentences += [x.sentence() for x in effects[:_NAMED_FACTORS] if x.matters]
    if not sentences:
        return []
    return [f"{beginning}In {part.description}:", *(f"    {sentence}" for sentence in sentences)]


def rates_by(
    factor: str,
    headers: Headers,
    conditions: Sequence[Condition],
    is_json: bool,
    problems: list[str],
) -> str:
    """Return what `list --by` prints. With `is_json`, the parts' descriptions go to `problems`."""
    known = dict.fromkeys(
        x.name for own in headers.values() for header in own.values() for x in header.factors
    )
    if not known:
        raise UsageError(
            "There is no table of episodes here. A recorder saves one if it has an Event or "
            "success=, and earlier releases saved none."
        )
    name = _factor_named(factor, list(known), f"--by {factor!r}")
    on_events = [x for x in conditions if x.name.lower() in ("event", "cause")]
    on_factors = [
        (x, _factor_named(x.name, list(known), f"{x.text!r} beside --by", "step, event, cause, "))
        for x in conditions
        if x not in (*on_events, *_on_step(conditions))
    ]
    texts, rows = [], []
    for recorder, own in sorted(headers.items()):
        part = read_part(own, _on_step(conditions), problems)
        if part is None or not {name, *(other for _, other in on_factors)} <= part.factors.keys():
            continue
        for condition, other in on_factors:
            part = part.where(condition, other)
        rates = Rates(part, grouping_of(part, part.factors[name]))
        events = [x for x in events_of(part) if all(_holds_for(x, wanted) for wanted in on_events)]
        by_event = {event: rates.of_event(event) for event in events}
        title = f"{recorder}, by {name} in {part.description}"
        if is_json:
            problems.append(title)
        rows += [_json_row(recorder, name, x, rate) for x in events for rate in by_event[x]]
        texts.append("\n".join(map(printable, _rate_lines(title, name, by_event))))
    if not texts:
        problems.append(f"No step with {name} meets the conditions.")
    return json.dumps(rows, indent=2) if is_json else "\n\n".join(texts)


def _factor_named(given: str, known: Sequence[str], option: str, others: str = "") -> str:
    bare = given.strip().removeprefix("factors.")
    for matches in (
        [x for x in known if x in (given, bare)],
        [x for x in known if x.lower() == bare.lower()],
    ):
        if matches:
            return matches[0]
    raise UsageError(f"{option} names no factor. Use one of: {others}{', '.join(known)}.")


def _on_step(conditions: Sequence[Condition]) -> list[Condition]:
    return [condition for condition in conditions if condition.name.lower() == "step"]


def _holds_for(name: str, condition: Condition) -> bool:
    """Say whether a condition on `event` or `cause` holds for a name of the counts."""
    event, _, cause = name.partition("/")
    if condition.wanted == name.lower():
        return condition.holds(name)
    return condition.holds(event if condition.name.lower() == "event" else cause or None)


def _rate_lines(title: str, factor: str, by_event: Mapping[str, Sequence[GroupRate]]) -> list[str]:
    if not by_event:
        return [f"{title}: no event"]
    rows = [["event", factor, "events", "env steps", f"per {_RATE_STEPS:,} steps", "95% interval"]]
    for event, rates in by_event.items():
        for rate in rates:
            counts = f"{rate.events:,.0f}", f"{rate.env_steps:,.0f}"
            value, low, high = (_number(x * _RATE_STEPS) for x in (rate.rate, rate.low, rate.high))
            rows.append([event, rate.group.label, *counts, value, f"{low} to {high}"])
    return [title, *_aligned(rows, texts=2)]


def _json_row(recorder: str, factor: str, event: str, rate: GroupRate) -> dict[str, object]:
    group = rate.group
    row: dict[str, object] = {"recorder": recorder, "event": event, "factor": factor}
    is_infinite = group.value in (math.inf, -math.inf)  # which JSON lacks
    row["value"] = group.label if group.bounds or is_infinite else group.value
    if group.bounds:
        row["from"], row["below"] = group.bounds
    counts = {"events": round(rate.events), "env_steps": round(rate.env_steps)}
    return row | counts | {"rate": rate.rate, "low": rate.low, "high": rate.high}


def _number(number: float | None) -> str:
    """Return a number with three digits, or all those before its point."""
    if number is None:
        return "-"
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number:.3g}"


def _aligned(rows: Sequence[Sequence[str]], texts: int) -> list[str]:
    """Return the lines of a table whose first so many columns are text, and the rest numbers."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [*map(str.ljust, row[:texts], widths), *map(str.rjust, row[texts:], widths[texts:])]
        lines.append("  ".join(["", *cells]))
    return lines
