"""Taking finished clips to their destinations, without holding up an encoder."""

from __future__ import annotations

import collections
import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchrec_video.deliver.keeper import Keeper
from torchrec_video.deliver.protocol import ClipFiles, Destination, RunFinished, Target
from torchrec_video.deliver.retention import Keep
from torchrec_video.stored.clip import Clip, Labels, is_crash
from torchrec_video.stored.decode import measure
from torchrec_video.threads.backlog import Backlog
from torchrec_video.threads.problems import Problems, with_note
from torchrec_video.threads.worker import Worker

Changes = dict[str, Any]  # to the fields of a `Clip`
DISCARD: Changes = {"num_frames": 0}
LOGGER_CLIPS = 1024
LOGGER_BYTES = 2**30
_MAX_REMEMBERED_CLIPS = 10_000
_PROGRESS_PERIOD_SECONDS = 1.0
_PROGRESS_BUDGET_SECONDS = 0.02
Cameras = dict[ClipFiles, Callable[[], None]]  # a clip's files, each with a wait for its encoder


class Ending(NamedTuple):
    """How a clip ends."""

    fields: dict[str, Any]  # of its `Clip`
    awaits_dump: bool = False
    is_requested: bool = False  # by `start`
    is_split: bool = False  # such a clip took over from it
    envs: list[int] | None = None  # of a grid that has numbers
    labels: Labels = {}  # noqa: RUF012
    episode_id: str | None = None
    policy_keys: Sequence[str] = ()  # among its numbers
    counted: Mapping[str, object] | None = None  # where it is in its recorder's counts
    factors: Mapping[str, object] | None = None  # of its event


class _Delivered(NamedTuple):
    clip: Clip
    place: int = 0  # in the order of ending, for clips that are drawn in another


