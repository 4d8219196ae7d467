"""`--where`: conditions on a field. The page's `conditions.js` follows the same rules."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torchrec_video.gallery import UsageError

_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|!=|==|=|<|>|~)\s*(.*?)\s*", re.S)
# Outside double quotes, and only before another condition, so "level=rock and ice" stays one.
_AND = re.compile(
    r'(?:\s*[,;]|\s+(?:and|&&?))\s+(?=[^\s<>=!~]+\s*[<>=!~])(?=(?:[^"]*"[^"]*")*[^"]*$)', re.I
)
_SECOND_CONDITION = re.compile(r"[,;&|][^,;&|<>=~]+[<>=~]")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Condition:
    text: str
    name: str
    sign: str
    wanted: str  # in lower case
    is_quoted: bool
    number: float | None

    def holds(self, value: Any) -> bool:
        if self.sign in _ORDERS and self.number is not None:
            return is_number(value) and _ORDERS[self.sign](value, self.number)
        if self.sign == "~":
            return value is not None and self.wanted in value_text(value).lower()
        return self._equals(value) != (self.sign == "!=")

    def check(self, values: Iterable[Any]) -> None:
        """A sweep's name may be "lr=1,bs=2". If no clip has that value, it is two conditions."""
        if self.is_quoted or not _SECOND_CONDITION.search(self.wanted):
            return
        if not any(self.wanted in value_text(value).lower() for value in values):
            raise _second_sign(self.text)

    def _equals(self, value: Any) -> bool:
        if value is None:
            return self.wanted in ("", "-", "none", "null")
        number = {"true": 1, "false": 0}.get(self.wanted, self.number)
        if is_number(value) and number is not None and number in (value, *_roundings(value)):
            return True
        return value_text(value).lower() == self.wanted


def parse(text: str) -> list[Condition]:
    return [_parse_one(part) for part in _AND.split(text)]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else f"{value:.6g}"
    return "-" if value is None else str(value)


def _parse_one(text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text)):
        raise UsageError(
            f"{text!r} is no condition. Write one like 'return<0' or 'event=fell', in quotes "
            "so that the shell leaves < and > alone."
        )
    name, sign, written = match.groups()
    if re.match(r"""[<>=]|[^"']\S*\s.*\S\s*[<>=~]|(["']).*\1\s.*[<>=~][^"']*$""", written):
        raise _second_sign(text)
    wanted = re.sub(r"""^(["'])(.*)\1$""", r"\2", written)
    number = _number(wanted)
    if sign in _ORDERS and number is None:
        raise UsageError(f"{sign} in {text!r} needs a number, such as 0.5 or 1e6.")
    return Condition(text, name, sign, wanted.lower(), wanted != written, number)


def _second_sign(text: str) -> UsageError:
    return UsageError(
        f"{text!r} has a second sign. Use one of < <= > >= = != ~, repeat --where for "
        "each condition, and put double quotes around a value that holds a sign."
    )


def _number(text: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    text = text.replace(",", "") if _GROUPED.fullmatch(text) else text
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return None


def _roundings(value: float) -> list[float]:
    """What the table and a card show for a fraction. A tie may have gone either way."""
    if isinstance(value, int) or value.is_integer():
        return []
    nearby = value * (1 - 1e-12), value * (1 + 1e-12)
    styles = ".6g", ".4g" if abs(value) < 1000 else ".0f"
    return [float(format(near, style)) for near in nearby for style in styles]
