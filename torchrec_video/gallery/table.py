"""`list`: choosing clips by their fields, and printing them."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Sequence
from typing import Any

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Entry
from torchrec_video.gallery.conditions import Condition, is_number, parse, value_text
from torchrec_video.stored.rate import RecorderRate
from torchrec_video.stored.sidecar import json_fields

_SHORT_NAMES = {"return": "episode_return", "length": "episode_length", "frames": "num_frames"}
_COLUMNS = ("file", "step", "env", "episode", "return", "length", "frames", "outcome", "event")
_INFO_FIRST = ("cause", "success", "seed")  # these were `info`'s names before they were fields
_FOLDER = "clip.folder"  # so that an entry of `info` called "folder" comes first
_ELEMENT = re.compile(r"(.+)\[(-?\d+)\]")

Row = dict[str, Any]


def select(
    entries: Sequence[Entry], where: Sequence[str], sort: str | None, reverse: bool
) -> list[Entry]:
    """The entries that meet every condition. Those without the `sort` field always come last."""
    conditions = [condition for text in where for condition in parse(text)]
    if not (entries and (where or sort)):
        return list(entries[:: -1 if reverse else 1])
    rows = [(_row(entry), entry) for entry in entries]
    names = list(dict.fromkeys(name for row, _ in rows for name in row))
    for condition in conditions:
        condition.check(_compared([row for row, _ in rows], condition, names))
    for condition in conditions:
        values = _compared([row for row, _ in rows], condition, names)
        rows = [pair for pair, value in zip(rows, values, strict=True) if condition.holds(value)]
    if not sort:
        return [entry for _, entry in rows[:: -1 if reverse else 1]]
    values = _values([row for row, _ in rows], sort, names)
    keys = [(_sort_key(value), entry) for value, (_, entry) in zip(values, rows, strict=True)]
    ranked = sorted((pair for pair in keys if pair[0]), key=operator.itemgetter(0), reverse=reverse)
    return [entry for _, entry in ranked] + [entry for key, entry in keys if not key]


def as_json(entries: Sequence[Entry]) -> str:
    rows = [
        json_fields(clip := entry.sidecar.future_clip)
        | _beyond_clip(entry)
        | {"path": str(clip.path)}
        | ({"factors": entry.sidecar.factors} if entry.sidecar.factors else {})
        for entry in entries
    ]
    return json.dumps(rows, indent=2)


def as_table(entries: Sequence[Entry]) -> str:
    """Columns that no clip has a value for are left out."""
    rows = [_row(entry) for entry in entries]
    info = dict.fromkeys(name for entry in entries for name in entry.sidecar.clip.info)
    own = [*_COLUMNS, *(name for name in _INFO_FIRST if any(row[name] is not None for row in rows))]
    titles = [(name, _SHORT_NAMES.get(name, name)) for name in own]
    titles += [(f"info.{name}" if name in own else name, f"info.{name}") for name in info]
    columns = []
    for title, field in titles:
        values = [row.get(field) for row in rows]
        if given := [value for value in values if value is not None]:
            cells = [printable(title), *(printable(value_text(value)) for value in values)]
            align = str.rjust if all(map(is_number, given)) else str.ljust
            width = max(map(len, cells))
            columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def success_rates(rates: Sequence[RecorderRate], are_chosen: bool) -> list[str]:
    """Return a line for each. Recorders may share an env, so those of one run are told apart."""
    runs = [rate.run for rate in rates]
    lines = []
    for run, tag, rate in rates:
        name = f"{run} [{tag}]" if runs.count(run) > 1 else run
        lines.append(
            printable(f"{name}: success {rate}{' among the chosen clips' if are_chosen else ''}")
        )
    return lines


def printable(text: str) -> str:
    """With line breaks and a terminal's control codes spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _beyond_clip(entry: Entry) -> Row:
    origin = {name: getattr(entry.sidecar, name) for name in ("created_ns", "rank", "worker")}
    return {"file": entry.file, "outcome": entry.outcome} | origin


def _row(entry: Entry) -> Row:
    row = vars(entry.sidecar.future_clip) | _beyond_clip(entry)
    info = {f"info.{name}": value for name, value in row.pop("info").items()}
    factors = {f"factors.{name}": value for name, value in (entry.sidecar.factors or {}).items()}
    return row | info | factors | {_FOLDER: entry.run}


def _compared(rows: Sequence[Row], condition: Condition, names: Sequence[str]) -> list[Any]:
    """Return what a condition tests. A cause may be named with its event, as `list` prints it."""
    values = _values(rows, condition.name, names)
    if condition.name.lower() != "cause" or "/" not in condition.wanted:
        return values
    whole = (f"{row['event']}/{row['cause']}" for row in rows)
    pairs = zip(whole, values, strict=True)
    return [x if x.lower().startswith(condition.wanted) else own for x, own in pairs]


def _values(rows: Sequence[Row], name: str, names: Sequence[str]) -> list[Any]:
    if (element := _ELEMENT.fullmatch(name)) and not set(_fields_for(name)) & set(names):
        lists, index = _values(rows, element[1], names), int(element[2])
        return [x[index] if type(x) is list and -len(x) <= index < len(x) else None for x in lists]
    field = _field(name, names)
    if field in _INFO_FIRST and name.lower() == field:
        return [row.get(f"info.{name}", row.get(f"info.{field}", row[field])) for row in rows]
    return [row.get(field) for row in rows]


def _fields_for(name: str) -> list[str]:
    """Return those that a user's name may mean, the likeliest first."""
    fields = [_SHORT_NAMES.get(name.lower(), name.lower()), name, f"info.{name}", f"factors.{name}"]
    return [*fields, _FOLDER] if name.lower() == "folder" else fields


def _field(name: str, names: Sequence[str]) -> str:
    for field in _fields_for(name):
        if field in names:
            return field
    short = {field: name for name, field in _SHORT_NAMES.items()} | {_FOLDER: "folder"}
    known = ", ".join(short.get(field, field) for field in names)
    raise UsageError(f"No clip has a field {name!r}. Use one of: {known}.")


def _sort_key(value: Any) -> tuple[Any, ...]:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ()
    if is_number(value):
        return 0, value
    # Padded, so that "ep9" comes before "ep10".
    return 1, re.sub("[0-9]+", lambda digits: digits[0].zfill(20), value_text(value).lower())
