"""The clips in some folders, kept up to date by reading only the sidecars that have changed."""

from __future__ import annotations

import collections
import hashlib
import itertools
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from torchrec_video.deliver.requests import request_clip
from torchrec_video.gallery import UsageError
from torchrec_video.stored import gltf
from torchrec_video.stored.decode import frame_count, frame_name
from torchrec_video.stored.recorder_files import COUNTS, EPISODES, parse_name
from torchrec_video.stored.sidecar import Sidecar, links_out, read_sidecar, sidecar_names

MEDIA_TYPES = {".mp4": "video/mp4", ".webm": "video/webm", ".gif": "image/gif"}
# An open clip stands still while its job trains, so only a long silence means that the job died.
_ABANDONED_SECONDS = 300
_AFTER_THE_NUMBER = re.compile(r"(?<=_\d{6})_[^/]*$")
_FROM_THE_NUMBER = re.compile(r"_\d{6}.*", re.S)


class SceneFile(NamedTuple):
    """A model's scene for 3D."""

    id: str
    root: Path  # the folder that the user named
    path: Path


@dataclass(frozen=True)
class Entry:
    """One clip, as it was when its folder was last looked at."""

    id: str
    root: Path  # the folder that the user named
    file: str  # the clip's path from there
    run: str  # names the folder that its recorder was given
    recorder: str | None  # if it has counts, its key in `Catalog.counts_files`
    sidecar: Sidecar
    size: int  # its bytes, or the frames in a folder of PNGs. An undrawn clip has 0
    is_recording: bool
    scenes: list[SceneFile]  # none, until it has poses for 3D

    @property
    def outcome(self) -> str | None:
        clip = self.sidecar.clip
        if self.sidecar.writing:
            return "recording" if self.is_recording else "unfinished"
        if clip.terminated or clip.truncated:
            return "terminated" if clip.terminated else "truncated"
        return None if clip.complete else "cut short"

    @property
    def recorder_folder(self) -> Path:
        return self.root.joinpath(*_recorder_parts(self.file, self.sidecar.clip.tag))

    @property
    def has_model(self) -> bool:
        """Whether `torchrec-video draw` can draw its states."""
        return bool((self.sidecar.replay or {}).get("mujoco"))