class Delivery:
    """`worker` runs `keep` and finishes the folders, in the order that the clips ended.

    It passes each clip on to every logger's own thread, and never waits for those.

    Attributes:
        draw: The stage that a clip of states goes through, between its folders and the loggers.
            That hands it back to `add_drawn`.
    """

    def __init__(
        self,
        destinations: Sequence[Destination],
        predicates: Sequence[Callable[[Clip], bool]],
        keep: Keep | None,
        problems: Problems,
    ) -> None:
        self.destinations = destinations
        self.formats = {destination.format for destination in self.destinations}
        self.has_files = any(self.formats)
        self.worker = Worker("deliver", problems)
        self.loggers = {
            destination: (Worker(str(destination), problems), Backlog(LOGGER_CLIPS, LOGGER_BYTES))
            for destination in self.destinations
            if destination.is_logger
        }
        self._delivered: collections.deque[_Delivered] = collections.deque(
            maxlen=_MAX_REMEMBERED_CLIPS
        )
        self.totals = 0, 0  # clips, and their frames
        self.draw: Callable[[ClipFiles, Clip], None] | None = None
        self._predicates = predicates
        self._keeper = Keeper(keep, destinations, problems) if keep else None
        self._undescribed: dict[Target, Clip] = {}  # their sidecars still say that they are open
        self._problems = problems
        self._open: dict[ClipFiles, None] = {}  # the one that was noted longest ago comes first
        self._awaiting_dump: collections.deque[tuple[ClipFiles, Clip]] = collections.deque()
        self._awaiting_bytes = 0
        self._progress_due = time.monotonic() + _PROGRESS_PERIOD_SECONDS

    def open(self, files: ClipFiles) -> None:
        self.worker.submit(self._open.setdefault, files)

    def note_progress(self) -> None:
        if time.monotonic() > self._progress_due:
            self._progress_due = float("inf")  # until this round is over
            self.worker.submit(self._note_progress)

    def finish(self, cameras: Cameras, ending: Ending) -> None:
        """Deliver a clip once it is encoded. If it awaits a dump, loggers get it only then."""
        self.worker.submit(self._finish, cameras, ending)

    @property
    def awaits_dump(self) -> bool:
        return bool(self._awaiting_dump)

    def release(self, changes: Changes) -> None:
        """Deliver the clips that await a dump, with these changes to their fields."""
        self.worker.submit(self._release, changes)

    def close(self) -> None:
        """More clips may follow."""
        self.worker.submit(self._close)

    def undumped(self) -> list[tuple[Path, Clip]]:
        """The file of each clip that is open or awaits a dump. Ask only while no work is queued."""
        pairs = [*self._awaiting_dump, *((files, files.so_far) for files in self._open)]
        return [(files.targets[0].path, clip) for files, clip in pairs if files.targets]

    def take_delivered(self) -> list[Clip]:
        """Return the clips that were finished since the last call, in the order that they ended."""
        taken = [self._delivered.popleft() for _ in range(len(self._delivered))]
        return [clip for clip, _ in sorted(taken, key=lambda delivered: delivered.place)]

    def add_drawn(self, clip: Clip, files: ClipFiles | None, place: int) -> None:
        """Count a clip that was drawn, and log its `files` if it has any. Call it on `worker`."""
        self._count(clip)
        self._delivered.append(_Delivered(clip, place))
        if files:
            self._to_loggers(files, clip)

    def apply_keep(self, is_last: bool = False) -> None:
        """Delete what `Keep` has no room for, as clips may have been drawn. Call it on `worker`."""
        if self._keeper:
            for discard in self._keeper.review(is_last):
                discard()

    def _note_progress(self) -> None:
        """Update a few open clips' sidecars. On a slow file system that is one a second."""
        deadline = time.monotonic() + _PROGRESS_BUDGET_SECONDS
        try:
            for files in list(self._open):
                for target in files.targets:
                    target.note_progress(files.so_far)
                self._open[files] = self._open.pop(files)
                if time.monotonic() > deadline:
                    break
        finally:
            self._progress_due = time.monotonic() + _PROGRESS_PERIOD_SECONDS

    def _finish(self, cameras: Cameras, ending: Ending) -> None:
        kept: dict[ClipFiles, Clip] = {}
        on_disk: dict[Target, Clip] = {}
        for files, wait_until_encoded in cameras.items():
            wait_until_encoded()
            del self._open[files]
            paths = (x.path for x in [*files.in_folders, *files.broken] if not x.states)
            path = next(paths, None)
            clip = dataclasses.replace(files.so_far, path=path, **ending.fields)
            if clip.num_frames and self._admits(files, clip, ending):
                kept[files] = clip
                if files.grid:
                    for target in [*files.in_folders, *files.broken]:
                        target.mark(grid=files.grid._asdict())
                on_disk |= dict.fromkeys(files.in_folders, clip)
                on_disk |= {target: _as_far_as_it_plays(target, clip) for target in files.broken}
        for target in on_disk:
            target.mark(requested=ending.is_requested, split=ending.is_split)
            target.mark(envs=ending.envs, labels=ending.labels, episode_id=ending.episode_id)
            target.mark(policy_keys=ending.policy_keys)
            target.mark(counted=ending.counted, factors=ending.factors)
        is_kept, discards = True, list[Callable[[], None]]()
        if self._keeper and kept:
            marks = ending.is_requested, ending.is_split
            is_kept, discards = self._keeper.add(next(iter(kept.values())), on_disk, *marks)
        for files in cameras:
            if not (is_kept and files in kept):
                files.discard()
                continue
            self._undescribed |= {target: on_disk[target] for target in files.broken}
            if files.targets or not self.has_files:
                clip = self._to_folders(files, kept[files])
                if not self.draw:  # states count once they are drawn
                    self._count(clip)
                if ending.awaits_dump:
                    self._hold_for_dump(files, clip)
                else:
                    self._pass_on(files, clip)
        for discard in discards:  # only now, so that a kill in between loses nothing
            discard()
        self._describe_again()

    def _admits(self, files: ClipFiles, clip: Clip, ending: Ending) -> bool:
        """Say whether the clip is wanted and has files. States get theirs only here."""
        if not self.draw:
            has_files = files.targets or files.broken or not self.has_files
            return bool(has_files) and self._is_wanted(clip)
        if not self._is_wanted(clip):
            return False
        # Most episodes are neither best nor worst, and those never touch the disk.
        if self._keeper and self._keeper.turns_down(clip, ending.is_requested, ending.is_split):
            return False
        files.save()
        return bool(files.targets or files.broken)

    def _count(self, clip: Clip) -> None:
        self.totals = self.totals[0] + 1, self.totals[1] + clip.num_frames

    def _describe_again(self) -> None:
        """A disk that was full may have room by now. The failure has been reported."""
        for target, clip in list(self._undescribed.items()):
            try:
                target.deliver(clip)
            except OSError:
                if target.path.exists():
                    continue
            del self._undescribed[target]

    def _close(self) -> None:
        self._describe_again()
        self.apply_keep(is_last=True)
        if self._keeper:
            self._keeper.close()

    def _hold_for_dump(self, files: ClipFiles, clip: Clip) -> None:
        self._awaiting_dump.append((files, clip))
        self._awaiting_bytes += _logger_bytes(files)
        while len(self._awaiting_dump) > LOGGER_CLIPS or (
            self._awaiting_bytes > LOGGER_BYTES and len(self._awaiting_dump) > 64
        ):
            self._awaiting_bytes -= _logger_bytes(self._awaiting_dump[0][0])
            self._pass_on(*self._awaiting_dump.popleft())
            self._problems.warn_once(
                "So many clips wait for dump() that the oldest now keep their own step. Call dump "
                "more often, or leave step='dump' out."
            )

    def _release(self, changes: Changes) -> None:
        self._awaiting_bytes = 0
        while self._awaiting_dump:
            files, clip = self._awaiting_dump.popleft()
            if changes == DISCARD:
                files.discard()
                continue
            if changes:
                clip = self._to_folders(files, dataclasses.replace(clip, **changes))
            self._pass_on(files, clip)
        self.apply_keep()

    def _is_wanted(self, clip: Clip) -> bool:
        try:
            return is_crash(clip) or all(wants(clip) for wants in self._predicates)
        except BaseException as error:
            with_note(error, f"Raised by keep=, so the clip was kept: {clip}")
            self._problems.add(error)
            return True

    def _to_folders(self, files: ClipFiles, clip: Clip) -> Clip:
        paths = [self._deliver(t, clip) for t in files.in_folders]
        return dataclasses.replace(clip, path=next(filter(None, paths), None))

    def _pass_on(self, files: ClipFiles, clip: Clip) -> None:
        if self.draw:
            self.draw(files, clip)
        else:
            self._delivered.append(_Delivered(clip))
            self._to_loggers(files, clip)

    def _to_loggers(self, files: ClipFiles, clip: Clip) -> None:
        for target in files.targets:
            if target.destination.is_logger:
                worker, backlog = self.loggers[target.destination]
                backlog.add(
                    functools.partial(worker.submit, self._log, target, clip), target.size()
                )

    def _log(self, target: Target, clip: Clip, done: Callable[[], None]) -> None:
        try:
            self._deliver(target, clip)
        finally:
            done()

    def _deliver(self, target: Target, clip: Clip) -> Path | None:
        try:
            path = target.deliver(clip)
        except Exception as error:
            self._report(target, clip, error)
            if not target.destination.is_logger:
                self._undescribed[target] = clip
            return None
        self._problems.note_recovery(target.destination)
        return path

    def _report(self, target: Target, clip: Clip, cause: Exception) -> None:
        to = target.destination
        message = f"Cannot deliver a clip to {to}: {cause}"
        try:
            kept = target.keep_undelivered(clip)
        except OSError as loss:
            return self._problems.add_failure(to, f"{message}\n{loss}", cause, to.is_logger)
        if isinstance(cause, RunFinished):
            return self._problems.warn_once(
                f"The run of {to} had finished, so the last clips were not logged. They are in "
                f"{kept.parent}. Close the recorder or its env before the run."
            )
        return self._problems.add_failure(to, f"{message}\nThe clip is kept at {kept}", cause)


def _as_far_as_it_plays(target: Target, clip: Clip) -> Clip:
    try:
        frames = measure(target.path)[0]
    except Exception:  # each decoder has errors of its own
        frames = 0
    return dataclasses.replace(clip, num_frames=frames, complete=False)


def _logger_bytes(files: ClipFiles) -> int:
    return sum(target.size() for target in files.targets if target.destination.is_logger)
