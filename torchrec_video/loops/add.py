"""`Recorder.add`: what a sequence of calls means, and what its frames are."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.intake import Intake
from torchrec_video.loops.arrays import ArrayAdapter, Frames
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.loops.frames import (
    batch_size_of,
    check_batch,
    states_batch_size,
    with_data_fields,
)
from torchrec_video.loops.results import (
    ROLLOUT_HINT,
    Contradictions,
    any_end,
    both,
    ends_of,
    per_env,
    reward_of,
)
from torchrec_video.steps.entries import read_images
from torchrec_video.steps.images import Images, channels_of, unpack
from torchrec_video.steps.nested_arrays import copied
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Ends, Given, Restarts, Values
from torchrec_video.threads.host_copy import Column
from torchrec_video.timeline.history import check_history_size
from torchrec_video.timeline.joined_values import JoinedValues
from torchrec_video.timeline.row import if_any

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
    loop = recording.adapter
    (loop if isinstance(loop, Loop) else loop_of(recording)).add(*call)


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
        if replay and replay._markers:
            raise ValueError(
                "add() has no env to call markers= with. Give them with the state, as in "
                "{'qpos': qpos, 'markers': {'goal': goal}}."
            )
        self._reads = EnvReads(recording, None, None, resets_in_step=False)
        self._takes_data = bool(replay and replay._scene)
        self._batch_size = states_batch_size if replay else batch_size_of
        self._check_batch = (lambda frames, size: None) if replay else check_batch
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
            frames = with_data_fields(frames)
        flag = truncated if terminated is None else terminated
        given = flag if reward is None else reward
        if self._adapter is not None and self._recording.is_closed:
            self._start_over(frames, self._telling(reward, flag))
        if self._adapter is None:
            if given is None and self._opening is None:
                self._opening = self._copy_of(frames), copied(values)
                return
            telling = first if given is None else self._telling(reward, flag)
            self._bind(frames, telling, (reward, terminated, truncated))
        adapter, size = self._adapter, self._size
        assert adapter is not None
        results = {"reward": reward, "terminated": terminated, "truncated": truncated}
        is_by_agent = (
            isinstance(given, dict) or isinstance(flag, dict) or isinstance(truncated, dict)
        )
        if is_by_agent:
            columns = reward_of(reward, size), *ends_of(terminated, truncated, size)
            results = dict(zip(results, columns, strict=False))
        if values is not None:
            results.update(values.items())
        policys = dict(self._recording.notes)
        if policy_values is not None:
            policys.update(policy_values.items())
        holders, is_reset = (results, policys), given is None and self._has_flags
        arrays = (
            None if callable(frames) else frames,
            (reward, terminated, truncated, first),
            holders,
        )
        is_raw = not is_reset and adapter.raw is not None and adapter.raw.takes_step()
        found = adapter.values_of(holders)
        if is_raw and adapter.planned_step(arrays, found, lambda: self._frames(frames)):
            self._recording.notes.clear()
            adapter.before_step()
            return

        reward = reward_of(reward, size, is_raw)
        ends, pictures = ends_of(terminated, truncated, size, is_raw), self._frames(frames)
        if first is not None:
            first = per_env("first", first, size, is_raw)
            first = first if is_raw else first != 0  # a copy, as it is read later
        self._recording.notes.clear()
        if is_reset:
            self._reset(pictures, first, values)
        elif self._is_new and first is None:
            adapter.reset(pictures, None, values if given is None else results, given is not None)
        elif is_raw:
            restarts = _AFTER_AN_END if first is None else _AS_TOLD
            self._is_ended_known = False
            # Which of the agents' flags become columns depends on their values.
            adapter.raw_step(
                None if is_by_agent else arrays, pictures, found, restarts, reward, ends, first
            )
        else:
            self._step(pictures, found, reward, ends, first)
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
        if adapter is None or adapter.raw is None or not adapter.raw.is_quiet or recording.notes:
            return 0
        results = {name: getattr(whole, name) for name in ("reward", "terminated", "truncated")}
        results.update(whole.values or {})
        policys = whole.policy_values or {}
        given: Given = whole.frames, whole[1:5], (results, policys)
        if type(joined := adapter.values_of((results, policys))) is JoinedValues:
            given = joined.given(given)

        def values_of(step: int) -> Values:
            return adapter.values_of((step_of(results, step), step_of(policys, step)))

        count = adapter.raw.planned_steps(given, steps, values_of)
        if count:
            frames = self._frames(step_of(whole.frames, steps[count - 1]))
            adapter.timeline.live.pictures = adapter.show(frames)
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

    def remove_hooks(self) -> None:
        """It has no env."""

    def _step(
        self,
        pictures: Frames,
        values: Values,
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
        if first is None:
            first = self._ended if self._is_ended_known else adapter.awaiting_reset()
            if first is not None:
                self._doubts.expect_none(first, reward, ended)
        first, restarted = if_any(first), None
        if first is not None and ended is not None:
            restarted, ended = if_any(both(first, ended)), if_any(both(ended, ~first))
        adapter.step(pictures, values, reward, None, ends, first, restarted)
        self._ended, self._is_ended_known = ended, True

    def _reset(self, pictures: Frames, mask: Column | None, values: Any) -> None:
        assert self._adapter is not None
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
        sample = pictures or (newest if newest.is_free or settings.events else None)
        self._adapter = ArrayAdapter(self._recording, size, self._reads, sample=sample)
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
        return copied(frames)

    def _frames(self, frames: Any) -> Frames:
        if not callable(frames):
            self._check_batch(frames, self._size)
            return Frames(self._unpack, True, frames)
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
