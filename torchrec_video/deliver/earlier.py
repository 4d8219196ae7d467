"""The clips that earlier runs of one recorder left in a folder."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from pathlib import Path

from torchrec_video.deliver import names
from torchrec_video.deliver.folder import Folder, delete_clip
from torchrec_video.deliver.held import Held
from torchrec_video.deliver.protocol import size_of, size_of_model
from torchrec_video.encode.encoding import USER_FORMATS
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.gltf import poses_of
from torchrec_video.stored.sidecar import Sidecar, read_sidecar, sidecar_names

_FURTHER_MODEL = re.compile(r"mujoco_[0-9a-f]+_[0-9a-f]+\.(mjb|shapes)")


def earlier_clips(folder: Folder, before_ns: int) -> list[Held]:
    """Oldest first. Later ones are another job's: Ray's workers have no rank to tell them by."""
    found, prefix, process = [], folder.prefix, (names.rank(), names.worker())
    with contextlib.suppress(OSError):
        for name in sidecar_names(os.listdir(prefix.parent)):
            file = os.path.join(prefix.parent, name)
            with contextlib.suppress(OSError, ValueError):  # what is damaged is left alone
                sidecar = read_sidecar(file, or_undrawn=True)
                if sidecar and (sidecar.rank, sidecar.worker) == process:
                    is_own = sidecar.created_ns < before_ns and _is_own(folder, file, sidecar)
                    found += [(file, sidecar)] * is_own
    held: list[Held] = []
    cameras: list[Clip] = []  # of the newest of those
    counted: set[Path] = set()  # numbers, which cameras may share
    for file, sidecar in sorted(found, key=lambda pair: pair[1].ended_ns or pair[1].created_ns):
        clip = sidecar.clip
        if not (cameras and _is_another_camera(clip, cameras)):
            held.append(Held(clip, 0, [], sidecar.requested, sidecar.split))
            cameras = []
        cameras.append(clip)
        held[-1].size += size_of(sidecar.path) if sidecar.is_folder else sidecar.status.st_size
        if sidecar.data and sidecar.data not in counted:
            counted.add(sidecar.data)
            held[-1].size += size_of(sidecar.data) * (sidecar.data != sidecar.path)
            held[-1].size += size_of(poses_of(sidecar.data))
        held[-1].models = {model: size_of_model(model) for model in _models_of(sidecar)}
        held[-1].states = states = folder.undrawn(sidecar) if sidecar.is_undrawn else None
        discard = states.delete if states else functools.partial(_delete, file, sidecar)
        held[-1].discards = [*held[-1].discards, discard]
    return held


def _models_of(sidecar: Sidecar) -> list[Path]:
    """Only such names as a recorder gives, since these files may be deleted."""
    own = filter(_FURTHER_MODEL.fullmatch, map(str, sidecar.models or ()))
    return [sidecar.path.with_name(name) for name in own]


def _is_own(folder: Folder, file: str, sidecar: Sidecar) -> bool:
    """A user's renamed copy is not, nor a clip whose tag and suffix only spell the same."""
    tag, stem = sidecar.clip.tag, os.path.basename(file).removesuffix(".json")
    is_tag = tag == folder.tag or tag.startswith(f"{folder.tag}_")
    is_job = folder.job in (None, sidecar.job)
    if not (is_tag and is_job) or sidecar.base_tag not in (None, folder.tag):
        return False
    endings = [""] if sidecar.is_folder else [f".{format}" for format in (*USER_FORMATS, "npz")]
    number = re.match(r"_(\d{6,})", stem.removeprefix(folder.prefix.name))
    given = number and folder.stem(int(number[1]), sidecar.clip, sidecar.rank, sidecar.worker)
    return (
        (stem == given or sidecar.named)
        and sidecar.path.name.removeprefix(stem) in endings
        and not (os.path.islink(file) or os.path.islink(sidecar.path))
    )


def _is_another_camera(clip: Clip, cameras: list[Clip]) -> bool:
    fields = "tag", "step", "env", "episode", "event"
    is_alike = all(getattr(clip, name) == getattr(cameras[0], name) for name in fields)
    return is_alike and clip.camera is not None and all(clip.camera != x.camera for x in cameras)


def _delete(file: str, sidecar: Sidecar) -> None:
    """Unless it has changed since it was counted: then a user or a live job has written it."""
    with contextlib.suppress(OSError):
        if os.stat(sidecar.path).st_mtime_ns == sidecar.status.st_mtime_ns:
            delete_clip(file, sidecar.path, sidecar.created_ns)
