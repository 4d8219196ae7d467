"""A stored clip's frames anew, from its states or from its own pictures."""

from __future__ import annotations

import dataclasses
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.compose.camera import Camera
from torchrec_video.compose.layout import MAX_SIDE, Grid, as_grid, plan_grid
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.render.mujoco_draw import MujocoDraw
from torchrec_video.simulators.scene import load_scene
from torchrec_video.states.frames import (
    DrawState,
    Frame,
    FrameMaker,
    drawn_pictures,
    poses_pictures,
)
from torchrec_video.states.process import DrawingProcess
from torchrec_video.states.replay import Replay
from torchrec_video.states.speed import Moment, held, moments_at, paint_speed
from torchrec_video.states.stored_values import stored_values
from torchrec_video.stored import decode
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.sidecar import Sidecar
from torchrec_video.stored.states import StoredStates, is_state, load_numbers
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.settings import arrangement_of

_CHANGE_THE_PICTURES = {"cameras", "moved_camera", "size"}  # then a stored `Camera` may not fit


class Wishes(NamedTuple):
    """What `redraw` was asked for."""

    replay: Replay | None
    overlays: Sequence[Overlay]
    speed: float
    poses: int | None


class StoredFrames:
    """For one thread. It keeps a renderer from one clip to the next."""

    def __init__(self, wishes: Wishes, problems: Problems, is_unwanted: Callable[[], bool]) -> None:
        self._wishes, self._problems = wishes, problems
        # This process may have imported MuJoCo already, with an OpenGL that needs a screen.
        self._mujoco = DrawingProcess(pickle.dumps(MujocoDraw()), is_unwanted)

    def close(self) -> None:
        self._mujoco.close()

    def of(self, sidecar: Sidecar, is_one_file: bool) -> Iterator[Frame]:
        replay, overlays, speed, poses = self._wishes
        clip, recipe = sidecar.clip, sidecar.replay or {}
        numbers = load_numbers(sidecar.data) if sidecar.data else {}
        states = None
        if recipe and any(map(is_state, numbers)):
            states = StoredStates(numbers, recipe, clip.num_frames, str(sidecar.data))
        layout = recipe.get("layout", "grid")
        layout = Grid(**layout) if isinstance(layout, dict) else layout
        max_size, cameras = recipe.get("max_size", MAX_SIDE), ()
        per_camera = bool(recipe.get("per_camera")) and not is_one_file
        # The sidecar of a clip that is open, or was killed, does not know its length.
        frames = (
            sum(1 for _ in decode.pictures(sidecar.path)) if sidecar.writing else clip.num_frames
        )
        moments = [Moment(frames - 1)] if poses else moments_at(speed, frames)
        if (pictures := self._drawn_pictures(sidecar, states, moments)) is not None:
            if not _CHANGE_THE_PICTURES.intersection((replay and replay._choices) or ()):
                cameras = tuple((x, Camera(**y)) for x, y in recipe.get("cameras", ()))  # type: ignore[assignment]
            max_size = MAX_SIDE if is_one_file else max_size
        else:
            cells = numbers["episode_step"].shape[1] if numbers and overlays else 1
            layout = _grid_of(sidecar, cells, as_grid(layout, cells))
            pictures, max_size = held(_own_pictures(clip, cells, layout), moments), MAX_SIDE
        arrangement = arrangement_of(max_size, layout, per_camera, overlays)
        maker = FrameMaker(arrangement, cameras, overlays, self._problems)
        values = None
        if overlays:
            values = held(stored_values(sidecar, numbers, maker.painter.needs), moments)
        for frame in maker.frames(pictures, values, clip.env is None):
            for group, canvas in frame.items() if speed != 1 else ():
                paint_speed(canvas, group.layout, speed)
            yield frame

    def _drawn_pictures(
        self, sidecar: Sidecar, states: StoredStates | None, moments: list[Moment]
    ) -> Iterable[list[Any]] | None:
        """`None` for the clip's own frames."""
        replay, poses = self._wishes.replay, self._wishes.poses
        has_model = bool(states and states.scenes)
        if replay is None and not (has_model or sidecar.is_undrawn or poses):
            return None
        if states is None:
            needing = "poses" if poses else "replay"
            raise ValueError(f"{sidecar.path} has no states to draw. Leave {needing} out.")
        if replay and (draw := replay.draw):
            if poses:
                raise ValueError("Only Replay.mujoco() can put several poses in one picture.")
            whole = [Moment(moment.frame) for moment in moments]
            return drawn_pictures(states, lambda state, scene: draw(state), whole)
        in_mujoco = self._mujoco_function(sidecar, states)
        if poses:
            return [poses_pictures(states, in_mujoco, poses)]
        return drawn_pictures(states, in_mujoco, moments)

    def _mujoco_function(self, sidecar: Sidecar, states: StoredStates) -> DrawState:
        replay, folder = self._wishes.replay, sidecar.path.parent
        given, choices, scenes = replay and replay._scene, replay and replay._choices, states.scenes
        if not (given or scenes):
            raise ValueError(
                f"No MuJoCo model was saved for {sidecar.path}. In Python, call redraw with "
                "Replay(draw) or Replay.mujoco(model)."
            )
        self._mujoco.start()
        if given:
            return self._mujoco.for_scenes(["given"] * (len(scenes) or 1), lambda x: given, 1)
        return self._mujoco.for_scenes(
            [repr((folder, scene)) for scene in scenes],
            lambda index: load_scene(folder, scenes[index]).seen_with(choices or {}),
            states.envs,
        )


def _grid_of(sidecar: Sidecar, cells: int, grid: Grid) -> Grid:
    """Return the stored layout. An earlier release's clip has none, so `grid` must fit its size."""
    if cells == 1:
        return Grid()
    if sidecar.grid:
        return Grid(columns=sidecar.grid.columns, padding=sidecar.grid.gap)
    clip = sidecar.clip
    columns = plan_grid([(1, 1)], cells, dataclasses.replace(grid, padding=0), None).columns
    rows = -(-cells // columns)
    if (
        grid.aspect_ratio
        or (clip.height + grid.padding) % rows
        or (clip.width + grid.padding) % columns
    ):
        raise ValueError(
            f"The tiles of {clip.path} cannot be told apart, so it takes no overlays. An earlier "
            "release has recorded it with a layout that it did not store."
        )
    return Grid(columns=columns, padding=grid.padding)


def _own_pictures(clip: Clip, cells: int, grid: Grid) -> Iterator[list[Any]]:
    assert clip.path is not None
    columns, gap = grid.columns or 1, grid.padding
    rows = -(-cells // columns)
    height, width = (clip.height + gap) // rows, (clip.width + gap) // columns
    corners = list(
        itertools.product(range(0, rows * height, height), range(0, columns * width, width))
    )
    for picture in map(np.array, decode.pictures(clip.path)):
        yield [picture[y : y + height - gap, x : x + width - gap] for y, x in corners[:cells]]
