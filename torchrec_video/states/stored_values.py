"""A stored clip's values for overlays: the record of each frame, read back from its numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from torchrec_video.compose.overlays.curves import Curve
from torchrec_video.compose.overlays.entries import (
    NO_ENV,
    Entry,
    FrameValues,
    Numbers,
    as_floats,
    joined_members,
    names_from,
)
from torchrec_video.compose.overlays.outcome import LINGER_SECONDS
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.compose.overlays.text import Text
from torchrec_video.stored.record import BEFORE_FRAME, FIELDS, TERMINATED, TRUNCATED, is_for_redraw
from torchrec_video.stored.sidecar import Sidecar
from torchrec_video.stored.states import Arrays


def stored_values(sidecar: Sidecar, numbers: Arrays, needs: Needs) -> Iterator[FrameValues]:
    """Yield each frame's values, as a live overlay had them. `numbers` are `[T, N, ...]`."""
    if not numbers:
        raise ValueError(f"{sidecar.path} has no numbers for overlays. Record it with data=.")
    if keyed := [text for text in needs.captions if text.key]:
        raise ValueError(f"{keyed[0]} needs text, and a clip stores only numbers. Pass the text.")
    policy_keys = sidecar.policy_keys or []
    if FIELDS["episode"] not in numbers:
        numbers = numbers | _fields_of_earlier_release(sidecar, numbers)
        policy_keys = ["action"]
    needs.names.update(names_from(sidecar.future_clip.labels(), needs.entries))

    columns: FrameValues = {x: numbers[name] for x, name in FIELDS.items() if name in numbers}
    # A clip may have no frame that the policy saw. Its values then show as absent.
    unseen = [key for key in sidecar.policy_keys or () if key not in numbers]
    for entry in needs.entries:
        if _holds_any(entry, numbers) or not _holds_any(entry, unseen):
            columns[entry] = _entry(entry, numbers, needs)
    curves = {}
    for entry in filter(columns.__contains__, needs.curves):
        from_policy = _holds_any(entry, policy_keys)
        before = _before_frames(entry, numbers, needs) if from_policy else None
        curves[entry] = _curves(columns[entry], before, numbers, from_policy)
    for time in range(len(columns["step"])):
        values = {key: column[time] for key, column in columns.items()}
        values |= {text: _captions(text, values["env"]) for text in needs.captions}
        for entry, by_frame in curves.items():
            values |= next(by_frame).as_values(entry)
        yield values


def _holds_any(entry: Entry, names: Iterable[str]) -> bool:
    """Say whether one of these names is the entry's own, or lies in it."""
    return any(f"{name}/".startswith(f"{entry.path}/") for name in names)


def _fields_of_earlier_release(sidecar: Sidecar, numbers: Arrays) -> Arrays:
    """Work out what such a clip did not store, as far as it is known. NaN shows as a dash."""
    clip, steps = sidecar.clip, numbers["episode_step"]
    frames, cells = steps.shape
    envs = sidecar.envs or [NO_ENV if clip.env is None else clip.env] * cells

    first_episodes = np.full(cells, math.nan)
    is_grid_of_history = clip.env is None and (clip.event or sidecar.requested)
    if clip.episode is not None and not is_grid_of_history:
        first_episodes[0] = clip.episode
    episodes = first_episodes + np.cumsum(np.diff(steps, axis=0, prepend=steps[:1]) < 0, axis=0)

    ends = numbers["terminated"] * TERMINATED + numbers["truncated"] * TRUNCATED
    times = np.arange(frames)[:, None]
    last_end = np.maximum.accumulate(np.where(ends != 0, times, 0))
    linger = math.ceil(LINGER_SECONDS * clip.fps) if clip.env is None else 1
    outcomes = np.take_along_axis(ends, last_end, 0) * (times < last_end + linger)

    fields = {
        FIELDS["env"]: np.broadcast_to(envs, steps.shape),
        FIELDS["episode"]: episodes if np.isnan(episodes).any() else episodes.astype(int),
        FIELDS["outcome"]: outcomes,
    }
    if clip.success is not None and cells == 1:
        fields[FIELDS["success"]] = np.full(steps.shape, clip.success)
    return fields


