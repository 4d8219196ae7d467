"""`redraw`: pictures for stored clips, from their states or their own frames."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torchrec_video._checks import positive, whole
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.deliver.protocol import grid_cells
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.encode.codec_check import working_encoding
from torchrec_video.encode.cores import usable_cores
from torchrec_video.encode.encoding import USER_FORMATS, VIDEO_FORMATS, Encoding, Stream
from torchrec_video.options import parse_overlays
from torchrec_video.states.clip_files import (
    Drawn,
    StatesOnDisk,
    make_draft,
    remove_abandoned_drafts,
    remove_draft,
)
from torchrec_video.states.locks import folder_lock, lock
from torchrec_video.states.progress_bar import ProgressBar
from torchrec_video.states.replay import Replay
from torchrec_video.states.stored_frames import StoredFrames, Wishes
from torchrec_video.states.stored_gltf import add_gltf, export_gltf
from torchrec_video.stored import decode
from torchrec_video.stored.clip import Clip, sidecar_of
from torchrec_video.stored.sidecar import Sidecar, read_sidecar, read_undrawn
from torchrec_video.threads.problems import Problems, with_note

_MAX_DRAWERS = 32  # each has a copy of the model, maybe on the GPU of a running job


def redraw(
    source: Clip | str | os.PathLike[str],
    replay: Replay | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overlays: Overlay | Sequence[Overlay] = (),
    speed: float = 1,
    poses: int | None = None,
) -> Any:
    """Draw a folder's undrawn clips in place and return them, or one clip anew and return `out`.

    >>> redraw("videos")  # doctest: +SKIP
    >>> redraw(clip, Replay.mujoco(look="studio"), out="fall.mp4", speed=0.25)  # doctest: +SKIP

    A folder's clips of MuJoCo first get their files for 3D, if they lack them. MuJoCo then draws on
    every core, up to 32. A `draw` of your own runs on the calling thread, so it may use a simulator
    that renders only in its own app.

    The folder's job may still be running, and its `Keep` counts and deletes what is drawn. A clip
    that another process is drawing is left to it. That takes file locks, which Windows and some
    network disks lack. A killed drawing leaves its clip undrawn, and the next removes its draft.

    Args:
        source: A folder, or a `Clip` or its file.
        replay: The default is the MuJoCo model in the clip's folder, or else the clip's own frames.
        out: For one clip: an `.mp4`, `.webm` or `.gif`, with `poses` a `.png`, or an animated
            `.glb` with the fixed shapes around the robot. It replaces a file that is no clip.
        overlays: They are drawn from the clip's numbers.
        speed: `0.25` plays four times as long, and says so in the picture. MuJoCo draws the poses
            between the steps, which turn along the shortest arc and never cross a reset. Markers
            move with them. A task's command is held until the next step, and so is a goal or a
            reference pose that jumps. Pictures that MuJoCo does not draw repeat.
        poses: How many moments to show in one picture, of the clip's last episode that has so many
            frames. A camera that follows the robot stands so that it sees them all.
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
    count = None if poses is None else whole("poses", poses)
    wishes = Wishes(replay, parse_overlays(overlays), positive("speed", speed), count)
    if out is None:
        if speed != 1 or poses:
            raise ValueError("speed and poses make a figure of one clip. Pass that, and out=.")
        return _draw_folder(path, wishes)
    if (sidecar := read_sidecar(sidecar_of(path), or_undrawn=True)) is None:
        raise ValueError(f"{path} has no sidecar beside it. Pass a clip as it was recorded.")
    return _draw_file(sidecar, Path(out).expanduser(), wishes)


def _draw_file(sidecar: Sidecar, out: Path, wishes: Wishes) -> Path:
    format = out.suffix.lower()[1:]
    if wishes.poses and (format != "png" or wishes.speed != 1):
        raise ValueError("poses makes one picture, so out= must end in .png, and it has no speed.")
    if format == "glb":
        return export_gltf(sidecar, out, wishes)
    if not wishes.poses and format not in (*VIDEO_FORMATS, "gif"):
        raise ValueError(
            f"out must end in .mp4, .webm, .gif or .glb, or with poses in .png, got {str(out)!r}."
        )
    with contextlib.suppress(ValueError):
        taken = out.exists() and read_sidecar(sidecar_of(out))
        if taken and taken.path == out:
            raise FileExistsError(f"{out} is a recorded clip. Choose another name for out=.")
    out.parent.mkdir(parents=True, exist_ok=True)
    bar = ProgressBar(round(sidecar.clip.num_frames / wishes.speed))
    with bar, contextlib.closing(_Drawer(wishes, bar, lambda: False)) as drawer:
        drawer.to_file(sidecar, out, format)
    return out


