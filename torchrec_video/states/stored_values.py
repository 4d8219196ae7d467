"""What overlays show, worked out from a stored clip's numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from torchrec_video.compose.overlays.curves import Curve
from torchrec_video.compose.overlays.entries import (
    NO_ENV,
    Entry,
    FrameValues,
    Numbers,
    joined_members,
    names_from,
)
from torchrec_video.compose.overlays.outcome import LINGER_SECONDS, TERMINATED, TRUNCATED
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.stored.sidecar import Sidecar


def stored_values(
    sidecar: Sidecar, numbers: Mapping[str, np.ndarray], needs: Needs
) -> Iterator[FrameValues]:
    """For each frame. `numbers` are `[T, N, ...]`."""
    clip = sidecar.clip
    if not numbers:
        raise ValueError(f"{sidecar.path} has no numbers for overlays. Record it with data=.")
    if keyed := [text for text in needs.captions if text.key]:
        raise ValueError(f"{keyed[0]} needs text, and a clip stores only numbers. Pass the text.")
    steps = numbers["episode_step"]
    cells = steps.shape[1]
    envs = sidecar.envs or ([clip.env] if clip.env is not None else [NO_ENV] * cells)
    needs.names.update(names_from(sidecar.future_clip.labels(), needs.entries))
    entries = {entry: _entry(entry, numbers, needs) for entry in needs.entries}
    curves = {entry: Curve.empty(entries[entry][0], steps[0]) for entry in needs.curves}
    outcomes = numbers["terminated"] * TERMINATED + numbers["truncated"] * TRUNCATED
    linger = math.ceil(LINGER_SECONDS * clip.fps) if clip.env is None else 1
    episode = np.full(cells, clip.episode or 0)
    outcome, ended_at = np.zeros(cells, int), np.zeros(cells, int)
    for time, step in enumerate(steps):
        is_new = step < steps[max(0, time - 1)]
        episode, has_ended = episode + is_new, outcomes[time] != 0
        outcome = np.where(has_ended, outcomes[time], outcome)
        ended_at = np.where(has_ended, time, ended_at)
        values: FrameValues = {"env": np.array(envs), "episode": episode, "step": step}
        values |= {
            "return": numbers["return"][time],
            "outcome": outcome * (time < ended_at + linger),
        }
        if clip.success is not None and cells == 1:
            values["success"] = np.array([clip.success])
        values |= {text: text.captions(range(cells), cells) for text in needs.captions}
        values |= {entry: column[time] for entry, column in entries.items()}
        for entry, curve in curves.items():
            curve = curves[entry] = curve.restarted(is_new).extended(values[entry], step >= 0, step)
            values |= {(name, entry): x for name, x in zip(Curve._fields, curve, strict=True)}
        yield values


def _entry(entry: Entry, numbers: Mapping[str, np.ndarray], needs: Needs) -> np.ndarray:
    """In its overlay's form, with NaN where it is absent."""
    known = [name for name in numbers if not name.endswith(".present")]
    if entry.path in numbers:
        found = _numbers(entry.path, numbers)
    elif entry in needs.curves and (members := entry.members(known)):
        own = {name: _numbers(str(key), numbers) for name, key in members.items()}
        found, needs.names[entry] = joined_members(own)
    else:
        raise ValueError(
            f"The clip's numbers have no {entry.path!r} for an overlay. Choose from {known}."
        )
    formed = entry.form(entry.key, found).numpy()
    return formed.reshape(*numbers["episode_step"].shape, *formed.shape[1:])


def _numbers(name: str, numbers: Mapping[str, np.ndarray]) -> Numbers:
    """With a row for each frame and env."""
    array = numbers[name].astype(np.float64)
    present = numbers["episode_step"] > 0 if name == "reward" else numbers.get(f"{name}.present")
    if present is not None:
        array[~present] = np.nan
    return Numbers(torch.from_numpy(array.reshape(-1, *array.shape[2:])))
