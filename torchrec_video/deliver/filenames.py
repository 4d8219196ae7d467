"""`filename=`: a template for the names of finished clips."""

from __future__ import annotations

import dataclasses
import string
from collections.abc import Collection
from typing import Any

from torchrec_video.deliver.names import safe_name
from torchrec_video.stored.clip import Clip

_MAX_BYTES = 160  # a number, a camera and an ending may follow
_FIELDS = [field.name for field in dataclasses.fields(Clip) if field.name not in ("path", "info")]


def parse_filename(template: Any, info: Collection[str], format: str) -> str | None:
    if template is None:
        return None
    if not isinstance(template, str) or not template.strip():
        raise TypeError(f"filename must be like 'step{{step}}_env{{env}}', got {template!r}.")
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"filename={template!r}: {error}. Write a brace as two.") from None
    for text, name, form, _ in parts:
        if "/" in text or "\\" in text:
            raise ValueError(f"filename={template!r} has a slash. Put subfolders into tag=.")
        if name is not None and name not in (*_FIELDS, *info):
            raise ValueError(
                f"filename={template!r} has the unknown field {name!r}. Choose from "
                f"{[*_FIELDS, *info]}, or add it to info=."
            )
        if form and all(_formatted(sample, form) is None for sample in (1, 1.0, "")):
            raise ValueError(f"filename={template!r} has the bad format {form!r}. Try '.1f'.")
    return template.removesuffix(f".{format}")


def filled(template: str, clip: Clip) -> str:
    """Of a field and an entry of `info` with one name, the entry counts, as in `Keep`."""
    values, name = vars(clip) | clip.info, ""
    for text, field, form, _ in string.Formatter().parse(template):
        name += text
        if field is not None:
            value = values.get(field)
            if field == "camera" and not clip.width:  # states, whose cameras are added once drawn
                name = name.rstrip("_-")
                continue
            name += safe_name(_formatted(value, form or "") or str(value))
    return safe_name(name, _MAX_BYTES)


def _formatted(value: Any, form: str) -> str | None:
    try:
        return format(value, form)
    except (TypeError, ValueError):  # such as a return that is `None`
        return None
