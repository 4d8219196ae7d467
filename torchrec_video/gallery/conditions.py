"""`--where`: conditions on a field. The page's `conditions.js` follows the same rules."""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torchrec_video.gallery import UsageError

_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|!=|==|=|<|>|~)\s*(.*?)\s*", re.S)
# Outside double quotes, and only before another condition, so "level=rock and ice" stays one.
_AND = re.compile(
    r'(?:\s*[,;]|\s+(?:and|&&?))\s+(?=[^\s<>=!~]+\s*[<>=!~])(?=(?:[^"]*"[^"]*")*[^"]*$)', re.I
)
# Text in quotes, which stays, or another way to write a sign.
_OTHER_SIGN = re.compile(
    r""""[^"]*"|'[^']*'|[≥≤≠]|(^\s*|(?:[,;]|\sand|\s&&?)\s+)([a-z_][\w./]*):(?![^\s<>=!~]*[<>=!~])""",
    re.I,
)
_USUAL_SIGNS = {"≥": ">=", "≤": "<=", "≠": "!="}
_IN_QUOTES = re.compile(r"""\s*(["'])((?:(?!\1).)*)\1\s*""", re.S)
_NO_VALUE = "", "-", "none", "null"
_MOST_VALUES_IN_HINT = 8
_SECOND_CONDITION = re.compile(r"[,;&|][^,;&|<>=~]+[<>=~]")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?")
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

    def check(self, values: Sequence[Any]) -> None:
        """Against the clips' values. A word that none has is only told: it may yet come."""
        if self.is_quoted:
            return
        # A sweep's name may be "lr=1,bs=2". If no clip has that value, it is two conditions.
        has_second_sign = _SECOND_CONDITION.search(self.wanted)
        if has_second_sign and not any(self.wanted in value_text(x).lower() for x in values):
            raise _second_sign(self.text)
        if hint := self._unknown_value_hint(values):
            print(hint, file=sys.stderr)

    def _unknown_value_hint(self, values: Sequence[Any]) -> str | None:
        is_word = self.number is None and self.wanted not in (*_NO_VALUE, "true", "false")
        if self.sign == "~" or not is_word:
            return None
        texts = sorted({value for value in values if isinstance(value, str)})
        if not texts or self.wanted in map(str.lower, texts):
            return None
        texts.sort(key=lambda text: self.wanted not in text.lower())
        known = ", ".join(map(repr, texts[:_MOST_VALUES_IN_HINT]))
        return (
            f"No clip has {f'{self.name}={self.wanted}'!r}. Try {known}, or "
            f"{f'{self.name}~{self.wanted}'!r} for a part of the text."
        )

    def _equals(self, value: Any) -> bool:
        if value is None:
            return self.wanted in _NO_VALUE
        number = {"true": 1, "false": 0}.get(self.wanted, self.number)
        if is_number(value) and number is not None and number in (value, *_roundings(value)):
            return True
        return value_text(value).lower() == self.wanted


def parse(text: str) -> list[Condition]:
    if quoted := _IN_QUOTES.fullmatch(text):  # Windows' shell passes single quotes on
        text = quoted[2]
    return [_parse_one(part) for part in _AND.split(_OTHER_SIGN.sub(_usual_sign, text))]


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


def _usual_sign(match: re.Match[str]) -> str:
    if name := match[2]:
        return f"{match[1]}{name}="
    return _USUAL_SIGNS.get(match[0], match[0])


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
    text = re.sub(r"[,\s]", "", text) if _GROUPED.fullmatch(text) else text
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