class Catalog:
    """`refresh` replaces its results whole, so other threads may use them during a scan.

    Attributes:
        has_undrawn: Whether `entries` has the clips that are still states.
        skipped: What could not be read, and why.
        problems: For a terminal: that, after a note on any undrawn clips.
        scenes: The files that the clips need for 3D, by their ids.
        counts_files: By their recorder, which is their folder and tag.
        episodes_files: The tables of episodes, by their recorder too.
    """

    def __init__(self, folders: Sequence[str | Path], has_undrawn: bool = False) -> None:
        paths = [Path(os.path.expanduser(folder)) for folder in folders]
        for path in paths:
            if not path.is_dir():
                raise UsageError(f"{path} is not a folder. Pass the one given to Recorder(to=).")
        roots = list(dict.fromkeys(path.resolve() for path in paths))
        self.roots = [root for root in roots if not set(root.parents) & set(roots)]
        self.names = shortest_names(self.roots)
        self.entries: dict[str, Entry] = {}
        self.scenes: dict[str, SceneFile] = {}
        self.skipped: list[str] = []
        self.problems: list[str] = []
        self.counts_files: dict[str, list[Path]] = {}
        self.episodes_files: dict[str, list[Path]] = {}
        self.has_undrawn = has_undrawn
        self._known: dict[str, tuple[tuple[int, ...], Entry | None]] = {}

    def refresh(self) -> bool:
        """Scan the folders. Say whether all sidecars stayed in their places meanwhile."""
        is_steady = True
        known: dict[str, tuple[tuple[int, ...], Entry | None]] = {}
        entries: dict[tuple[str, str], Entry] = {}
        problems: list[str] = []
        files: dict[str, dict[str, list[Path]]] = {COUNTS: {}, EPISODES: {}}
        for root, label, parent, names in self._folders(problems):
            for name, ending in itertools.product(names, files):
                if parts := parse_name(name, ending):
                    recorder = Path(label, Path(parent).relative_to(root), parts.tag).as_posix()
                    files[ending].setdefault(recorder, []).append(Path(parent, name))
            for name in sidecar_names(names):
                file = os.path.join(parent, name)
                try:
                    status = os.stat(file)
                    stamp = status.st_mtime_ns, status.st_size, status.st_ino
                    old_stamp, entry = self._known.get(file, ((), None))
                    if stamp != old_stamp or (entry and not _is_settled(entry, names)):
                        entry = _read_entry(root, label, file)
                except (OSError, ValueError) as error:
                    if os.path.exists(file):  # else a running job has deleted the clip meanwhile
                        problems.append(f"Skipped the sidecar {file}: {error}")
                    else:
                        is_steady = False
                    continue
                known[file] = stamp, entry
                if entry and (entry.size or (self.has_undrawn and entry.sidecar.is_undrawn)):
                    entries[parent, entry.sidecar.path.name] = entry
        undrawn = collections.Counter(
            (x.root, x.has_model) for _, x in known.values() if x and x.sidecar.is_undrawn
        )
        notes = [
            f"{count:,} {'clip is' if count == 1 else 'clips are'} not drawn yet. To draw "
            f"{'it' if count == 1 else 'them'}, {drawing_advice(str(root), has_model)}."
            for (root, has_model), count in undrawn.items()
        ]
        ordered = sorted(entries.values(), key=lambda entry: (entry.sidecar.created_ns, entry.file))
        by_id: dict[str, Entry] = {}
        for entry in ordered:
            if entry.id in by_id:  # a copy that the user made
                entry = replace(entry, id=short_id(entry.id + entry.file))
            by_id[entry.id] = entry
        self.scenes = {scene.id: scene for entry in ordered for scene in entry.scenes}
        self.entries, self._known = by_id, known
        self.counts_files, self.episodes_files = files[COUNTS], files[EPISODES]
        self.skipped, self.problems = problems, notes + problems
        return is_steady

    def without_paths(self, text: str) -> str:
        """With the folders' short names, for a page that others may get."""
        for root, name in zip(self.roots, self.names, strict=True):
            text = text.replace(f"{root}{os.sep}", f"{name}/")
        return text

    def find_again(self, id: str) -> Entry | None:
        """The clip that has this id when a folder above or below the present one is served."""
        for entry in self.entries.values():
            for path in {entry.sidecar.path, _lasting_path(entry.sidecar)}:
                ends = ("/".join(path.parts[start:]) for start in range(1, len(path.parts) - 1))
                if any(_clip_id(end, path.suffix, entry.sidecar) == id for end in ends):
                    return entry
        return None

    def recorder_folders(self, run: str | None = None) -> list[Path]:
        """Return the folders in which the recorders of one run, or of all, hear of a request."""
        entries = [entry for _, entry in self._known.values() if entry]
        one_of_each = {entry.run: entry for entry in entries if run in (None, entry.run)}
        folders = [*(self.roots if run is None else [])]
        folders += [entry.recorder_folder for entry in one_of_each.values()]
        with_clips = {entry.recorder for entry in entries}
        for recorder, files in self.counts_files.items():
            if recorder not in with_clips and run in (None, recorder.rpartition("/")[0]):
                folders.append(files[0].parent)
        return list(dict.fromkeys(folders))

    def request_clips(self, run: str | None = None) -> list[Path]:
        """Ask the recorders of one run, or of all, for a clip. Returns the folders it reached."""
        reached, failure = [], "There is no such run."
        for folder in self.recorder_folders(run):
            try:
                request_clip(folder)
                reached.append(folder)
            except OSError as error:  # an archived run may be read-only
                failure = f"Cannot write {error.filename}: {error.strerror}. Ask as the job's user."
        if not reached:
            raise UsageError(failure)
        return reached

    def _folders(self, problems: list[str]) -> Iterator[tuple[Path, str, str, set[str]]]:
        for root, label in zip(self.roots, self.names, strict=True):
            for parent, folders, files in os.walk(root):
                names = {*folders, *files}
                folders[:] = [name for name in folders if not _holds_frames(parent, name, names)]
                for link in links_out(parent, folders, self.roots):
                    problems.append(f"Skipped the link {link}. Name it on the command line.")
                yield root, label, parent, names