def _captions(text: Text, envs: np.ndarray) -> np.ndarray:
    """Return each cell's caption, from a list for the whole batch, or else for just these cells."""
    captions = text.current()
    if isinstance(captions, str):
        return np.full(len(envs), captions, object)
    if NO_ENV < envs.min() <= envs.max() < len(captions):
        return np.array(captions, object)[envs]
    if len(captions) == len(envs):
        return np.array(captions, object)
    raise ValueError(
        f"A Text has {len(captions)} captions for a clip of the envs {envs.tolist()}. Give one for "
        "each env of the batch, or a single string."
    )


def _before_frames(entry: Entry, numbers: Arrays, needs: Needs) -> np.ndarray | None:
    """Return a policy's entry for the steps that made the frames, if the clip has that."""
    moved = {
        x.removeprefix(BEFORE_FRAME): y for x, y in numbers.items() if x.startswith(BEFORE_FRAME)
    }
    return _entry(entry, numbers | moved, needs) if _holds_any(entry, moved) else None


def _curves(
    values: np.ndarray, before: np.ndarray | None, numbers: Arrays, from_policy: bool
) -> Iterator[Curve]:
    """Yield a `Plot`'s curve for each frame. It begins with the clip."""
    steps, is_new = numbers["episode_step"], _begins_episode(numbers)
    has_point, steps_before = _follows_step(numbers), np.maximum(steps - 1, 0)
    if from_policy:  # a frame has the values for the step after it, unless none was taken
        has_point = ~np.isnan(values).all((2, 3))
        steps_before = np.where(has_point, steps, steps_before)
    curve = Curve.empty(values[0], steps[0] if from_policy else steps_before[0])
    for time in range(len(steps)):
        curve = curve.restarted(is_new[time])
        if before is not None:  # the policy's value at a reset that has no frame
            lacks_reset_frame = is_new[time] & (steps[time] == 1)
            curve = curve.extended(before[time], lacks_reset_frame, curve.start)
        place = np.maximum(steps_before[time], curve.start)
        curve = curve.extended(values[time], has_point[time], place)
        yield curve


def _begins_episode(numbers: Arrays) -> np.ndarray:
    """Return `[T, N]`: whether the frame is of another episode than the one before."""
    steps, episodes = numbers["episode_step"], numbers[FIELDS["episode"]]
    is_new = np.diff(steps, axis=0, prepend=steps[:1]) < 0
    return is_new | (np.diff(episodes, axis=0, prepend=episodes[:1]) > 0)


def _follows_step(numbers: Arrays) -> np.ndarray:
    """Return `[T, N]`: whether a step made the frame, and the env did not just stand or reset."""
    steps = numbers["episode_step"]
    has_moved = np.diff(steps, axis=0, prepend=0) != 0
    return (steps > 0) & (has_moved | _begins_episode(numbers))


def _entry(entry: Entry, numbers: Arrays, needs: Needs) -> np.ndarray:
    """Return the entry in its overlay's form, with NaN where it is absent."""
    known = [x for x in numbers if not (x.endswith(".present") or is_for_redraw(x))]
    if entry.path in known:
        array, present = _array(entry.path, numbers)
        formed = as_floats(entry.form(entry.key, _as_numbers(array)).numpy()).copy()
        formed[~present.ravel()] = math.nan
    elif entry in needs.curves and (members := entry.members(known)):
        own = {name: _as_numbers(_with_gaps(str(key), numbers)) for name, key in members.items()}
        joined, needs.names[entry] = joined_members(own)
        formed = entry.form(entry.key, joined).numpy()
    else:
        raise ValueError(
            f"The clip's numbers have no {entry.path!r} for an overlay. Choose from {known}."
        )
    return formed.reshape(*numbers["episode_step"].shape, *formed.shape[1:])


def _array(name: str, numbers: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return an array, and where it is present."""
    array, steps = numbers[name], numbers["episode_step"]
    if name != "reward":
        return array, numbers.get(f"{name}.present", np.ones(steps.shape, bool))
    # An env that stands still earns nothing, and goes on showing its last reward.
    times = np.where(_follows_step(numbers), np.arange(len(steps))[:, None], 0)
    return np.take_along_axis(array, np.maximum.accumulate(times), 0), steps > 0


def _with_gaps(name: str, numbers: Arrays) -> np.ndarray:
    array, present = _array(name, numbers)
    array = array.astype(np.float64)
    array[~present] = math.nan
    return array


def _as_numbers(array: np.ndarray) -> Numbers:
    """Give each frame of each env a row."""
    return Numbers(torch.from_numpy(array.reshape(-1, *array.shape[2:]).copy()))
