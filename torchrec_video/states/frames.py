"""From a clip's stored states to its frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import NamedCameras
from torchrec_video.compose.canvas import blank_canvas, tile
from torchrec_video.compose.groups import Arrangement, CanvasGroup, Palettes, plan_groups
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.compose.overlays.painter import Overlay, Painter
from torchrec_video.render.between import Between
from torchrec_video.render.several_poses import SeveralPoses
from torchrec_video.states.speed import Moment
from torchrec_video.steps.entries import read_images
from torchrec_video.steps.images import concatenate_renders
from torchrec_video.stored.states import StoredStates
from torchrec_video.threads.problems import Problems

Frame = dict[CanvasGroup, Tensor]  # a `[3, H, W]` uint8 canvas for each file
DrawState = Callable[[Any, int], Any]  # takes a state and the index of its scene


def drawn_pictures(
    states: StoredStates, draw: DrawState, moments: Sequence[Moment] | None = None
) -> Iterator[list[Any]]:
    """Each env's picture, by default for each frame. Only MuJoCo can draw one between two."""
    moments = moments or [Moment(frame) for frame in range(states.frames)]
    shown = states.shown_frames()
    leads_on = states.leads_to_next() if any(x.share for x in moments) else np.zeros_like(shown)
    newest: dict[int, tuple[Moment, Any]] = {}
    for frame, share in moments:
        for env in range(states.envs):
            own = Moment(int(shown[frame, env]), share if leads_on[frame, env] else 0.0)
            if env not in newest or newest[env][0] != own:
                state = states.at(own.frame, env)
                if own.share:
                    state = Between(state, states.at(own.frame + 1, env), own.share)
                newest[env] = own, _copied(draw(state, states.scene_at(own.frame, env)))
        yield [picture for _, picture in newest.values()]


def poses_pictures(states: StoredStates, draw: DrawState, poses: int) -> list[Any]:
    """For each env, evenly spaced moments of its last episode that has so many, in one picture."""
    pictures, leads_on, shown = [], states.leads_to_next(), states.shown_frames()
    for env in range(states.envs):
        ends = np.flatnonzero(~leads_on[:, env]).tolist()
        spans = zip([0, *(end + 1 for end in ends)], ends, strict=False)
        good = [(first, last) for first, last in spans if shown[last, env] == last]
        first, last = max(good, key=lambda span: (min(poses, 1 + span[1] - span[0]), span))
        frames = np.unique(np.linspace(last, first, poses).round().astype(int))
        several = SeveralPoses([states.at(frame, env) for frame in frames])
        pictures.append(_copied(draw(several, states.scene_at(last, env))))
    return pictures


def _copied(picture: Any) -> Any:
    """As a renderer may reuse its buffer."""
    if not (images := concatenate_renders([picture])):
        raise ValueError(f"draw must return a picture, and gave {picture!r}.")
    by_camera = {"/".join(path): x[0] for path, x in images.items()}
    return by_camera.get("", by_camera)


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
