"""The JSON file beside each clip: writing it, and reading it however it was saved since."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
import stat
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torchrec_video.stored.clip import Clip, data_beside, sidecar_of
from torchrec_video.stored.decode import frame_files

_SIDECAR_FORMAT = "torchrec_video.clip"
_UNDRAWN_FORMAT = "torchrec_video.states"  # so that older releases pass over it
_FORMATS = _SIDECAR_FORMAT, _UNDRAWN_FORMAT
_SIDECAR_VERSION = 1
_OUR_STEM = re.compile(r".+_\d{6,}(_.*)?")
_HEAD_BYTES = 2**16  # a longer file is parsed only if this much of it names the format
_MAX_INFO_DEPTH = 32
_MAX_SIDE = 2**16
# A field that may be `None` may also be missing.
_CLIP_TYPES: dict[str, Any] = {
    "tag": str,
    **dict.fromkeys(("step", "num_frames", "height", "width"), int),
    "fps": int | float,
    "camera": str | None,
    **dict.fromkeys(("env", "episode", "episode_length"), int | None),
    "episode_return": int | float | str | None,
    **dict.fromkeys(("terminated", "truncated", "complete"), bool),
    "info": dict | None,
    **dict.fromkeys(("event", "cause"), str | None),
    **dict.fromkeys(("event_frame", "seed"), int | None),
    "success": bool | None,
}
_ORIGIN_TYPES: dict[str, Any] = {
    "created_ns": int,
    **dict.fromkeys(("ended_ns", "rank"), int | None),
    **dict.fromkeys(("worker", "base_tag", "episode_id", "job"), str | None),
    "envs": list | None,
    "policy_keys": list | None,
    **dict.fromkeys(("replay", "counted", "factors", "grid"), dict | None),
    "models": list | None,
}
_TYPES = _CLIP_TYPES | _ORIGIN_TYPES | {"path": str}
_ONLY_IF_KNOWN = "success", "seed", "cause"
_MARKS = "writing", "requested", "split", "named"


class Counted(NamedTuple):
    """Where a clip is in its recorder's counts."""

    id: str  # as in the names of their files
    step: int  # the recorder's own, whatever `step=` is


class GridCells(NamedTuple):
    """How a grid's equal cells fill its picture, row by row."""

    columns: int
    gap: int  # in pixels


@dataclass(frozen=True)
class Sidecar:
    """All that a sidecar says."""

    clip: Clip
    path: Path  # the clip's
    status: os.stat_result  # likewise
    data: Path | None  # its numbers, if they are there
    envs: list[int] | None  # of a grid with numbers: each cell's env
    grid: GridCells | None
    policy_keys: list[str] | None  # the arrays among its numbers that the policy wrote
    counted: Counted | None
    factors: dict[str, str | float] | None  # of its event
    replay: dict[str, Any] | None  # how to draw its states
    models: list[str] | None  # the files that go with the last clip that names them
    created_ns: int
    ended_ns: int | None
    rank: int | None
    worker: str | None
    base_tag: str | None  # the recorder's, without a suffix
    job: str | None  # under `run`, the same for a job and its restarts
    episode_id: str | None  # with `success=`, the same for all of a recorder's clips of one episode
    writing: bool  # the clip is open, or its process died while it was
    requested: bool
    named: bool  # by `filename=`
    split: bool  # a requested clip took over from it

    def awaits_frames(self) -> bool:
        """Whether no frame has reached the disk, so far or before a kill."""
        if self.clip.complete:
            return False
        return not (any(frame_files(self.path)) if self.is_folder else self.status.st_size)

    @property
    def is_undrawn(self) -> bool:
        return self.path == self.data

    @property
    def future_clip(self) -> Clip:
        """With the path that it has once it is drawn."""
        if not self.is_undrawn:
            return self.clip
        format = (self.replay or {}).get("format", "mp4")
        name = self.path.stem + {"png": "", "gif": ".gif", "webm": ".webm"}.get(format, ".mp4")
        return dataclasses.replace(self.clip, path=self.path.with_name(name))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


def sidecar_text(clip: Clip, origin: dict[str, Any]) -> str:
    """The sidecar's JSON. `origin` holds the fields that are not the clip's."""
    format = (
        _UNDRAWN_FORMAT if clip.path and clip.path.name == origin.get("data") else _SIDECAR_FORMAT
    )
    header = {"format": format, "version": _SIDECAR_VERSION}
    return json.dumps(header | json_fields(clip) | origin, indent=2) + "\n"


