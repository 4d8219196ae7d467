"""3D for the clips of a folder, and one clip as an animated file of its own."""

from __future__ import annotations

import contextlib
import os
import warnings
from pathlib import Path

from torchrec_video.render.gltf_maker import ClipRequest
from torchrec_video.states.gltf_saver import GltfSaver, request_for
from torchrec_video.states.process import DrawFailed
from torchrec_video.states.stored_frames import Wishes
from torchrec_video.stored import gltf
from torchrec_video.stored.sidecar import Sidecar, read_sidecar, sidecar_names
from torchrec_video.stored.whole_files import write_whole


def add_gltf(folder: Path) -> None:
    """Save the scenes and poses that are missing or damaged. A failure holds up no other clip."""
    failures = []
    with contextlib.closing(GltfSaver(lambda: False)) as saver:
        for sidecar in _sidecars_in(folder):
            if request := _request(sidecar):
                try:
                    saver.save_clip(request)
                except (DrawFailed, OSError) as error:
                    # An undrawn clip's video fails alike, and says so.
                    if request.numbers.exists() and not sidecar.is_undrawn:
                        failures.append(f"{sidecar.path.name}: {error}")
    if failures:
        warnings.warn(f"{len(failures)} clip(s) get no 3D, the first {failures[0]}", stacklevel=4)


def export_gltf(sidecar: Sidecar, out: Path, wishes: Wishes) -> Path:
    replay = wishes.replay
    if wishes.overlays or (replay and (replay._choices is None or replay._scene)):
        raise ValueError("A .glb shows the clip's own model. Leave overlays, draw and model out.")
    if (request := _request(sidecar)) is None:
        raise ValueError(f"{sidecar.path} has no model. Record with Replay.mujoco() for a .glb.")
    if out.name.endswith(".poses.glb") or out.absolute() in map(gltf.scene_of, request.models):
        raise FileExistsError(f"{out} is a name that recorders use. Choose another for out=.")
    choices = (replay and replay._choices) or {}
    request = request._replace(is_whole=True, choices=choices, fps=request.fps * wishes.speed)
    out.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(GltfSaver(lambda: False)) as saver:
        write_whole(out, saver.make(request))
    return out


def _request(sidecar: Sidecar) -> ClipRequest | None:
    if not (sidecar.data and sidecar.replay):
        return None
    request = request_for(sidecar.clip, sidecar.data, sidecar.replay, sidecar.envs)
    return request if request.models else None


def _sidecars_in(folder: Path) -> list[Sidecar]:
    found = []
    for parent, _, names in os.walk(folder):
        for name in sidecar_names(names):
            with contextlib.suppress(OSError, ValueError):
                found.append(read_sidecar(Path(parent, name), or_undrawn=True))
    return [sidecar for sidecar in found if sidecar]
