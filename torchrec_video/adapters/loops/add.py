"""`Recorder.add`: what a sequence of calls means, and what its frames are."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.adapters.entries import read_images
from torchrec_video.adapters.images import Images, as_cameras, channels_of, has_gaps, unpack
from torchrec_video.adapters.intake import Intake
from torchrec_video.adapters.loops.arrays import ArrayAdapter, Frames
from torchrec_video.adapters.loops.results import (
    ROLLOUT_HINT,
    Contradictions,
    any_end,
    bool_ends,
    both,
    column_of,
    ends_of,
    per_env,
    reward_of,
)
from torchrec_video.adapters.mujoco import data_fields
from torchrec_video.adapters.selection import Selection
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.threads.host_copy import Column
from torchrec_video.timeline.history import check_history_size
from torchrec_video.timeline.row import if_any
from torchrec_video.timeline.step import Ends, Restarts

_LATE_RESET = (
    "A row that ended on the last call has a reward or an end flag on this one, so it did not just "
    "start an episode, as add() assumes. If the env resets within the step that ends it, pass "
    "first=terminated | truncated. After a reset, call add(frames) with no reward or flag."
)
_AS_TOLD = Restarts(within_step=True)
_AFTER_AN_END = Restarts(within_step=True, next_step=True, guess=_LATE_RESET)


class Call(NamedTuple):
    """The arguments of `add`."""

    frames: Any
    reward: Any
    terminated: Any
    truncated: Any
    first: Any
    values: Any
    policy_values: Any


def add(recording: Intake, *call: Any) -> None:
    loop_of(recording).add(*call)


def loop_of(recording: Intake) -> Loop:
    if not isinstance(loop := recording.adapter, Loop):
        recording.detach()
        recording.adapter = loop = Loop(recording)
    return loop


class Loop:
    """The first call is kept until the second, because only flags can tell the batch size."""

    def __init__(self, recording: Intake) -> None:
        self._recording = recording
        self._channels = channels_of(recording.settings.cameras)
        replay = recording.settings.replay
        if replay and replay._choices is not None and replay._scene is None:
            raise ValueError("add() has no env to find a model in. Pass Replay.mujoco(model).")
        self._takes_data = bool(replay and replay._scene)
        self._batch_size = _states_batch_size if replay else _batch_size
        self._check_batch = (lambda frames, size: None) if replay else _check_batch
        self._adapter: ArrayAdapter | None = None
        self._size: tuple[int, ...] = ()
        self._opening: tuple[Any, Any] | None = None  # the first call's frames and values
        self._has_flags = False
        self._is_new = True  # the adapter has had no reset
        self._ended: Column | None = None  # on the call before
        self._is_ended_known = True  # after a raw step, only the timeline knows
        self._doubts = Contradictions(_LATE_RESET, recording.problems)

    def add(
        self,
        frames: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        first: Any,
        values: Mapping[str, Any] | None,
        policy_values: Mapping[str, Any] | None,
    ) -> None:
        if self._takes_data:
            frames = _data_fields(frames)
        flag = truncated if terminated is None else terminated
        given = flag if reward is None else reward
        if self._adapter is not None and self._recording.is_closed:
            self._start_over(frames, self._telling(reward, flag))
        if self._adapter is None:
            if given is None and self._opening is None:
                self._opening = self._copy_of(frames), _copied(values)
                return
            telling = first if given is None else self._telling(reward, flag)
            self._bind(frames, telling, (reward, terminated, truncated))
        adapter, size = self._adapter, self._size
        assert adapter is not None
        results = {"reward": reward, "terminated": terminated, "truncated": truncated}
        reward, ends = reward_of(reward, size), ends_of(terminated, truncated, size)
        if isinstance(given, dict) or isinstance(flag, dict):
            results = dict(zip(results, map(column_of, (reward, *ends)), strict=False))
        if values is not None:
            results |= dict(values.items())
        first = per_env("first", first, size)
        pictures, policys = self._frames(frames), self._recording.take_notes()
        if policy_values is not None:
            policys |= dict(policy_values.items())

        if given is None and self._has_flags:
            self._reset(pictures, first, values)
        elif self._is_new and first is None:
            adapter.reset(pictures, None, values if given is None else results, given is not None)
        elif adapter.timeline.takes_raw_step():
            restarts = _AFTER_AN_END if first is None else _AS_TOLD
            self._is_ended_known = False
            adapter.raw_step(pictures, (results, policys), restarts, reward, ends, first)
        else:
            self._step(pictures, (results, policys), column_of(reward), bool_ends(ends), first)
        self._is_new = False
        self._has_flags |= given is not None
        adapter.before_step()
        if self._has_flags:
            adapter.hold_pictures()

    def add_at_once(self, whole: Call, steps: range, step_of: Callable[[Any, int], Any]) -> int:
        """Add the first `steps` of a rollout, while they are like the step before.

        Returns how many, which may be none.
        """
        adapter, recording = self._adapter, self._recording
        if adapter is None or not adapter.timeline.is_quiet or recording.notes:
            return 0
        results = {name: getattr(whole, name) for name in ("reward", "terminated", "truncated")}
        if self._has_flags and all(column is None for column in results.values()):  # resets
            return 0
        count = adapter.raw_steps(
            whole.frames,
            (results | (whole.values or {}), whole.policy_values or {}),
            _AFTER_AN_END if whole.first is None else _AS_TOLD,
            (*results.values(), whole.first),
            steps,
            step_of,
        )
        if count:
            adapter.show(self._frames(step_of(whole.frames, steps[count - 1])))
            adapter.before_step()
        return count

    def settle(self, is_cut: bool) -> None:
        """Until there are flags each call is a frame, even a lone one."""
        if (
            is_cut
            and not self._has_flags
            and self._opening is not None
            and self._opening[0] is not None
        ):
            self._bind(self._opening[0], None, (None,) * 3)
            assert self._adapter is not None
            self._adapter.timeline.live.add_reset_frame(None)

    def _step(
        self,
        pictures: Frames,
        values: tuple[Mapping[str, Any], ...],
        reward: Column | None,
        ends: Ends,
        first: Column | None,
    ) -> None:
        adapter = self._adapter
        assert adapter is not None
        if self._is_new:
            adapter.reset(None, None, None)
        if (ended := any_end(ends)) is None:
            ends = Ends()
        if first is not None:
            first = column_of(first) != 0  # a copy, as it is read later
        else:
            first = self._ended if self._is_ended_known else adapter.awaiting_reset()
            if first is not None:
                self._doubts.expect_none(first, reward, ended)
        first, restarted = if_any(first), None
        if first is not None and ended is not None:
            restarted, ended = if_any(both(first, ended)), if_any(both(ended, ~first))
        adapter.step(pictures, values, reward, None, ends, first, restarted)
        self._ended, self._is_ended_known = ended, True

    def _reset(self, pictures: Frames, first: Column | None, values: Any) -> None:
        assert self._adapter is not None
        mask = None if first is None else column_of(first) != 0  # a copy, as it is read later
        if mask is not None and if_any(mask) is None:
            return
        mask = mask if self._size else None
        self._adapter.before_reset(mask, can_render=False)
        self._adapter.reset(pictures, mask, values)
        if mask is None:
            self._ended, self._is_ended_known = None, True
        elif self._ended is not None:
            self._ended = if_any(both(self._ended, ~mask))

    def _telling(self, reward: Any, flag: Any) -> Any:
        """Which of them says the batch size. Beside one env's flag, a vector holds objectives."""
        reward, flag = (
            next(iter(x.values()), 0) if isinstance(x, dict) else x for x in (reward, flag)
        )
        if reward is None or flag is None or as_tensor(flag).ndim:
            return flag if reward is None else reward
        count, opening = as_tensor(reward).shape[:1], self._opening and self._opening[0]
        return reward if count in ((1,), self._batch_size(opening)) else flag

    def _bind(self, frames: Any, flags: Any, columns: tuple[Any, ...]) -> None:
        opening, values = self._opening or (None, None)
        is_on_device = False
        if flags is not None:
            flags = as_tensor(flags)
            size, is_on_device = tuple(flags.shape[:1]), not flags.is_cpu
            self._check_is_one_step(list(flags.shape), opening)
        elif opening is not None or not callable(frames):
            size = self._batch_size(frames if opening is None else opening)
        else:
            size = self._batch_size(frames())
        settings = self._recording.settings
        has_stack = settings.replay or any(camera.stack for _, camera in settings.cameras)
        if not (size or has_stack) and hasattr(frames, "shape") and self._batch_size(frames) > (1,):
            raise ValueError(
                f"The frames have the shape {list(frames.shape)}, but the reward or flag is for "
                "one env. Give one for each env, or pass one env's views as a mapping of cameras."
            )
        self._size = size
        # Before anything is bound, so that the corrected call can follow a refused one.
        reward_of(columns[0], size), ends_of(columns[1], columns[2], size)
        newest = self._frames(frames)
        pictures = None if opening is None else self._frames(opening)
        sample = pictures or (newest if newest.is_free else None)
        self._adapter = ArrayAdapter(self._recording, size, sample=sample)
        self._adapter.renderer.renders_all, self._is_new = is_on_device, self._opening is None
        if self._opening is not None:
            self._opening = None
            self._adapter.reset(pictures, None, values)
            self._adapter.before_step()

    def _check_is_one_step(self, shape: list[int], opening: Any) -> None:
        """Flags of `[envs, agents]` look like those of `[steps, envs]`."""
        if len(shape) < 2 or shape[1] == 1:
            return
        message = (
            f"The reward or flags have the shape {shape}, which add() reads as one step of "
            f"{shape[0]} envs with {shape[1]} agents each. {ROLLOUT_HINT}"
        )
        if opening is None and self._recording.settings.replay:
            self._recording.problems.warn_once(message)
        elif opening is not None and self._batch_size(opening) == (shape[1],) != (shape[0],):
            raise ValueError(f"The first frames were of {shape[1]} envs. {message}")

    def _start_over(self, frames: Any, flags: Any) -> None:
        """After `close`, the batch may have another size."""
        if flags is not None:
            is_new = math.prod(as_tensor(flags).shape[:1]) != math.prod(self._size)
        else:
            is_new = self._has_flags or (
                not callable(frames) and self._batch_size(frames) != self._size
            )
        if is_new:
            self._recording.detach()
            self._recording.adapter, self._adapter = self, None
            self._ended, self._is_ended_known = None, True

    def _copy_of(self, frames: Any) -> Any:
        """The first call's frames, or `None` if they would have to be rendered for nothing."""
        if callable(frames):
            if not self._recording.may_want_first_picture():
                return None
            frames = frames()
        settings, size = self._recording.settings, self._batch_size(frames)
        if settings.events and size and not settings.replay:
            envs = len(Selection(size, settings.envs))
            first = read_images(settings.cameras, unpack(frames, size, [0], self._channels), [])
            check_history_size(settings, *first, envs)
        return _copied(frames)

    def _frames(self, frames: Any) -> Frames:
        if not callable(frames):
            self._check_batch(frames, self._size)
            return Frames(self._unpack, True, frames, frames)
        rendered: list[Any] = []

        def get(_: None, rows: Sequence[int]) -> Images:
            if not rendered:
                rendered.append(frames())
                self._check_batch(rendered[0], self._size)
            return self._unpack(rendered[0], rows)

        return Frames(get, False)

    def _unpack(self, frames: Any, rows: Sequence[int]) -> Images:
        if not (images := unpack(frames, self._size, rows, self._channels or "last")):
            raise ValueError(
                f"add() got no image, but {frames!r}. If that is from render(), build the env with "
                "render_mode='rgb_array'."
            )
        return images