def drawing_advice(folder: str, has_model: bool) -> str:
    """The end of a sentence, with what to type in backticks."""
    if has_model:
        return f"run `torchrec-video draw {shlex.quote(folder)}`"
    return (
        f"call `redraw({folder!r}, Replay(draw))` in Python, where `draw` is your function from a "
        "state to a picture"
    )


def shortest_names(paths: Sequence[Path]) -> list[str]:
    """The end of each path, just long enough to tell the different ones apart."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]


def _holds_frames(parent: str, folder: str, names: set[str]) -> bool:
    return f"{folder}.json" in names and os.path.exists(os.path.join(parent, folder, frame_name(0)))


def _is_settled(entry: Entry, names: set[str]) -> bool:
    data = entry.sidecar.data
    if entry.has_model and data and (gltf.poses_of(data).name in names) != bool(entry.scenes):
        return False
    is_there = bool(entry.size) or entry.sidecar.is_undrawn
    return is_there and not entry.sidecar.writing and entry.sidecar.path.name in names


def _read_entry(root: Path, label: str, file: str) -> Entry | None:
    sidecar = read_sidecar(file, or_undrawn=True)
    if sidecar is None:
        return None
    clip, path, status = sidecar.clip, sidecar.path, sidecar.status
    if sidecar.is_undrawn:
        size = 0
    elif sidecar.is_folder:
        size = frame_count(path) if sidecar.writing else clip.num_frames
    elif path.suffix in MEDIA_TYPES:
        size = status.st_size
    else:
        raise ValueError(f"{path.name} is not a clip.")
    if clip.complete and not (size or sidecar.is_undrawn):
        raise ValueError(f"its clip {path.name} is empty.")
    path = sidecar.future_clip.path or path
    *folders, name = path.parts[len(root.parts) :]
    relative, folder = "/".join([*folders, name]), "/".join([label, *folders])
    lasting = _lasting_path(sidecar)
    has_poses = sidecar.data and gltf.poses_of(sidecar.data).exists()
    scenes = map(gltf.scene_of, gltf.models_in(path.parent, sidecar.replay) if has_poses else ())
    return Entry(
        id=_clip_id(f"{folder}/{lasting.name}", lasting.suffix, sidecar),
        root=root,
        file=relative,
        run="/".join([label, *_recorder_parts(relative, clip.tag)]),
        recorder=f"{folder}/{_tag_in_names(sidecar)}" if clip.event or sidecar.counted else None,
        sidecar=sidecar,
        size=size,
        is_recording=sidecar.writing and time.time() - status.st_mtime < _ABANDONED_SECONDS,
        scenes=[SceneFile(short_id(f"{folder}/{x.name}"), root, x) for x in scenes],
    )


def _tag_in_names(sidecar: Sidecar) -> str:
    """The last part of its recorder's tag, as files' names have it."""
    tag = (sidecar.base_tag or sidecar.clip.tag).rstrip("/").rpartition("/")[2]
    if sidecar.named or sidecar.path.name.startswith(tag):
        return tag
    return _FROM_THE_NUMBER.sub("", sidecar.path.name)  # it had letters that a name cannot have


def _lasting_path(sidecar: Sidecar) -> Path:
    """The same before and after its states are drawn, which adds any camera's name."""
    if sidecar.replay and sidecar.data and sidecar.clip.camera:
        ending = "" if sidecar.is_folder else sidecar.path.suffix
        return sidecar.data.with_name(sidecar.data.stem + ending)
    return sidecar.future_clip.path or sidecar.path


def _clip_id(file: str, ending: str, sidecar: Sidecar) -> str:
    """It outlasts a restart of the server and a dump's suffix, so addresses can be kept."""
    return short_id(f"{_AFTER_THE_NUMBER.sub(ending, file)}@{sidecar.created_ns}")


def short_id(name: str) -> str:
    return hashlib.blake2s(os.fsencode(name), digest_size=6).hexdigest()


def run_of(recorder: str, tag: str) -> str:
    """Return `Entry.run` for a key of `Catalog.counts_files`."""
    return "/".join(_recorder_parts(recorder, tag) or recorder.split("/")[:1])


def _recorder_parts(file: str, tag: str) -> list[str]:
    """The subfolders that lead to a clip, without those that its tag's slashes made."""
    return file.split("/")[: -max(1, sum(map(bool, tag.split("/"))))]
