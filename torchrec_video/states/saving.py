"""Collecting the states and the numbers of the open clips, on the preparing thread."""

from __future__ import annotations

import pickle
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchrec_video.compose.camera import Source
from torchrec_video.compose.canvas import Picture
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.deliver.delivery import Delivery, Ending
from torchrec_video.deliver.preparer import NewClip, Preparer
from torchrec_video.deliver.protocol import ClipFiles
from torchrec_video.encode.encoder_pool import Done
from torchrec_video.encode.encoding import Stream
from torchrec_video.encode.numbers import NumbersWriter, Saved
from torchrec_video.states.folder import StatesFolder, UndrawnTarget
from torchrec_video.states.readings import Readings
from torchrec_video.states.scenes import ClipScenes, shared_labels
from torchrec_video.steps.nested_arrays import where
from torchrec_video.steps.states import AT_END
from torchrec_video.stored.clip import Clip, Labels
from torchrec_video.stored.states import Arrays, is_state
from torchrec_video.threads.host_copy import as_column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.settings import Settings

_SPOOL_BYTES = 2**18


class OverlayValues:
    """Each frame's values, until its clip is drawn. The spool has no name in any folder."""

    def __init__(self, folder: Path) -> None:
        self._keys: dict[Any, int] = {}  # some are known only by their identity
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))  # noqa: SIM115

    def add(self, values: FrameValues) -> None:
        row = {self._keys.setdefault(key, len(self._keys)): x for key, x in values.items()}
        pickle.dump(row, self._spool)

    def read(self, count: int) -> Iterator[FrameValues]:
        keys = list(self._keys)
        self._spool.seek(0)
        for _ in range(count):
            yield {keys[index]: x for index, x in pickle.load(self._spool).items()}


class StatesFiles(ClipFiles):
    """A clip gets its place in each folder's order as it opens, and files only if it is wanted."""

    def __init__(
        self,
        clip: Clip,
        sources: Sequence[Source],
        folders: Sequence[StatesFolder],
        spools: Path,
        has_overlays: bool,
        problems: Problems,
    ) -> None:
        super().__init__(clip, [], Stream(0, 0, clip.fps), {}, problems)
        self.sources = sources
        self._numbers: dict[StatesFolder, int] = {}
        self._created_ns = time.time_ns()
        for folder in folders:
            with self._starting(folder):
                self._numbers[folder] = folder.take_number()
        self._spools = spools = next((x.prefix.parent for x in self._numbers), spools)
        self.scenes = ClipScenes(spools)
        # Most of a MuJoCo state stays the same from row to row.
        self.numbers: NumbersWriter = NumbersWriter(spools, is_compressed=True)
        self.overlays = OverlayValues(spools) if has_overlays else None
        self._shapes: list[tuple[int, ...]] = []  # of the last frame's states

    def add(self, states: Arrays, values: FrameValues) -> None:
        if (shapes := [array.shape for array in states.values()]) != self._shapes:
            self._shapes = shapes
            self.numbers.end_chunk()
        self.writer.frames += 1
        self.numbers.add(values | {Saved(name): array for name, array in states.items()}, None)
        try:
            if self.overlays:
                self.overlays.add({k: x for k, x in values.items() if type(k) is not Saved})
        except OSError:  # with no room, the states matter more
            self.overlays = None

    def labels(self) -> Labels:
        """Of its joints or bodies."""
        labels = shared_labels([scene for scene, _ in self.scenes.used])
        if self.sources[0].path == ():
            return {"state": labels["state/qpos"]} if labels.get("state/qpos") else {}
        return {name: x for name, x in labels.items() if x and is_state(name)}

    def paths(self) -> dict[str, list[str]]:
        """Return the parts of each name in which a "/" within a key looks like one between two."""
        own = [source for source in self.sources if AT_END not in source.path]
        return {x.name: ["state", *x.path] for x in own if "/" in "".join(x.path)}

    def save(self) -> None:
        """The models come first, so that no clip is ever without its own."""
        for folder, number in self._numbers.items():
            try:
                folder.models.save(self.scenes)
            except OSError as error:
                message = f"Cannot save the model in {folder}: {error}"
                self._problems.add_failure(folder, message, error)
            with self._starting(folder):
                origin = number, self._created_ns, self.scenes, self.paths()
                self.targets.append(UndrawnTarget(folder, self.clip, *origin))
        self.scenes = ClipScenes(self._spools)  # it may wait long, and the models are on the disk
        self.close()