def _data_fields(frames: Any) -> Any:
    return (lambda: data_fields(frames())) if callable(frames) else data_fields(frames)


def _copied(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {name: _copied(value) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return (list if isinstance(data, list) else tuple)(map(_copied, data))
    if isinstance(data, np.ndarray):
        return data.copy()
    is_array = hasattr(data, "__dlpack__") or hasattr(data, "__array_interface__")
    return as_tensor(data).clone() if is_array else data


def _batch_size(frames: Any) -> tuple[int, ...]:
    if isinstance(frames, Mapping):
        return max(map(_batch_size, frames.values()), default=())
    if isinstance(frames, list | tuple):
        return _batch_size(as_cameras(frames)) if has_gaps(frames) else (len(frames),)
    return () if frames is None or len(shape := as_tensor(frames).shape) < 4 else (shape[0],)


def _states_batch_size(states: Any) -> tuple[int, ...]:
    """With no flags to tell, a matrix is a batch of vectors."""
    if isinstance(states, list | tuple) and states and isinstance(states[0], Mapping):
        return (len(states),)
    if isinstance(states, Mapping):
        return min(map(_states_batch_size, states.values()), default=())
    return () if states is None or len(shape := as_tensor(states).shape) < 2 else (shape[0],)


def _check_batch(frames: Any, size: tuple[int, ...]) -> None:
    if isinstance(frames, np.ndarray | Tensor):
        shape: tuple[int, ...] = tuple(frames.shape)
        fits = not size or len(shape) < 4 or shape[0] == size[0]
    elif isinstance(frames, Mapping):
        for camera in frames.values():
            _check_batch(camera, size)
        return
    elif has_gaps(frames):
        return _check_batch(as_cameras(frames), size)
    elif isinstance(frames, list | tuple):
        shape = (len(frames),)
        fits = not size or len(frames) == size[0] or _batch_size(frames[0]) == size
    elif frames is None:
        return
    else:
        return _check_batch(as_tensor(frames), size)
    if not fits:
        raise ValueError(
            f"The frames have the shape {list(shape)}, but the batch has {size[0]} env(s), as its "
            "flags or first frames said. Give an image, a reward and a flag for each env. For a "
            "batch of another size, close() this Recorder first. " + ROLLOUT_HINT
        )