def drawn_text(clip: Clip, grid: GridCells | None, undrawn: dict[str, Any]) -> str:
    """The sidecar of a clip that was drawn, from the fields that it had before."""
    own = {*_CLIP_TYPES, "path", "format", "version"}
    origin = {name: x for name, x in undrawn.items() if name not in own}
    return sidecar_text(clip, origin | ({"grid": grid._asdict()} if grid else {}))


def json_fields(clip: Clip) -> dict[str, Any]:
    """The clip's fields as a sidecar has them."""
    fields = dict(vars(clip))
    fields["path"] = fields["path"].name  # relative, so that the folder can move
    if clip.episode_return is not None and not math.isfinite(clip.episode_return):
        fields["episode_return"] = str(clip.episode_return)  # JSON has no NaN or infinity
    fields["info"] = {name: _to_json(value) for name, value in clip.info.items()}
    return {k: v for k, v in fields.items() if v is not None or k not in _ONLY_IF_KNOWN}


def _to_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_to_json, value))
    # As plain text, NaN could not be told from the user's own "nan".
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _from_json(value: Any, depth: int = 0) -> Any:
    if depth > _MAX_INFO_DEPTH:
        raise ValueError("its 'info' is damaged.")
    if isinstance(value, list):
        return [_from_json(item, depth + 1) for item in value]
    return _float("info", value.get("float")) if isinstance(value, dict) else value


def _float(name: str, value: Any) -> float:
    try:
        return float(value)
    except (OverflowError, TypeError, ValueError):
        raise ValueError(f"its {name!r} is damaged.") from None


