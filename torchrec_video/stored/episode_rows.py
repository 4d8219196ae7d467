"""`read_episodes`: a folder's tables of episodes as one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from torchrec_video.stored.episodes import (
    COUNT,
    FACTOR,
    EpisodesFile,
    Factor,
    Table,
    joined,
    length_of,
    read_file,
)
from torchrec_video.stored.record import TERMINATED, TRUNCATED
from torchrec_video.stored.recorder_files import EPISODES, parse_name, step_offsets

_DTYPES = {
    "tag": object,
    **dict.fromkeys(("rank", "env", "episode", "step", "length"), np.int64),
    "return": np.float64,
    **dict.fromkeys(("terminated", "truncated", "success"), bool),
}
_PLACE = "place"  # a row's step, with those of the starts before its own


def read_episodes(folder: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Read a row for each ended episode in a folder and its subfolders, oldest first.

    >>> episodes = pandas.DataFrame(read_episodes("videos"))  # doctest: +SKIP

    Each rank and restart has its first 20,000 episodes, and a sample of the later ones. A damaged
    table gives a warning, and is read as far as it is whole.

    Returns:
        A column for each of `tag`, `rank`, `env`, `episode`, `step`, `length`, `return`,
        `terminated`, `truncated` and `success`. Then come a count for each name of `stats.counts`,
        each factor as of the episode's last step, and `weight`: how many episodes a row stands for.
        A factor that is not known is NaN, or `None` among text.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder. Pass the one given to Recorder(to=).")
    problems: list[str] = []
    paths = sorted(x for x in root.rglob(f"*{EPISODES}") if parse_name(x.name, EPISODES))
    files = [file for path in paths if (file := read_file(path, problems, ["episodes"]))]
    for problem in problems:
        warnings.warn(problem, stacklevel=2)

    offsets = step_offsets([file.header.period for file in files])
    pairs = [
        pair for pair in zip(files, offsets, strict=True) if length_of(pair[0].tables.episodes)
    ]
    if not pairs:
        return {name: np.zeros(0, dtype) for name, dtype in (_DTYPES | {"weight": float}).items()}
    table = joined([_rows(file, offset) for file, offset in pairs])
    columns = {name: table[name].astype(dtype) for name, dtype in _DTYPES.items()}
    for name in sorted(name for name in table if name.startswith(COUNT)):
        _add(columns, "count", name.removeprefix(COUNT), table[name].astype(np.int64))
    files = [file for file, _ in pairs]
    for name in dict.fromkeys(x.name for file in files for x in file.header.factors):
        _add(columns, "factor", name, _factor_column(name, files))
    columns["weight"] = table["weight"].astype(float)
    order = np.lexsort((table["env"], table["rank"], table[_PLACE]))
    return {name: column[order] for name, column in columns.items()}


def _rows(file: EpisodesFile, offset: int) -> Table:
    """Return a file's episodes with the columns that its header and its codes stand for."""
    header, table = file.header, file.tables.episodes
    count = length_of(table)
    return {name: column for name, column in table.items() if not name.startswith(FACTOR)} | {
        "tag": np.full(count, header.tag, object),
        "rank": np.full(count, header.period.rank or 0),
        "step": table["step"] * header.step_scale,
        _PLACE: table["step"] + offset,
        "terminated": table["outcome"] & TERMINATED != 0,
        "truncated": table["outcome"] & TRUNCATED != 0,
    }


def _add(columns: Table, kind: str, name: str, column: np.ndarray) -> None:
    """Add a column, with its kind before its name if that is taken."""
    is_taken = name in columns or name == "weight"
    columns[f"{kind}.{name}" if is_taken else name] = column


def _factor_column(name: str, files: Sequence[EpisodesFile]) -> np.ndarray:
    factors = [next((x for x in file.header.factors if x.name == name), None) for file in files]
    kinds = {factor.kind for factor in factors if factor}
    parts = []
    for factor, file in zip(factors, files, strict=True):
        table = file.tables.episodes
        values = table.get(FACTOR + name, np.full(length_of(table), np.nan, np.float32))
        parts.append(_as_objects(factor, values) if "text" in kinds else values)
    column = np.concatenate(parts)
    if kinds in ({"whole"}, {"bool"}) and np.isfinite(column).all():
        return column.astype(bool if kinds == {"bool"} else np.int64)
    return column


def _as_objects(factor: Factor | None, values: np.ndarray) -> np.ndarray:
    if factor is None or factor.kind != "text":
        return np.where(np.isnan(values), np.array(None), values.astype(object))
    texts = np.array([*factor.texts, None], object)
    return texts[np.nan_to_num(values, nan=-1).astype(int)]
