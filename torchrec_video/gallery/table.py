"""`list`: choosing clips by their fields, and printing them."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Entry
from torchrec_video.sidecar import json_fields

_SHORT_NAMES = {"return": "episode_return", "length": "episode_length", "frames": "num_frames"}
_COLUMNS = ("file", "step", "env", "episode", "return", "length", "frames", "outcome", "event")
_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|!=|==|=|<|>|~)\s*(.*?)\s*", re.S)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

Row = dict[str, Any]


def select(
    entries: Sequence[Entry], where: Sequence[str], sort: str | None, reverse: bool
) -> list[Entry]:
    """The entries that meet every condition. Those without the `sort` field always come last."""
    conditions = [_parse(condition) for condition in where]
    if not (entries and (where or sort)):
        return list(entries[:: -1 if reverse else 1])
    rows = [(_row(entry), entry) for entry in entries]
    names = list(dict.fromkeys(name for row, _ in rows for name in row))
    for name, test in conditions:
        field = _field(name, names)
        rows = [(row, entry) for row, entry in rows if test(row.get(field))]
    field = _field(sort or "created_ns", names)
    keys = [(_sort_key(row.get(field)), entry) for row, entry in rows]
    ranked = sorted((pair for pair in keys if pair[0]), key=operator.itemgetter(0), reverse=reverse)
    return [entry for _, entry in ranked] + [entry for key, entry in keys if not key]


def as_json(entries: Sequence[Entry]) -> str:
    rows = [
        json_fields(entry.sidecar.clip) | _beyond_clip(entry) | {"path": str(entry.sidecar.path)}
        for entry in entries
    ]
    return json.dumps(rows, indent=2)


def as_table(entries: Sequence[Entry]) -> str:
    """Columns that no clip has a value for are left out."""
    rows = [_row(entry) for entry in entries]
    info = dict.fromkeys(name for entry in entries for name in entry.sidecar.clip.info)
    titles = [(name, _SHORT_NAMES.get(name, name)) for name in _COLUMNS]
    titles += [(f"info.{name}" if name in _COLUMNS else name, f"info.{name}") for name in info]
    columns = []
    for title, field in titles:
        values = [row.get(field) for row in rows]
        if given := [value for value in values if value is not None]:
            cells = [printable(title), *(printable(_text(value)) for value in values)]
            align = str.rjust if all(map(_is_number, given)) else str.ljust
            width = max(map(len, cells))
            columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def printable(text: str) -> str:
    """With line breaks and a terminal's control codes spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _beyond_clip(entry: Entry) -> Row:
    origin = {name: getattr(entry.sidecar, name) for name in ("created_ns", "rank", "worker")}
    return {"file": entry.file, "outcome": entry.outcome} | origin


def _row(entry: Entry) -> Row:
    row = vars(entry.sidecar.clip) | _beyond_clip(entry)
    info = {f"info.{name}": value for name, value in row.pop("info").items()}
    return row | info


def _field(name: str, names: Sequence[str]) -> str:
    for field in (_SHORT_NAMES.get(name.lower(), name.lower()), name, f"info.{name}"):
        if field in names:
            return field
    short = {field: name for name, field in _SHORT_NAMES.items()}
    known = ", ".join(short.get(field, field) for field in names)
    raise UsageError(f"No clip has a field {name!r}. Use one of: {known}.")


def _parse(condition: str) -> tuple[str, Callable[[Any], bool]]:
    if not (match := _CONDITION.fullmatch(condition)):
        raise UsageError(
            f"{condition!r} is no condition. Write one like 'return<0' or 'event=fell', in quotes "
            "so that the shell leaves < and > alone."
        )
    name, sign, wanted = match.groups()
    if re.match(r"""[<>=]|[^"']\S*\s.*\S\s*[<>=~]""", wanted):
        raise UsageError(
            f"{condition!r} has a second sign. Use one of < <= > >= = != ~, repeat --where for "
            "each condition, and put double quotes around a value that holds a sign."
        )
    wanted = re.sub(r"""^(["'])(.*)\1$""", r"\2", wanted)
    number = _number(wanted)
    if sign in _ORDERS:
        if number is None:
            raise UsageError(f"{sign} in {condition!r} needs a number, such as 0.5 or 1e6.")
        return name, lambda value: _is_number(value) and _ORDERS[sign](value, number)
    if sign == "~":
        return name, lambda value: value is not None and wanted.lower() in _text(value).lower()

    def equals(value: Any) -> bool:
        if value is None:
            return wanted.lower() in ("", "-", "none", "null")
        shown = _text(value).lower()  # a float also equals the digits that the table shows for it
        if number is not None and _is_number(value) and number in (value, _number(shown)):
            return True
        return shown == wanted.lower()

    return name, lambda value: equals(value) != (sign == "!=")


def _number(text: str) -> float | None:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _sort_key(value: Any) -> tuple[Any, ...]:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ()
    return (0, value) if _is_number(value) else (1, _text(value))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
