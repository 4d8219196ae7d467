"""`redraw`: pictures for stored clips, from their states or their own frames."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import pickle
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
from torchrec_video.deliver.states import draft_of, publish_drawn, remove_draft
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.encode.codec_check import working_encoding
from torchrec_video.encode.encoding import USER_FORMATS, VIDEO_FORMATS, Encoding, Stream
from torchrec_video.replay.mujoco_draw import MujocoDraw
from torchrec_video.replay.process import DrawFailed, DrawingProcess
from torchrec_video.replay.replay import Replay
from torchrec_video.replay.scene import Scene
from torchrec_video.replayed import Frame, FrameMaker, drawn_pictures, is_state, load_numbers
from torchrec_video.sidecar import Sidecar, read_sidecar, read_undrawn
from torchrec_video.stored_values import stored_values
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

    A `draw` of your own runs on the calling thread.

    Args:
        source: A folder, or a `Clip` or its file.
        replay: The default is the MuJoCo model in the clip's folder, or else the clip's own frames.
        out: For one clip: an `.mp4`, `.webm` or `.gif`, which replaces a file that is no clip.
        overlays: They are drawn from the clip's numbers.
    """
    if not isinstance(replay, Replay | None):
        raise TypeError(f"replay must be Replay(draw) or Replay.mujoco(), got {replay!r}.")
    given = source.path if isinstance(source, Clip) else source
    if given is None or not (path := Path(given).expanduser().absolute()).exists():
        raise FileNotFoundError(f"There is no clip or folder at {given}.")
    is_folder = path.is_dir() and not (path / decode.frame_name(0)).exists()
    if is_folder == (out is not None):
        raise ValueError("A folder is drawn in place, and one clip needs out= for its new video.")
    with contextlib.closing(_Painting(replay, parse_overlays(overlays))) as painting:
        if out is None:
            return painting.folder(path)
        if (sidecar := read_sidecar(sidecar_of(path), or_undrawn=True)) is None:
            raise ValueError(f"{path} has no sidecar beside it. Pass a clip as it was recorded.")
        return painting.to_file(sidecar, Path(out).expanduser())


class _Painting:
    """Keeps a renderer from one clip to the next."""

    def __init__(self, replay: Replay | None, overlays: Sequence[Overlay]) -> None:
        self._replay, self._overlays, self._problems = replay, overlays, Problems()
        self._mujoco: tuple[Any, DrawingProcess] | None = None

    def close(self) -> None:
        if self._mujoco:
            self._mujoco[1].close()

    def folder(self, folder: Path) -> list[Clip]:
        """One clip that cannot be drawn holds up no other."""
        clips, failures = [], {}
        for file, sidecar in read_undrawn(folder):
            try:
                clips += self._in_place(file, sidecar)
            except Exception as error:
                failures[sidecar.path.name] = error
        for first in failures.values():
            with_note(
                first, f"{len(failures)} clip(s) stay undrawn, the first {next(iter(failures))}."
            )
            raise first
        return clips

    def _in_place(self, file: Path, sidecar: Sidecar) -> list[Clip]:
        format = (sidecar.replay or {}).get("format", "mp4")
        drafts = self._write(
            sidecar, format, lambda index: draft_of(file, f"redraw{index}", format), False
        )
        return publish_drawn(file, drafts)

    def to_file(self, sidecar: Sidecar, out: Path) -> Path:
        format = out.suffix.lower()[1:]
        if format not in (*VIDEO_FORMATS, "gif"):
            raise ValueError(f"out must end in .mp4, .webm or .gif, got {str(out)!r}.")
        with contextlib.suppress(ValueError):
            taken = out.exists() and read_sidecar(sidecar_of(out))
            if taken and taken.path == out:
                raise FileExistsError(f"{out} is a recorded clip. Choose another name for out=.")
        out.parent.mkdir(parents=True, exist_ok=True)
        (draft,) = self._write(sidecar, format, lambda index: draft_of(out, index, format), True)
        draft.replace(out)
        return out

    def _write(
        self, sidecar: Sidecar, format: str, draft: Callable[[int], Path], is_one_file: bool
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
                            drafts[path := draft(index)] = dataclasses.replace(sidecar.clip, **size)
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
        states = {name: array for name, array in numbers.items() if recipe and is_state(name)}
        layout = recipe.get("layout", "grid")
        layout = Grid(**layout) if isinstance(layout, dict) else layout
        max_size, cameras = recipe.get("max_size", MAX_SIDE), ()
        per_camera = bool(recipe.get("per_camera")) and not is_one_file
        if draw := self._draw_function(sidecar, bool(states)):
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

    def _draw_function(self, sidecar: Sidecar, has_states: bool) -> Callable[[Any], Any] | None:
        """`None` for the clip's own frames."""
        replay, described = self._replay, (sidecar.replay or {}).get("mujoco")
        if replay is None and not (described and has_states) and not sidecar.is_undrawn:
            return None
        if not has_states:
            raise ValueError(f"{sidecar.path} has no states to draw. Leave replay out.")
        if replay and replay.draw:
            return replay.draw
        scene = replay and replay._scene
        if not (scene or described):
            raise ValueError(
                f"No MuJoCo model was saved for {sidecar.path}. In Python, call redraw with "
                "Replay(draw) or Replay.mujoco(model)."
            )
        key = None if scene else (sidecar.path.parent, described)
        if self._mujoco is None or self._mujoco[0] != key:
            self.close()
            choices = (replay and replay._choices) or {}
            scene = scene or Scene.load(sidecar.path.parent, described or {}).chosen(choices)
            # This process may have imported MuJoCo already, with an OpenGL that needs a screen.
            self._mujoco = key, DrawingProcess(pickle.dumps(MujocoDraw(scene)), lambda: False)
        try:
            self._mujoco[1].start()
        except DrawFailed as error:
            self.close()
            raise ValueError(
                f"MuJoCo cannot draw here. Try MUJOCO_GL=egl or osmesa.\n{error}"
            ) from None
        return self._mujoco[1]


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
