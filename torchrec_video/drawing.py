"""Delivering clips of states: choosing first, and then drawing the kept ones in the background."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from torchrec_video.clip import Clip
from torchrec_video.deliver.delivery import Delivery, Ending
from torchrec_video.deliver.protocol import ClipFiles, Destination, Target
from torchrec_video.deliver.states import (
    StatesFolder,
    UndrawnTarget,
    draft_of,
    publish_drawn,
    remove_draft,
)
from torchrec_video.encode.encoding import Stream
from torchrec_video.replay.mujoco_draw import MujocoDraw
from torchrec_video.replay.process import DrawFailed, DrawingProcess, ProcessLost, Stopped
from torchrec_video.replay.scene import Scene
from torchrec_video.replayed import FrameMaker, drawn_pictures, load_numbers
from torchrec_video.threads.native import one_torch_thread
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import Worker
from torchrec_video.timeline.settings import Settings

MAX_WAITING = 256
HURRIED_SECONDS = 3.0
_MAX_LOSSES = 3  # of the process, with no clip between them


@dataclass(eq=False)
class _Job:
    files: Any
    clip: Clip
    frames_left: int  # until it is drawn or given up

    @property
    def targets(self) -> list[UndrawnTarget]:
        return [x for x in self.files.targets if not x.is_discarded and x.path.exists()]


class _Drafts(Destination):
    """Where one camera's pictures wait beside a clip's states."""

    def __init__(self, states: UndrawnTarget, index: int) -> None:
        self.format, self.states, self._index = states.destination.format, states, index

    def __str__(self) -> str:
        return str(self.states.destination)

    def open(self, clip: Clip) -> Target:
        return _Draft(self, draft_of(self.states.sidecar, self._index, self.format or ""))


class _Draft(Target):
    def discard(self) -> None:
        remove_draft(self.path)


class Drawing(Delivery):
    """A clip is in its folders as states before `drawer` draws it, and then goes to the loggers."""

    def __init__(self, settings: Settings, problems: Problems) -> None:
        super().__init__(settings.destinations(), settings.keep, settings.retention, problems)
        self.drawer = Worker("draw", problems)
        self.deadline = math.inf  # for all drawing
        self._settings, self._replay = settings, settings.replay
        self._folders = [x for x in self.destinations if isinstance(x, StatesFolder)]
        self._maker = FrameMaker(
            settings.arrangement, settings.drawn_cameras, settings.overlays, problems
        )
        self._waiting: collections.deque[_Job] = collections.deque()
        self._current: _Job | None = None
        self._scene: Scene | None = None
        self._process: DrawingProcess | None = None
        self._losses = 0

    def start(self, scene: Scene | None = None) -> None:
        """At the first reset, so that a machine that cannot draw says so early."""
        replay = self._replay
        scene = replay._scene or (scene and scene.chosen(replay._choices))
        if scene and self._scene and len(scene.model) != len(self._scene.model):
            raise ValueError("This env has another MuJoCo model. Give it a Recorder of its own.")
        if self._process is None and (scene or replay.draw):
            pickled = cloudpickle.dumps(MujocoDraw(scene) if scene else replay.draw)
            self._scene = scene
            self._process = DrawingProcess(pickled, lambda: time.monotonic() > self.deadline)
            self.drawer.submit(self._start_process)

    def wait(self) -> None:
        """For the clips that are waiting now, with a progress bar on a terminal."""
        jobs = {*self._waiting.copy(), *filter(None, [self._current])}
        total, began = sum(job.frames_left for job in jobs), time.monotonic()
        has_bar = False
        while left := sum(job.frames_left for job in jobs):
            if time.monotonic() > began + 0.5 and sys.stderr and sys.stderr.isatty():
                has_bar, bar = True, "#" * (30 * (total - left) // total)
                sys.stderr.write(f"\rDrawing [{bar:30}] {total - left:,} of {total:,} frames")
            time.sleep(0.02)
        if has_bar:
            sys.stderr.write("\r\033[K")

    def stop(self) -> None:
        if self._process:
            self.drawer.submit(self._process.close)

    def _admits(self, files: Any, clip: Clip, ending: Ending) -> bool:
        """Most episodes are neither best nor worst, and those never touch the disk."""
        marks = ending.is_requested, ending.is_split
        if not self._is_wanted(clip) or (self._keeper and self._keeper.turns_down(clip, *marks)):
            return False
        self._save_model()
        files.save()
        return bool(files.targets or files.broken)

    def _save_model(self) -> None:
        for folder in self._folders if self._scene else ():
            assert self._scene is not None
            assert folder.recipe is not None
            described = folder.recipe["mujoco"] = (
                folder.recipe.get("mujoco") or self._scene.described()
            )
            try:
                self._scene.save(folder.prefix.with_name(described["model"]))
            except OSError as error:
                self._problems.add_failure(
                    folder, f"Cannot save the model in {folder}: {error}", error
                )

    def _count(self, clip: Clip) -> None:
        """Only drawn clips count."""

    def _to_loggers(self, files: ClipFiles, clip: Clip) -> None:
        if self._process is None:
            return
        self._waiting.append(_Job(files, clip, clip.num_frames))
        waiting = [job for job in self._waiting.copy() if not job.files.targets[0].is_discarded]
        for job in waiting[:-MAX_WAITING]:
            with contextlib.suppress(ValueError):  # its turn has just come
                self._waiting.remove(job)
                job.frames_left = 0
                self._warn(
                    f"Over {MAX_WAITING} clips wait to be drawn, so the oldest stay as states. Ask "
                    "for fewer, with Event(per=) or Keep(per=)."
                )
        self.drawer.submit(self._draw_next)

    def _start_process(self) -> bool:
        """On the drawer's thread. False if it cannot draw."""
        assert self._process is not None
        if self._losses < _MAX_LOSSES:
            try:
                self._process.start()
            except Stopped:
                return False
            except (DrawFailed, OSError) as error:
                self._losses = _MAX_LOSSES
                self._process.close()
                self._warn("This machine cannot draw, so the clips stay as states.", error)
        return self._losses < _MAX_LOSSES

    def _draw_next(self) -> None:
        try:
            self._current = job = self._waiting[0]
            self._waiting.remove(job)
        except (IndexError, ValueError):  # it has been given up
            return
        drawn: list[ClipFiles] = []
        try:
            if job.targets and time.monotonic() < self.deadline and self._start_process():
                with one_torch_thread():
                    self._draw(job, drawn)
                self._losses, finished, drawn = 0, drawn, []
                self.worker.submit(self._finish_drawn, job, finished)
            elif job.targets and self._losses < _MAX_LOSSES:
                raise Stopped
        except Stopped:
            if job.targets:
                self._warn("There was no time left to draw some clips, so they stay as states.")
        except Exception as error:
            self._losses += isinstance(error, ProcessLost)
            self._warn("A clip could not be drawn, so it stays as states.", error)
        finally:
            job.frames_left = 0
            for files in drawn:
                files.writer.close()
                files.discard()

    def _draw(self, job: _Job, drawn: list[ClipFiles]) -> None:
        assert self._process is not None
        targets, clip, overlays = job.targets, job.clip, job.files.overlays
        if not targets:
            raise Stopped
        loggers = [place for place in self.destinations if place.is_logger]
        pictures = drawn_pictures(load_numbers(targets[0].path, only_states=True), self._process)
        values = overlays and overlays.read(clip.num_frames)
        for frame in self._maker.frames(pictures, values, clip.env is None):
            for index, (group, canvas) in enumerate(frame.items()):
                if index == len(drawn):
                    height, width = canvas.shape[1:]
                    own = dataclasses.replace(clip, height=height, width=width, camera=group.camera)
                    places = [*(_Drafts(target, index) for target in targets), *loggers]
                    stream, encodings = (
                        Stream(height, width, clip.fps, False),
                        self._settings.encodings,
                    )
                    drawn.append(ClipFiles(own, places, stream, encodings, self._problems))
                drawn[index].writer.write(canvas, None)
            job.frames_left = max(1, job.frames_left - 1)
            if all(target.is_discarded for target in targets):
                raise Stopped
        for files in drawn:
            files.writer.close()

    def _finish_drawn(self, job: _Job, drawn: list[ClipFiles]) -> None:
        clips = [dataclasses.replace(files.clip, path=None) for files in drawn]
        for target in reversed(job.targets):
            drafts: dict[Path, Clip] = {
                draft.path: files.clip
                for files in drawn
                for draft in files.targets
                if getattr(draft.destination, "states", None) is target
            }
            try:
                if len(drafts) == len(drawn):
                    target.drawn = clips = publish_drawn(target.sidecar, drafts)
            except OSError as error:
                self._warn("A clip could not be drawn, so it stays as states.", error)
        for files, clip in zip(drawn, clips, strict=True):
            for draft in [*files.in_folders, *files.broken]:
                draft.discard()
            if clip.path is None:
                files.discard()
            else:
                super()._count(clip)
                super()._to_loggers(files, clip)
        for discard in self._keeper.resize(job.targets) if self._keeper else ():
            discard()

    def _warn(self, message: str, cause: Exception | None = None) -> None:
        folder = self._folders[0].prefix.parent
        how = f"run `torchrec-video draw {shlex.quote(str(folder))}`"
        if not self._scene:
            how = (
                f"call redraw({str(folder)!r}, replay). For MuJoCo, `torchrec-video draw` does that"
            )
        text = f"{message} To draw them later, {how}."
        self._problems.warn_once(f"{text}\n{cause}" if cause else text, key=message)
