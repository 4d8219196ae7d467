"""What is known about a clip, and the JSON sidecar that stores it."""

from __future__ import annotations

import base64
import dataclasses
import html
import json
import math
import os
import re
import stat
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchrec_video.decode import frame_files, pictures

if TYPE_CHECKING:
    from torch import Tensor

_SIDECAR_FORMAT = "torchrec_video.clip"
_SIDECAR_VERSION = 1
_OUR_STEM = re.compile(r".+_\d{6,}(_.*)?")
_MAX_INLINE_BYTES = 50 * 2**20
_OPTIONAL_FIELDS: dict[str, Any] = {"info": {}, "event": None, "event_frame": None}
_FIELD_TYPES: dict[str, Any] = {
    "tag": str,
    **dict.fromkeys(("step", "num_frames", "height", "width"), int),
    "fps": int | float,
    "camera": str | None,
    **dict.fromkeys(("env", "episode", "episode_length"), int | None),
    "episode_return": int | float | str | None,
    **dict.fromkeys(("terminated", "truncated", "complete"), bool),
    "info": dict,
    "event": str | None,
    "event_frame": int | None,
}
_REQUIRED_TYPES = _FIELD_TYPES | {"path": str, "created_ns": int}


@dataclass(frozen=True, kw_only=True)
class Clip:
    """One recorded clip. In a notebook it displays itself.

    Attributes:
        path: The file, or the folder of PNG frames. `None` if no destination is a folder.
        tag: The recorder's tag, with `_suffix` added if one was given.
        step: The `step` given to `dump`, else the steps taken before the clip opened.
        num_frames: The frames in the clip.
        fps: Frames a second.
        height: The picture's height, before a video is padded to an even size.
        width: The picture's width, likewise.
        camera: The camera's name, with `per_camera=True`.
        env: The sub-env's index in the flattened batch, with `per_episode=True`.
        episode: The episode's number, for a clip that episodes open or end.
        episode_return: That episode's summed reward, up to the clip's end.
        episode_length: That episode's steps, up to the clip's end.
        terminated: Whether that episode reached a terminal state.
        truncated: Whether a time limit or an early reset cut it short.
        complete: False if `dump`, `close`, a pause, a failure or a crash cut the clip short.
        info: The values that `Recorder(info=)` names, as of the clip's last step.
        event: The name of the event that it shows, or `"crash"`.
        event_frame: The index of that event's frame.
    """

    path: Path | None
    tag: str
    step: int
    num_frames: int
    fps: float
    height: int
    width: int
    camera: str | None = None
    env: int | None = None
    episode: int | None = None
    episode_return: float | None = None
    episode_length: int | None = None
    terminated: bool = False
    truncated: bool = False
    complete: bool = True
    info: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    event: str | None = None
    event_frame: int | None = None

    def frames(self) -> Tensor:
        """Decode the clip as uint8 `[T, 3, H, W]` on the CPU, without a video's padding."""
        import numpy as np
        import torch

        if self.path is None:
            raise ValueError("This clip has no file. Add a folder to Recorder(to=) to keep one.")
        box = 0, 0, self.width, self.height
        planes = [
            np.asarray(picture.crop(box)).transpose(2, 0, 1) for picture in pictures(self.path)
        ]
        return torch.from_numpy(np.array(planes))

    def _repr_html_(self) -> str:
        text = html.escape(caption(self))
        return f"<figure>{_inline(self.path, text)}<figcaption>{text}</figcaption></figure>"


def caption(clip: Clip) -> str:
    """One line of plain text that says what a clip shows."""
    parts = [clip.tag, *([clip.camera] if clip.camera else []), f"step {clip.step}"]
    numbers = {"env": clip.env, "episode": clip.episode}
    parts += [f"{name} {number}" for name, number in numbers.items() if number is not None]
    parts += [clip.event] if clip.event else []
    if clip.episode_return is not None:
        parts.append(f"return {clip.episode_return:.6g}")
    return ", ".join(parts)


def _inline(path: Path | None, text: str) -> str:
    if path is not None and path.is_dir():
        path = min(path.glob("[0-9]*.png"), default=None)
    if path is None or not path.is_file():
        return "<em>This clip has no file. Record to a folder to see it here.</em>"
    if path.stat().st_size > _MAX_INLINE_BYTES:
        return f"<em>Too large to show here: {html.escape(str(path))}</em>"
    kind, data = path.suffix[1:], base64.b64encode(path.read_bytes()).decode()
    if kind in ("gif", "png"):
        return f'<img alt="{text}" src="data:image/{kind};base64,{data}">'
    source = f"data:video/{kind};base64,{data}"
    return f'<video controls loop muted style="max-width:100%" src="{source}"></video>'


