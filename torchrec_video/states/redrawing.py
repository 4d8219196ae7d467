"""`redraw`: pictures for stored clips, from their states or their own frames."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchrec_video import decode
from torchrec_video.clip import Clip, sidecar_of
from torchrec_video.compose.camera import Camera
from torchrec_video.compose.groups import Arrangement
from torchrec_video.compose.layout import MAX_SIDE, Grid, as_grid, plan_grid
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.encode.codec_check import working_encoding
from torchrec_video.encode.encoding import USER_FORMATS, VIDEO_FORMATS, Encoding, Stream
from torchrec_video.sidecar import Sidecar, read_sidecar, read_undrawn
from torchrec_video.states.clip_files import (
    StatesOnDisk,
    make_draft,
    remove_abandoned_drafts,
    remove_draft,
)
from torchrec_video.states.frames import DrawState, Frame, FrameMaker, drawn_pictures
from torchrec_video.states.locks import folder_lock, lock
from torchrec_video.states.mujoco_draw import MujocoDraw
from torchrec_video.states.process import DrawingProcess
from torchrec_video.states.replay import Replay
from torchrec_video.states.scenes import load_scene
from torchrec_video.states.stored import StoredStates, is_state, load_numbers
from torchrec_video.states.stored_values import stored_values
from torchrec_video.threads.problems import Problems, with_note
from torchrec_video.timeline.settings import arrangement_of, parse_overlays


def redraw(
    source: Clip | str | os.PathLike[str],
    replay: Replay | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overlays: Overlay | Sequence[Overlay] = (),
) -> Any:
    """Draw a folder's undrawn clips in place and return them, or one clip anew and return `out`.

    >>> redraw("videos")  # doctest: +SKIP
    >>> redraw(clip, Replay.mujoco(camera="side", size=1080), out="fall.mp4")  # doctest: +SKIP

    A `draw` of your own runs on the calling thread. The folder's job may still be running, and a
    clip that another process is drawing is left to it.

    Args:
        source: A folder, or a `Clip` or its file.
        replay: The default is the MuJoCo model in the clip's folder, or else the clip's own frames.
        out: For one clip: an `.mp4`, `.webm` or `.gif`, which replaces a file that is no clip.
        overlays: They are drawn from the clip's numbers.
    """
    if not isinstance(replay, Replay | None):
        raise TypeError(f"replay must be Replay(draw) or Replay.mujoco(), got {replay!r}.")
    given = source.path if isinstance(source, Clip) else source
    path = Path(given or "").expanduser().absolute()
    if given is None or not (path.exists() or sidecar_of(path).exists()):  # it may be undrawn
        raise FileNotFoundError(f"There is no clip or folder at {given}.")
    is_folder = path.is_dir() and not (path / decode.frame_name(0)).exists()
    if is_folder == (out is not None):
        raise ValueError("A folder is drawn in place, and one clip needs out= for its new video.")
    with contextlib.closing(_Redrawing(replay, parse_overlays(overlays))) as redrawing:
        if out is None:
            return redrawing.folder(path)
        if (sidecar := read_sidecar(sidecar_of(path), or_undrawn=True)) is None:
            raise ValueError(f"{path} has no sidecar beside it. Pass a clip as it was recorded.")
        return redrawing.to_file(sidecar, Path(out).expanduser())


class _Redrawing:
    """Keeps a renderer from one clip to the next."""

    def __init__(self, replay: Replay | None, overlays: Sequence[Overlay]) -> None:
        self._replay, self._overlays, self._problems = replay, overlays, Problems()
        # This process may have imported MuJoCo already, with an OpenGL that needs a screen.
        self._mujoco = DrawingProcess(pickle.dumps(MujocoDraw()), lambda: False)

    def close(self) -> None:
        self._mujoco.close()

    def folder(self, folder: Path) -> list[Clip]:
        """One clip that cannot be drawn holds up no other."""
        clips, failures = [], {}
        for parent, folders, files in os.walk(folder):
            remove_abandoned_drafts(Path(parent), folders + files)
        undrawn, damaged = read_undrawn(folder)
        for file in damaged:
            try:
                with folder_lock(file.parent):  # its job may have been renaming it
                    read_sidecar(file, or_undrawn=True)
            except (OSError, ValueError) as error:
                warnings.warn(f"Cannot draw {file}: {error}", stacklevel=3)
        for sidecar in undrawn:
            states = StatesOnDisk.of(sidecar)
            try:
                clips += self._in_place(states, sidecar)
            except Exception as error:
                if states.is_undrawn():  # else its job has deleted or renamed it meanwhile
                    failures[sidecar.path.name] = error
        for name, first in failures.items():
            with_note(first, f"{len(failures)} clip(s) stay undrawn, the first {name}.")
            raise first
        return clips

    def _in_place(self, states: StatesOnDisk, sidecar: Sidecar) -> list[Clip]:
        format = (sidecar.replay or {}).get("format", "mp4")
        with lock(states.numbers) as is_ours:
            if not (is_ours and states.is_undrawn()):
                return []
            states.remove_leftovers()
            drafts = self._write(sidecar, format, lambda: states.new_draft(format), False)
            try:
                return states.publish(drafts)
            finally:
                for draft in drafts:
                    remove_draft(draft)

    def to_file(self, sidecar: Sidecar, out: Path) -> Path:
        format = out.suffix.lower()[1:]
        if format not in (*VIDEO_FORMATS, "gif"):
            raise ValueError(f"out must end in .mp4, .webm or .gif, got {str(out)!r}.")
        with contextlib.suppress(ValueError):
            taken = out.exists() and read_sidecar(sidecar_of(out))
            if taken and taken.path == out:
                raise FileExistsError(f"{out} is a recorded clip. Choose another name for out=.")
        out.parent.mkdir(parents=True, exist_ok=True)
        hidden = out.with_name(f".{out.stem}.0.{format}")
        (draft,) = self._write(sidecar, format, lambda: make_draft(hidden), True)
        draft.replace(out)
        return out

    def _write(
        self, sidecar: Sidecar, format: str, draft: Callable[[], Path], is_one_file: bool
    ) -> dict[Path, Clip]:
        if format not in USER_FORMATS:
            raise ValueError(f"The sidecar of {sidecar.path} names the unknown format {format!r}.")
        given = (sidecar.replay or {}).get("encoding", {})
        encoding = Encoding(crf=given.get("crf"), lossless=given.get("lossless", False))
        encodings = {format: working_encoding(format, encoding)} if format in VIDEO_FORMATS else {}
        drafts: dict[Path, Clip] = {}
        writers: list[ClipWriter] = []
        failures: list[Exception] = []
        try:
            with contextlib.ExitStack() as closing:
                for frame in self._frames(sidecar, is_one_file):
                    for index, (group, canvas) in enumerate(frame.items()):
                        if index == len(writers):
                            height, width = canvas.shape[1:]
                            size: Any = {"height": height, "width": width, "camera": group.camera}
                            drafts[path := draft()] = dataclasses.replace(sidecar.clip, **size)
                            files, stream = (
                                {path: (format, None)},
                                Stream(height, width, sidecar.clip.fps),
                            )
                            writers.append(
                                ClipWriter(
                                    files, stream, encodings, lambda _, x: failures.append(x)
                                )
                            )
                            closing.callback(writers[-1].close)
                        writers[index].write(canvas, None)
            if failures:
                raise failures[0]
            self._problems.report()
        except BaseException:
            for path in drafts:
                remove_draft(path)
            raise
        return drafts

    def _frames(self, sidecar: Sidecar, is_one_file: bool) -> Iterator[Frame]:
        clip, recipe = sidecar.clip, sidecar.replay or {}
        numbers = load_numbers(sidecar.data) if sidecar.data else {}
        states = None
        if recipe and any(map(is_state, numbers)):
            states = StoredStates(numbers, recipe, clip.num_frames, str(sidecar.data))
        layout = recipe.get("layout", "grid")
        layout = Grid(**layout) if isinstance(layout, dict) else layout
        max_size, cameras = recipe.get("max_size", MAX_SIDE), ()
        per_camera = bool(recipe.get("per_camera")) and not is_one_file
        if draw := self._draw_function(sidecar, states):
            assert states is not None
            pictures = drawn_pictures(states, draw)
            if self._replay is None or not self._replay._choices:
                cameras = tuple((x, Camera(**y)) for x, y in recipe.get("cameras", ()))  # type: ignore[assignment]
            max_size = MAX_SIDE if is_one_file else max_size
        else:
            cells = numbers["episode_step"].shape[1] if numbers and self._overlays else 1
            layout = _grid_of(clip, cells, as_grid(layout, cells))
            pictures, max_size = _own_pictures(clip, cells, layout), MAX_SIDE
        arrangement: Arrangement = arrangement_of(max_size, layout, per_camera, self._overlays)
        maker = FrameMaker(arrangement, cameras, self._overlays, self._problems)
        values = stored_values(sidecar, numbers, maker.painter.needs) if self._overlays else None
        return maker.frames(pictures, values, clip.env is None)

    def _draw_function(self, sidecar: Sidecar, states: StoredStates | None) -> DrawState | None:
        """`None` for the clip's own frames."""
        replay, folder = self._replay, sidecar.path.parent
        if replay is None and not (states and states.scenes) and not sidecar.is_undrawn:
            return None
        if states is None:
            raise ValueError(f"{sidecar.path} has no states to draw. Leave replay out.")
        if replay and (draw := replay.draw):
            return lambda state, scene: draw(state)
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


def _grid_of(clip: Clip, cells: int, grid: Grid) -> Grid:
    """A clip of pixels does not store its layout, so the default one must fit its size."""
    if cells == 1:
        return Grid()
    columns = plan_grid([(1, 1)], cells, dataclasses.replace(grid, padding=0), None).columns
    rows = -(-cells // columns)
    if (
        grid.aspect_ratio
        or (clip.height + grid.padding) % rows
        or (clip.width + grid.padding) % columns
    ):
        raise ValueError(
            f"The tiles of {clip.path} cannot be told apart, so it takes no overlays. Record with "
            "the default layout, or with per_episode=True."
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
