"""From a clip's stored states to its frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from torchrec_video.adapters.entries import read_images
from torchrec_video.adapters.images import concatenate_renders
from torchrec_video.compose.camera import NamedCameras
from torchrec_video.compose.canvas import blank_canvas, draw
from torchrec_video.compose.groups import Arrangement, CanvasGroup, Palettes, plan_groups
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.compose.overlays.painter import Overlay, Painter
from torchrec_video.threads.problems import Problems

Frame = dict[CanvasGroup, Tensor]  # a `[3, H, W]` uint8 canvas for each file


def load_numbers(file: Path, only_states: bool = False) -> dict[str, np.ndarray]:
    """Each as `[T, N, ...]`, also for one env."""
    with np.load(file) as stored:
        is_grid = stored["episode_step"].ndim > 1
        wanted = [name for name in stored if not only_states or is_state(name)]
        return {x: stored[f"{x}.npy"] if is_grid else stored[f"{x}.npy"][:, None] for x in wanted}


def is_state(name: str) -> bool:
    return name.partition("/")[0] == "state"


def drawn_pictures(
    states: Mapping[str, np.ndarray], draw_state: Callable[[Any], Any]
) -> Iterator[list[Any]]:
    """Each env's picture, frame by frame. A state that is not finite repeats the last good one."""
    frames, envs = next(iter(states.values())).shape[:2]
    is_good = np.all([np.isfinite(x).reshape(frames, envs, -1).all(2) for x in states.values()], 0)
    is_good |= ~is_good.any(0)  # then NaN is ordinary here
    newest: list[Any] = [None] * envs
    for time in range(frames):
        for env in range(envs):
            if is_good[time, env] or not time:
                shown = time if time else is_good[:, env].argmax()
                picture = draw_state(_state_at(states, shown, env))
                # A copy, as a renderer may reuse its buffer.
                if not (images := concatenate_renders([picture])):
                    raise ValueError(f"draw must return a picture, and gave {picture!r}.")
                newest[env] = {"/".join(path): x[0] for path, x in images.items()}
        yield [pictures.get("", pictures) for pictures in newest]


def _state_at(states: Mapping[str, np.ndarray], time: Any, env: int) -> Any:
    root: dict[str, Any] = {}
    for name, array in states.items():
        *path, last = name.split("/")
        holder = root
        for part in path:
            holder = holder.setdefault(part, {})
        holder[last] = np.array(array[time, env])
    return root["state"]


class FrameMaker:
    """Tiles drawn pictures and paints the overlays. Its scales hold from clip to clip."""

    def __init__(
        self,
        arrangement: Arrangement,
        cameras: NamedCameras,
        overlays: Sequence[Overlay],
        problems: Problems,
    ) -> None:
        self.painter = Painter(overlays, problems)
        self._arrangement, self._cameras = arrangement, cameras
        self._palettes = Palettes(problems.warn_once)

    def frames(
        self, pictures: Iterable[list[Any]], values: Iterator[FrameValues] | None, is_grid: bool
    ) -> Iterator[Frame]:
        self.painter.start_clip()
        sources: list[Any] = []
        groups: list[CanvasGroup] = []
        for outputs in pictures:
            sources, views = read_images(self._cameras, concatenate_renders(outputs), sources)
            groups = groups or plan_groups(self._arrangement, sources, views, len(outputs), is_grid)
            painted = self._palettes.pictures(sources, views, lambda key: None)
            frame, shown = {}, next(values) if values else None
            for group in groups:
                canvas = frame[group] = blank_canvas(group.layout.size, False, group.device)
                draw(canvas, group.layout, painted[group.pictures])
                if shown:
                    self.painter.draw(canvas, group, shown)
            yield frame
