"""From a clip's stored states to its frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from torchrec_video.adapters.entries import read_images
from torchrec_video.adapters.images import concatenate_renders
from torchrec_video.compose.camera import NamedCameras
from torchrec_video.compose.canvas import blank_canvas, tile
from torchrec_video.compose.groups import Arrangement, CanvasGroup, Palettes, plan_groups
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.compose.overlays.painter import Overlay, Painter
from torchrec_video.states.stored import StoredStates
from torchrec_video.threads.problems import Problems

Frame = dict[CanvasGroup, Tensor]  # a `[3, H, W]` uint8 canvas for each file
DrawState = Callable[[Any, int], Any]  # takes a state and the index of its scene


def drawn_pictures(states: StoredStates, draw: DrawState) -> Iterator[list[Any]]:
    """Each env's picture, frame by frame. A state that is not finite repeats the last good one."""
    is_good = states.are_finite()
    is_good |= ~is_good.any(0)  # then NaN is ordinary here
    newest: list[Any] = [None] * states.envs
    for time in range(states.frames):
        for env in range(states.envs):
            if is_good[time, env] or not time:
                shown = time if time else int(is_good[:, env].argmax())
                picture = draw(states.at(shown, env), states.scene_at(shown, env))
                # A copy, as a renderer may reuse its buffer.
                if not (images := concatenate_renders([picture])):
                    raise ValueError(f"draw must return a picture, and gave {picture!r}.")
                newest[env] = {"/".join(path): x[0] for path, x in images.items()}
        yield [pictures.get("", pictures) for pictures in newest]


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
                tile(canvas, group.layout, painted[group.pictures])
                if shown:
                    self.painter.paint(canvas, group, shown)
            yield frame
