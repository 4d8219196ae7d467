"""What is known about a clip."""

from __future__ import annotations

import base64
import dataclasses
import html
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchrec_video.stored.decode import pictures
from torchrec_video.stored.record import is_for_redraw

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

Labels = dict[str, list[str]]  # the names of elements, by the key of their saved array
_FILE_ENDINGS = ".mp4", ".webm", ".gif", ".npz"
_MAX_INLINE_BYTES = 50 * 2**20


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
        event: The name of the event that it shows, `"crash"`, or under `run` also `"last"`.
        cause: The name of that event's flag, if its `when` gives a mapping.
        event_frame: The index of that event's frame.
        success: Whether `Recorder(success=)` held at any step of that episode so far.
        seed: The seed that the episode was reset with, where `wrap` can know it.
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
    success: bool | None = None
    seed: int | None = None
    cause: str | None = None

    def frames(self) -> Tensor:
        """Decode the clip as uint8 `[T, 3, H, W]` on the CPU, without a video's padding."""
        import numpy as np
        import torch

        if self.path is None:
            raise ValueError("This clip has no file. Add a folder to Recorder(to=) to keep one.")
        if not self.width:
            raise FileNotFoundError(
                f"{self.path} is not drawn yet. Run `torchrec-video draw` or redraw on its folder, "
                "and read the clip again."
            )
        box = 0, 0, self.width, self.height
        planes = [
            np.asarray(picture.crop(box)).transpose(2, 0, 1) for picture in pictures(self.path)
        ]
        return torch.from_numpy(np.array(planes))

    def data(self) -> dict[str, np.ndarray]:
        """The numbers that `Recorder(data=)` saved. Row `t` of each belongs to frame `t`.

        A clip of one env has `[T, ...]`, and a grid `[T, N, ...]`. A key with gaps has NaN or zero
        there, and a bool array `KEY.present`. With no numbers, the dict is empty.
        """
        import numpy as np

        if self.path is None or (file := data_file(sidecar_of(self.path))) is None:
            return {}
        with np.load(file) as arrays:
            return {name: arrays[f"{name}.npy"] for name in arrays if not is_for_redraw(name)}

    def labels(self) -> Labels:
        """The names of a vector's elements, or of a matrix's rows, by its key in `data()`.

        They are those of `Recorder(labels=)`, and those that the simulator has: the joints of
        `state/qpos`, the bodies of `state/poses/ASSET` and the actuators of `action`. With managers
        there are also the observation terms, and the bodies of each contact sensor.
        """
        if self.path is None or not (file := sidecar_of(self.path)).exists():
            return {}
        return json.loads(file.read_bytes()).get("labels") or {}

    def _repr_html_(self) -> str:
        text = html.escape(caption(self))
        return f"<figure>{_inline(self.path, text)}<figcaption>{text}</figcaption></figure>"


def sidecar_of(path: Path) -> Path:
    """The clip may be yet to be drawn."""
    is_folder = path.is_dir() or (not path.exists() and path.suffix not in _FILE_ENDINGS)
    return Path(f"{path}.json") if is_folder else path.with_suffix(".json")


def data_file(sidecar: Path) -> Path | None:
    """The `.npz` that a sidecar names, if it is there."""
    try:
        return data_beside(sidecar, json.loads(sidecar.read_bytes()).get("data"))
    except FileNotFoundError:
        return None


def data_beside(sidecar: str | Path, name: object) -> Path | None:
    if not (isinstance(name, str) and name.endswith(".npz") and os.path.basename(name) == name):
        return None
    file = Path(sidecar).with_name(name)
    return file if os.path.isfile(file) else None


def is_crash(clip: Clip) -> bool:
    return clip.event == "crash" and clip.env is None  # a user's event of that name has an env


def caption(clip: Clip) -> str:
    """One line of plain text that says what a clip shows."""
    parts = [clip.tag, *([clip.camera] if clip.camera else []), f"step {clip.step}"]
    numbers = {"env": clip.env, "episode": clip.episode}
    parts += [f"{name} {number}" for name, number in numbers.items() if number is not None]
    parts += filter(None, [clip.event, clip.cause])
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
