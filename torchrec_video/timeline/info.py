"""`info=`: the user's own facts about a clip."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import PurePath
from typing import Any

from torch import Tensor

from torchrec_video._checks import plain
from torchrec_video.compose.camera import Key
from torchrec_video.steps.results import ChosenColumn, Results
from torchrec_video.threads.problems import Problems, with_note
from torchrec_video.timeline.late_columns import LateColumn, LateColumns

MAX_LIST_LENGTH = 256
InfoSpec = Mapping[str, Key | Callable[[], object]]  # where each name's value comes from


class StepInfo:
    """One step's entries for `info`. They are read only if it proves a clip's last step."""

    def __init__(self, spec: InfoSpec, results: Results) -> None:
        self._spec = spec
        self._results: Results | None = results  # until its entries are copied
        self._columns: dict[Key, ChosenColumn | LateColumn | None] = {}
        self._available: list[Key] = []  # for the warning about a missing key

    def hold(self, late: LateColumns | None = None) -> None:
        """Copy the entries, as the env may reuse their memory.

        Those on a device join `late` instead, if that is given.
        """
        if self._results is None:
            return
        for key in self._spec.values():
            if callable(key):
                continue
            column = self._results.column(key, of_own_episode=True)
            if not isinstance(column, Tensor):
                self._columns[key] = column
            elif late and not column.is_cpu:
                self._columns[key] = late.add(column)
            else:
                self._columns[key] = column.clone()
            if column is None and not self._available:
                self._available = self._results.numeric_keys()
        self._results = None

    def read(self, place: int, problems: Problems) -> dict[str, object]:
        """Return the info of the env at this `place`. A name that has no value is left out."""
        self.hold()
        info = {}
        for name, source in self._spec.items():
            try:
                if callable(source):
                    value = source()
                elif (column := self._columns.get(source)) is not None:
                    value = column[place]
                else:
                    problems.warn_once(
                        f"info[{name!r}] is left out, as a clip's last step had no {source!r}. "
                        f"It had {self._available}."
                    )
                    continue
                if value is not None:
                    info[name] = _as_json(name, value)
            except Exception as error:
                with_note(error, f"Raised for info[{name!r}], which the clip goes without.")
                problems.add(error)
        return info


def _as_json(name: str, value: Any) -> object:
    """Return the value as a number, a bool, text, or a short list of them."""
    if hasattr(value, "reshape") and getattr(value, "ndim", None):
        value = value.reshape(-1)
        # One element too many is enough to refuse a long array.
        value = value[0] if len(value) == 1 else value[: MAX_LIST_LENGTH + 1]
    value = plain(value)
    is_list = isinstance(value, list | tuple)
    given = value if is_list else [value]
    items = [str(item) if isinstance(item, PurePath) else item for item in given]
    if len(items) > MAX_LIST_LENGTH or not all(isinstance(item, Real | str) for item in items):
        raise ValueError(
            f"info[{name!r}] must be a number, a bool, text, or a list of at most "
            f"{MAX_LIST_LENGTH} of them, got {value!r:.80}."
        )
    return items if is_list else items[0]