def read_clips(folder: str | os.PathLike[str], *, undrawn: bool = False) -> list[Clip]:
    """Read back the clips in a folder and its subfolders, oldest first.

    >>> failures = [clip for clip in read_clips("videos") if clip.terminated]  # doctest: +SKIP

    Other files are passed over. A damaged sidecar gives a warning and hides no other clip.

    Args:
        folder: The one that was given to `Recorder(to=)`.
        undrawn: Also give the clips that are still states. Such a clip's `path` is that of its
            future video, its size is 0, and `data()` works.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder. Pass the one given to Recorder(to=).")
    found: dict[Path, Sidecar] = {}
    for parent, folders, names in os.walk(root):
        for link in links_out(parent, folders, [root.resolve()]):
            warnings.warn(f"Skipped the link {link}. Pass it to read_clips itself.", stacklevel=2)
        for file in (Path(parent, name) for name in sidecar_names(names)):
            try:
                if (sidecar := read_sidecar(file, undrawn)) and not sidecar.awaits_frames():
                    found[sidecar.path] = sidecar
            except (OSError, ValueError) as error:
                if file.exists():  # else a running job has deleted or renamed the clip meanwhile
                    warnings.warn(f"Skipped the sidecar {file}: {error}", stacklevel=2)
    return [s.future_clip for s in sorted(found.values(), key=lambda s: (s.created_ns, s.path))]


def links_out(parent: str, folders: Iterable[str], roots: Sequence[Path]) -> list[Path]:
    """The `folders` that are links to somewhere outside the resolved `roots`."""
    links = filter(Path.is_symlink, (Path(parent, name) for name in folders))
    return [link for link in links if not any(map(link.resolve().is_relative_to, roots))]


def sidecar_names(names: Iterable[str]) -> list[str]:
    """The names in a folder that may be sidecars. Of two for one clip, the last one counts."""
    # macOS puts a "._" file beside each one that it copies. A sidecar's own copy has a longer name.
    names = (name for name in names if name.endswith(".json") and not name.startswith("._"))
    return sorted(names, key=len, reverse=True)


def read_undrawn(folder: Path) -> tuple[list[Sidecar], list[Path]]:
    """The clips that are still states, oldest first, and the sidecars of damaged ones."""
    found: dict[Path, Sidecar] = {}
    damaged: list[Path] = []
    for parent, _, names in os.walk(folder):
        for file in (Path(parent, name) for name in sidecar_names(names)):
            try:
                if (sidecar := read_sidecar(file, or_undrawn=True)) and sidecar.is_undrawn:
                    found[sidecar.path] = sidecar
            except (OSError, ValueError):
                if _mentions(file, _UNDRAWN_FORMAT):  # `read_clips` reports the others
                    damaged.append(file)
    return sorted(found.values(), key=lambda sidecar: sidecar.created_ns), damaged


def is_replaced(clip: Clip) -> bool:
    """Whether the sidecar at its path is of another clip, which has taken the name since."""
    if clip.path is None or not isinstance(stored := _parse(sidecar_of(clip.path)), dict):
        return False
    own = json.loads(json.dumps(json_fields(clip)))
    return any(stored.get(name) != value for name, value in own.items())


def read_sidecar(file: str | Path, or_undrawn: bool = False) -> Sidecar | None:
    """`None` for a file that is not ours, or is of states. A damaged one raises `ValueError`."""
    fields = _parse(file)
    if not (isinstance(fields, dict) and fields.get("format") in _FORMATS):
        if _was_sidecar(Path(file), fields):
            raise ValueError("it is damaged, though the clip beside it may still play.")
        return None
    is_undrawn = fields["format"] == _UNDRAWN_FORMAT
    if is_undrawn and not (or_undrawn and not fields.get("writing")):
        return None
    if fields.get("version") != _SIDECAR_VERSION:
        raise ValueError(f"it has version {fields.get('version')!r}. Upgrade torchrec_video.")
    for name, kind in _TYPES.items():
        if not isinstance(value := fields.setdefault(name), kind):
            if not (isinstance(value, float) and value.is_integer() and isinstance(0, kind)):
                raise ValueError(f"its {name!r} is missing or damaged.")
            fields[name] = int(value)  # as after a round through a table
    sides = (1, 1) if is_undrawn else (fields["height"], fields["width"])
    if not (
        0 < _float("fps", fields["fps"]) < math.inf and 0 < min(sides) <= max(sides) < _MAX_SIDE
    ):
        raise ValueError("its rate or size is damaged.")
    name = fields["path"]
    if name in ("", os.curdir, os.pardir) or os.path.basename(name) != name:
        raise ValueError("its 'path' is damaged.")
    path = os.path.join(os.path.dirname(file), name)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise ValueError(f"its clip {name} is missing.") from None
    if fields["episode_return"] is not None:
        fields["episode_return"] = _float("episode_return", fields["episode_return"])
    fields["info"] = {name: _from_json(value) for name, value in (fields["info"] or {}).items()}
    clip = Clip(path=(place := Path(path)), **{name: fields[name] for name in _CLIP_TYPES})
    origin = {name: fields[name] for name in _ORIGIN_TYPES}
    origin["counted"] = _counted(origin["counted"])
    origin["grid"] = _grid_cells(origin["grid"])
    if not all(map(_is_factor, (origin["factors"] or {}).values())):
        raise ValueError("its 'factors' are damaged.")
    origin |= {name: fields.get(name) is True for name in _MARKS}
    return Sidecar(clip, place, status, data_beside(file, fields.get("data")), **origin)


def _counted(fields: dict[str, object] | None) -> Counted | None:
    if fields is None:
        return None
    id, step = fields.get("id"), fields.get("step")
    if not (isinstance(id, str) and isinstance(step, int | float) and 0 <= step < math.inf):
        raise ValueError("its 'counted' is damaged.")
    return Counted(id, int(step))


def _grid_cells(fields: dict[str, object] | None) -> GridCells | None:
    """A layout that is damaged costs only itself."""
    columns, gap = map((fields or {}).get, GridCells._fields)
    if isinstance(columns, int) and isinstance(gap, int) and columns > 0 <= gap:
        return GridCells(columns, gap)
    return None


def _is_factor(value: object) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _was_sidecar(file: Path, fields: Any) -> bool:
    """For a file that does not parse as one. `filename=` may have given it any name."""
    if not file.is_file():
        return False
    if fields is None and any(_mentions(file, format) for format in _FORMATS):
        return True
    has_video = any(file.with_suffix(suffix).exists() for suffix in (".mp4", ".webm", ".gif"))
    if not (has_video or any(frame_files(file.with_suffix("")))):
        return False
    has_our_fields = isinstance(fields, dict) and {"created_ns", "num_frames"} <= fields.keys()
    is_empty = not _head(file).strip()  # as after a power cut
    return has_our_fields or is_empty or bool(_OUR_STEM.fullmatch(file.stem))


def _mentions(file: Path, format: str) -> bool:
    return format.encode() in _head(file)


def _head(file: Path) -> bytes:
    """Without the zeros of UTF-16."""
    try:
        with open(file, "rb") as stream:
            return stream.read(_HEAD_BYTES).replace(b"\0", b"")
    except OSError:
        return b""


def _parse(file: str | Path) -> Any:
    try:
        if not os.path.isfile(file):  # opening a pipe would wait for ever
            return None
        with open(file, "rb") as stream:  # pathlib is slow over 10,000 clips
            head = stream.read(_HEAD_BYTES)
            if len(head) < _HEAD_BYTES:
                return json.loads(head)
            return json.loads(head + stream.read()) if b"torchrec_video." in head else None
    except (OSError, ValueError, RecursionError):
        return None