@dataclass(frozen=True)
class Sidecar:
    """All that a sidecar says."""

    clip: Clip
    path: Path  # the clip's
    status: os.stat_result  # likewise
    created_ns: int
    rank: int | None
    worker: str | None
    writing: bool  # the clip is open, or its process died while it was

    def awaits_frames(self) -> bool:
        """Whether no frame has reached the disk, so far or before a kill."""
        if self.clip.complete:
            return False
        return not (any(frame_files(self.path)) if self.is_folder else self.status.st_size)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


def sidecar_text(clip: Clip, origin: dict[str, Any]) -> str:
    """The sidecar's JSON. `origin` holds `created_ns`, `rank`, `worker` and perhaps `writing`."""
    header = {"format": _SIDECAR_FORMAT, "version": _SIDECAR_VERSION}
    return json.dumps(header | json_fields(clip) | origin, indent=2) + "\n"


def json_fields(clip: Clip) -> dict[str, Any]:
    """The clip's fields as a sidecar has them."""
    fields = dict(vars(clip))
    fields["path"] = fields["path"].name  # relative, so that the folder can move
    if clip.episode_return is not None and not math.isfinite(clip.episode_return):
        fields["episode_return"] = str(clip.episode_return)  # JSON has no NaN or infinity
    fields["info"] = {name: _to_json(value) for name, value in clip.info.items()}
    return fields


def _to_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_to_json, value))
    # As plain text, NaN could not be told from the user's own "nan".
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_from_json, value))
    return float(str(value.get("float"))) if isinstance(value, dict) else value


def read_clips(folder: str | os.PathLike[str]) -> list[Clip]:
    """Read back the clips in a folder and its subfolders, oldest first.

    >>> failures = [clip for clip in read_clips("videos") if clip.terminated]  # doctest: +SKIP

    Other files are passed over. A damaged sidecar gives a warning and hides no other clip.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder. Pass the one given to Recorder(to=).")
    found: dict[Path, Sidecar] = {}
    for parent, _, names in os.walk(root):
        for file in (Path(parent, name) for name in sidecar_names(names)):
            try:
                if (sidecar := read_sidecar(file)) and not sidecar.awaits_frames():
                    found[sidecar.path] = sidecar
            except (OSError, ValueError) as error:
                if file.exists():  # else a running job has deleted or renamed the clip meanwhile
                    warnings.warn(f"Skipped the sidecar {file}: {error}", stacklevel=2)
    return [s.clip for s in sorted(found.values(), key=lambda s: (s.created_ns, s.path))]


def sidecar_names(names: Iterable[str]) -> list[str]:
    """The names in a folder that may be sidecars. Of two for one clip, the last one counts."""
    # macOS puts a "._" file beside each one that it copies. A sidecar's own copy has a longer name.
    names = (name for name in names if name.endswith(".json") and not name.startswith("._"))
    return sorted(names, key=len, reverse=True)


def read_sidecar(file: str | Path) -> Sidecar | None:
    """`None` for a file that is not ours. A damaged one raises `ValueError`."""
    try:
        with open(file, "rb", buffering=0) as stream:  # pathlib is slow over 10,000 clips
            fields = json.loads(stream.read())
    except (OSError, ValueError):
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != _SIDECAR_FORMAT:
        # Without the marker, only our kind of name beside a clip says that it was ours.
        sidecar = Path(file)
        beside = (sidecar.with_suffix(suffix) for suffix in (".mp4", ".webm", ".gif", ""))
        if _OUR_STEM.fullmatch(sidecar.stem) and any(path.exists() for path in beside):
            raise ValueError("it is damaged, though the clip beside it may still play.")
        return None
    if fields.get("version") != _SIDECAR_VERSION:
        raise ValueError(f"it has version {fields.get('version')!r}. Upgrade torchrec_video.")
    fields = _OPTIONAL_FIELDS | fields
    for name, kind in _REQUIRED_TYPES.items():
        if name not in fields or not isinstance(fields[name], kind):
            raise ValueError(f"its {name!r} is missing or damaged.")
    name = fields["path"]
    if name in ("", os.curdir, os.pardir) or os.path.basename(name) != name:
        raise ValueError("its 'path' is damaged.")
    path = os.path.join(os.path.dirname(file), name)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise ValueError(f"its clip {name} is missing.") from None
    if fields["episode_return"] is not None:
        fields["episode_return"] = float(fields["episode_return"])
    fields["info"] = {name: _from_json(value) for name, value in fields["info"].items()}
    clip = Clip(path=(place := Path(path)), **{name: fields[name] for name in _FIELD_TYPES})
    origin = fields["created_ns"], fields.get("rank"), fields.get("worker")
    return Sidecar(clip, place, status, *origin, writing=fields.get("writing") is True)