def _draw_folder(folder: Path, wishes: Wishes) -> list[Clip]:
    """One clip that cannot be drawn holds up no other."""
    undrawn = _undrawn_in(folder)
    add_gltf(folder)
    waiting = collections.deque(enumerate(undrawn))
    drawn: dict[int, list[Clip]] = {}
    failures: dict[int, Exception] = {}
    bar, stop = ProgressBar(sum(x.clip.num_frames for x in undrawn)), threading.Event()

    def work() -> None:
        with contextlib.closing(_Drawer(wishes, bar, stop.is_set)) as drawer:
            while not stop.is_set() and (taken := _take(waiting)):
                index, sidecar = taken
                states = StatesOnDisk.of(sidecar)
                try:
                    drawn[index] = drawer.in_place(states, sidecar)
                except Exception as error:
                    if states.is_undrawn():  # else its job has deleted or renamed it meanwhile
                        failures[index] = error

    has_own_draw = wishes.replay and wishes.replay.draw
    helpers = 0 if has_own_draw else min(usable_cores(), len(undrawn), _MAX_DRAWERS) - 1
    with bar, ThreadPoolExecutor(max(1, helpers)) as pool:
        try:
            others = [pool.submit(work) for _ in range(helpers)]
            work()
            for other in others:
                other.result()
        finally:
            stop.set()
    if failures:
        first, name = failures[min(failures)], undrawn[min(failures)].path.name
        with_note(first, f"{len(failures)} clip(s) stay undrawn, the first {name}.")
        raise first
    return [clip for index in sorted(drawn) for clip in drawn[index]]


def _take(waiting: collections.deque[tuple[int, Sidecar]]) -> tuple[int, Sidecar] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _undrawn_in(folder: Path) -> list[Sidecar]:
    for parent, folders, files in os.walk(folder):
        remove_abandoned_drafts(Path(parent), folders + files)
    undrawn, damaged = read_undrawn(folder)
    for file in damaged:
        try:
            with folder_lock(file.parent):  # its job may have been renaming it
                read_sidecar(file, or_undrawn=True)
        except (OSError, ValueError) as error:
            warnings.warn(f"Cannot draw {file}: {error}", stacklevel=4)
    return undrawn


class _Drawer:
    """Writes stored clips' files, on one thread."""

    def __init__(self, wishes: Wishes, bar: ProgressBar, is_unwanted: Callable[[], bool]) -> None:
        self._problems, self._bar = Problems(), bar
        self._frames = StoredFrames(wishes, self._problems, is_unwanted)

    def close(self) -> None:
        self._frames.close()

    def in_place(self, states: StatesOnDisk, sidecar: Sidecar) -> list[Clip]:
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

    def to_file(self, sidecar: Sidecar, out: Path, format: str) -> None:
        hidden = out.with_name(f".{out.stem}.0.{format}")
        (draft,) = self._write(sidecar, format, lambda: make_draft(hidden), True)
        try:
            (draft / decode.frame_name(0) if format == "png" else draft).replace(out)
        finally:
            remove_draft(draft)

    def _write(
        self, sidecar: Sidecar, format: str, draft: Callable[[], Path], is_one_file: bool
    ) -> dict[Path, Drawn]:
        if format not in USER_FORMATS:
            raise ValueError(f"The sidecar of {sidecar.path} names the unknown format {format!r}.")
        given = (sidecar.replay or {}).get("encoding", {})
        encoding = Encoding(crf=given.get("crf"), lossless=given.get("lossless", False))
        encodings = {format: working_encoding(format, encoding)} if format in VIDEO_FORMATS else {}
        drafts: dict[Path, Drawn] = {}
        writers: list[ClipWriter] = []
        failures: list[Exception] = []
        try:
            with contextlib.ExitStack() as closing:
                for frame in self._frames.of(sidecar, is_one_file):
                    for index, (group, canvas) in enumerate(frame.items()):
                        if index == len(writers):
                            height, width = canvas.shape[1:]
                            size: Any = {"height": height, "width": width, "camera": group.camera}
                            clip = dataclasses.replace(sidecar.clip, **size)
                            drafts[path := draft()] = Drawn(clip, grid_cells(clip, group.layout))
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
                    self._bar.update()
            if failures:
                raise failures[0]
            self._problems.report()
        except BaseException:
            for path in drafts:
                remove_draft(path)
            raise
        return drafts
