"""Drawing the clips of states that were kept, in the background."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle

from torchrec_video.deliver.delivery import Delivery
from torchrec_video.deliver.protocol import ClipFiles, Destination, Target, grid_cells
from torchrec_video.encode.encoding import Stream
from torchrec_video.render.mujoco_draw import MujocoDraw
from torchrec_video.simulators.scene import load_scene
from torchrec_video.states.clip_files import Drawn, remove_draft
from torchrec_video.states.folder import StatesFolder, UndrawnTarget
from torchrec_video.states.frames import DrawState, FrameMaker, drawn_pictures
from torchrec_video.states.gltf_stage import GltfStage
from torchrec_video.states.locks import waited_lock
from torchrec_video.states.process import DrawFailed, DrawingProcess, ProcessLost, Stopped
from torchrec_video.states.progress_bar import ProgressBar
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.states import StoredStates, load_numbers, scenes_in
from torchrec_video.threads.native import one_torch_thread
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import Worker
from torchrec_video.timeline.settings import Settings

MAX_WAITING = 256
_HURRIED_SECONDS = 3.0
_NO_TIME = "There was no time left to draw some clips, so they stay as states."
_LOCK_SECONDS = 60.0  # for a clip that another process is drawing
_FEW_PICTURES = 16
_MAX_LOSSES = 3  # of the process, with no clip between them


@dataclass(eq=False)
class _Job:
    files: Any
    clip: Clip
    frames_left: int  # until it is drawn or given up
    number: int = field(default_factory=itertools.count().__next__)

    @property
    def is_one_envs_event(self) -> bool:
        return self.clip.event is not None and self.clip.env is not None

    def urgency(self) -> tuple[bool, int]:
        """Return what orders the clips: events before all others, and short before long.

        Lengths count by doublings, so clips of about one length keep the order that they ended in.
        """
        pictures = len(self.files.targets[0].envs or [0]) * self.clip.num_frames
        return not self.is_one_envs_event, (pictures // _FEW_PICTURES).bit_length()

    @property
    def targets(self) -> list[UndrawnTarget]:
        return [x for x in self.files.targets if not x.is_discarded and x.path.exists()]

    def pin(self, is_pinned: bool) -> None:
        for target in self.files.targets:
            target.states.is_pinned = is_pinned


class _Drafts(Destination):
    """Where one camera's pictures wait beside a clip's states."""

    def __init__(self, undrawn: UndrawnTarget) -> None:
        self.format, self.undrawn = undrawn.destination.format, undrawn

    def __str__(self) -> str:
        return str(self.undrawn.destination)

    def open(self, clip: Clip) -> Target:
        return _Draft(self, self.undrawn.states.new_draft(self.format or ""))


class _Draft(Target):
    def discard(self) -> None:
        remove_draft(self.path)


class Drawing:
    """Draws clips that are in their folders as states, and hands them back to the delivery.

    Clips may come faster than they are drawn. So that a folder has a video all the same, `Keep`
    spares the clip that is being drawn and the one that was drawn last, until the recorder closes.

    Attributes:
        gltf: What saves the clips for 3D, if they are MuJoCo's.
    """

    def __init__(self, settings: Settings, delivery: Delivery, problems: Problems) -> None:
        self.drawer = Worker("draw", problems)
        self._delivery, self._problems = delivery, problems
        self._deadline = math.inf  # for all drawing
        self._settings, self._is_mujoco = settings, settings.replay._choices is not None
        self._folders = [x for x in delivery.destinations if isinstance(x, StatesFolder)]
        self.gltf = GltfStage(problems, self._is_late) if self._is_mujoco else None
        self._maker = FrameMaker(
            settings.arrangement, settings.drawn_cameras, settings.overlays, problems
        )
        self.needs = self._maker.painter.needs
        self._waiting: dict[_Job, None] = {}  # oldest first
        self._has_task = False  # the drawer's queue has one that will take those
        self._current: set[_Job] = set()
        self._newest_drawn: _Job | None = None
        self._process: DrawingProcess | None = None
        self._losses = 0

    def start(self) -> None:
        """At the first reset, so that a machine that cannot draw says so early."""
        draw = MujocoDraw() if self._is_mujoco else self._settings.replay.draw
        if self._process is None and draw:
            self._process = DrawingProcess(cloudpickle.dumps(draw), self._is_late)
            self.drawer.submit(self._start_process)

    def add(self, files: ClipFiles, clip: Clip) -> None:
        """Queue a clip that was just saved as states."""
        job = _Job(files, clip, clip.num_frames)
        if self._process is None or not job.targets:
            return
        if self._is_mujoco and not scenes_in(job.targets[0].recipe):  # a warning has said why
            return
        if self.gltf:
            for target in job.targets:
                self.gltf.add(target, clip)
        for target in job.files.targets:
            target.on_discard = functools.partial(self._drop_if_discarded, job)
        self._waiting[job] = None
        self._hold_limit()
        if not self._has_task:
            self._has_task = True
            self.drawer.submit(self._draw_waiting)

    def hurry(self, seconds: float | None) -> None:
        seconds = _HURRIED_SECONDS if seconds is None else seconds
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def wait(self, stop: bool, wait_for: Callable[[Worker], None]) -> None:
        """For the clips that are waiting now. With `stop`, the process ends."""
        if self.gltf:
            self.gltf.wait(stop, wait_for)
        _wait_with_bar({*self._waiting.copy(), *self._current.copy()})
        if stop and self._process:
            self.drawer.submit(self._stop)
        if stop:
            wait_for(self.drawer)
        wait_for(self._delivery.worker)
        if stop:
            self._deadline = math.inf

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _stop(self) -> None:
        assert self._process is not None
        self._process.close()
        self._delivery.worker.submit(self._note_drawn, None)

    def _hold_limit(self) -> None:
        for job in list(self._waiting)[:-MAX_WAITING]:
            if self._give_up(job):
                self._warn(
                    f"Over {MAX_WAITING} clips wait to be drawn, so the oldest stay as states. Ask "
                    "for fewer, with Event(per=) or Keep(per=)."
                )

    def _drop_if_discarded(self, job: _Job) -> None:
        if all(target.is_discarded for target in job.files.targets):
            self._give_up(job)

    def _give_up(self, job: _Job) -> bool:
        """False if its turn has come."""
        if was_waiting := self._take(job):
            job.frames_left = 0
            _unlink(job)
        return was_waiting

    def _take(self, job: _Job) -> bool:
        """Only one thread gets it."""
        return self._waiting.pop(job, False) is None

    def _start_process(self) -> bool:
        """On the drawer's thread. False if it cannot draw."""
        assert self._process is not None
        if self._losses < _MAX_LOSSES:
            try:
                self._process.start()
                if self._is_mujoco:
                    self._process(None)
            except Stopped:
                return False
            except (DrawFailed, OSError) as error:
                self._losses = _MAX_LOSSES
                self._process.close()
                self._warn("This machine cannot draw, so the clips stay as states.", error)
        return self._losses < _MAX_LOSSES

    def _draw_waiting(self) -> None:
        """One clip, so that the drawer's other tasks get their turns."""
        self._has_task = False
        self._draw_most_urgent(list(self._waiting))
        if self._waiting and not self._has_task:
            self._has_task = True
            self.drawer.submit(self._draw_waiting)

    def _draw_most_urgent(self, jobs: list[_Job]) -> None:
        if job := min(jobs, key=_Job.urgency, default=None):
            self._current.add(job)
            try:
                if self._take(job):
                    self._draw_or_warn(job)
            finally:
                job.frames_left = 0
                self._current.remove(job)
                _unlink(job)

    def _draw_or_warn(self, job: _Job) -> None:
        drawn: list[ClipFiles] = []
        held = contextlib.ExitStack()  # the clip's locks, until it is published
        try:
            job.pin(True)
            if job.targets and not self._is_late() and self._start_process():
                for target in job.targets:
                    held.enter_context(waited_lock(target.path, _LOCK_SECONDS, self._is_late))
                with one_torch_thread():
                    self._draw(job, drawn)
                self._losses, finished, drawn = 0, drawn, []
                self._delivery.worker.submit(self._finish_drawn, job, finished, held.pop_all())
                return
            if job.targets and self._losses < _MAX_LOSSES:
                raise Stopped
        except Stopped:
            if job.targets:
                self._warn(_NO_TIME + self._missed_by_loggers(job), key=_NO_TIME)
        except Exception as error:
            self._losses += isinstance(error, ProcessLost)
            if job.targets:
                self._warn("A clip could not be drawn, so it stays as states.", error)
        finally:
            for files in drawn:
                files.writer.close()
                files.discard()
            held.close()
        job.pin(False)
        self._delivery.worker.submit(self._delivery.apply_keep)

    def _draw(self, job: _Job, drawn: list[ClipFiles]) -> None:
        targets, clip, overlays = job.targets, job.clip, job.files.overlays
        if not targets:
            raise Stopped
        places = [_Drafts(target) for target in targets if not target.states.drawn()]
        loggers = [place for place in self._delivery.destinations if place.is_logger]
        if not (places or loggers):  # another process has drawn it
            return
        numbers = load_numbers(targets[0].path, only_states=True)
        states = StoredStates(numbers, targets[0].recipe, clip.num_frames, targets[0].path.name)
        pictures = drawn_pictures(states, self._draw_function(states, targets[0].path.parent))
        values = overlays and overlays.read(clip.num_frames)
        for frame in self._maker.frames(pictures, values, clip.env is None):
            for index, (group, canvas) in enumerate(frame.items()):
                if index == len(drawn):
                    height, width = canvas.shape[1:]
                    own = dataclasses.replace(clip, height=height, width=width, camera=group.camera)
                    formats = Stream(height, width, clip.fps, False), self._settings.encodings
                    drawn.append(ClipFiles(own, [*places, *loggers], *formats, self._problems))
                    drawn[-1].grid = grid_cells(own, group.layout)
                drawn[index].writer.write(canvas, None)
            job.frames_left = max(1, job.frames_left - 1)
            if all(target.is_discarded for target in targets):
                raise Stopped
            if not job.is_one_envs_event:
                self._draw_most_urgent([x for x in list(self._waiting) if x.is_one_envs_event])
        for files in drawn:
            files.writer.close()

    def _draw_function(self, states: StoredStates, folder: Path) -> DrawState:
        process, scenes = self._process, states.scenes
        assert process is not None
        if not self._is_mujoco:
            return lambda state, scene: process(state)
        keys = [repr(scene) for scene in scenes]
        return process.for_scenes(keys, lambda x: load_scene(folder, scenes[x]), states.envs)

    def _finish_drawn(self, job: _Job, drawn: list[ClipFiles], held: contextlib.ExitStack) -> None:
        clips: list[Clip] = []  # in the first folder that has them
        with held:
            for target in reversed(job.targets):
                drafts = {
                    draft.path: Drawn(files.clip, files.grid)
                    for files in drawn
                    for draft in files.targets
                    if getattr(draft.destination, "undrawn", None) is target
                }
                try:
                    is_whole = drawn and len(drafts) == len(drawn)
                    own = target.states.publish(drafts) if is_whole else []
                    clips = own or target.states.drawn() or clips
                except OSError as error:
                    self._warn("A clip could not be drawn, so it stays as states.", error)
            for files in drawn:
                for draft in [*files.in_folders, *files.broken]:
                    draft.discard()
        by_camera = {files.clip.camera: files for files in drawn}
        for clip in clips:
            self._delivery.add_drawn(clip, by_camera.pop(clip.camera, None), job.number)
        for files in by_camera.values():
            files.discard()
        if clips:
            self._note_drawn(job)
        else:
            job.pin(False)
            self._delivery.apply_keep()

    def _note_drawn(self, job: _Job | None) -> None:
        if self._newest_drawn:
            self._newest_drawn.pin(False)
        self._newest_drawn = job
        self._delivery.apply_keep()

    def _missed_by_loggers(self, job: _Job) -> str:
        if not (loggers := " or ".join(map(str, self._delivery.loggers))):
            return ""
        return f" So {job.files.targets[0].path.stem} and any later ones did not get to {loggers}."

    def _warn(self, message: str, cause: Exception | None = None, key: str | None = None) -> None:
        folder = self._folders[0].prefix.parent
        how = f"run `torchrec-video draw {shlex.quote(str(folder))}`"
        if not self._is_mujoco:
            how = (
                f"call redraw({str(folder)!r}, replay). For MuJoCo, `torchrec-video draw` does that"
            )
        text = f"{message} To draw them later, {how}."
        failure = cause if isinstance(cause, OSError) else None  # any other says what to change
        self._problems.warn_once(f"{text}\n{cause}" if cause else text, key or message, failure)


def _unlink(job: _Job) -> None:
    """`Keep` holds the targets for long, and they must not hold the job's spool."""
    for target in job.files.targets:
        target.on_discard = None


def _wait_with_bar(jobs: set[_Job]) -> None:
    total = sum(job.frames_left for job in jobs)
    with ProgressBar(total) as bar:
        while left := sum(job.frames_left for job in jobs):
            bar.update(total - left - bar.n)
            time.sleep(0.02)