class StatesPreparer(Preparer):
    """It saves states where the other makes frames. A group is here the states' sources."""

    def __init__(
        self,
        settings: Settings,
        readings: Readings,
        delivery: Delivery,
        needs: Needs,
        save_snapshot: Callable[[StatesFiles, Ending], None],
        problems: Problems,
    ) -> None:
        """`needs` are those of the painter that will draw the clips."""
        super().__init__(settings.overlays, settings.encodings, delivery, problems)
        self.needs, self._save_snapshot = needs, save_snapshot
        self._replay, self._readings = settings.replay, readings
        self._folders = [x for x in delivery.destinations if isinstance(x, StatesFolder)]
        self._clips: dict[Hashable, StatesFiles] = {}

    def open(self, clip: NewClip, described: dict[Any, Clip]) -> None:
        ((sources, first),) = described.items()
        folders, spools = [] if clip.is_snapshot else self._folders, self._folders[0].prefix.parent
        files = StatesFiles(first, sources, folders, spools, self.has_overlays, self._problems)
        if not clip.is_snapshot:
            self._delivery.open(files)
        self._clips[clip], self._open_files[clip] = files, {}

    def close(self, clip: NewClip, ending: Ending, done: Done) -> None:
        self._open_files.pop(clip, None)
        try:
            if (files := self._clips.pop(clip, None)) is None:
                return
            ending = ending._replace(labels=files.labels() | ending.labels)
            if clip.is_snapshot:
                self._save_snapshot(files, ending)
            else:
                self._delivery.finish({files: lambda: None}, ending)
                self._check_given_model(files)
        finally:
            self._delivery.worker.submit(done)

    def write(
        self,
        group: Any,
        slot: Any,
        cells: Mapping[Any, int],
        values: FrameValues,
        places: list[int] | None,
    ) -> None:
        arrays = list(slot.copy.get(in_background=True).values())
        for index, (clip, cell) in enumerate(cells.items()):
            if places is None:
                self._save(clip, arrays, values)
            else:
                own = {name: x[places[index], None] for name, x in values.items()}
                self._save(clip, [array[cell, None] for array in arrays], own)

    def write_past(self, clip: Hashable, pictures: Sequence[Picture], values: FrameValues) -> None:
        self._save(clip, [as_column(picture.images) for picture in pictures], values)

    def _save(self, clip: Hashable, arrays: Sequence[np.ndarray], values: FrameValues) -> None:
        files = self._clips[clip]
        pairs = zip(files.sources, arrays, strict=True)
        by_path = {source.path: x.reshape(len(x), *source.shape) for source, x in pairs}
        has_ended = values[Saved("terminated")] | values[Saved("truncated")]
        states = {
            "/".join(("state", *path)): _at_its_frame(x, by_path.get((AT_END, *path)), has_ended)
            for path, x in by_path.items()
            if path[:1] != (AT_END,)
        }
        files.add(self._readings.completed(states, values["env"], files.scenes), values)

    def _check_given_model(self, files: StatesFiles) -> None:
        """Only a reader follows the changes of a model."""
        in_state = {name for source in files.sources for name in source.path}
        if not self._readings.has_read and (changed := self._replay._changed_fields() - in_state):
            self._problems.warn_once(
                f"The model that Replay.mujoco was given has had its {', '.join(sorted(changed))} "
                "changed since, and the clips show it as it was. Give such fields with the state, "
                "as in {'qpos': data.qpos, 'site_pos': model.site_pos}.",
                key="the given model changed",
            )


def _at_its_frame(now: np.ndarray, at_end: np.ndarray | None, has_ended: np.ndarray) -> np.ndarray:
    """The last frame of an episode shows its env from before a reset within that step."""
    return now if at_end is None or not has_ended.any() else where(has_ended, at_end, now)
