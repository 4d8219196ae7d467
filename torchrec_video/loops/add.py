"""`Recorder.add`: what a sequence of calls means, and what its frames are."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.loops.arrays import ArrayAdapter, Frames
from torchrec_video.loops.columns import ROLLOUT_HINT, ends_of, per_env, reward_of
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.loops.frames import (
    batch_size_of,
    check_batch,
    states_batch_size,
    with_data_fields,
)
from torchrec_video.recording import Recording
from torchrec_video.steps.entries import read_images
from torchrec_video.steps.images import Images, channels_of, unpack
from torchrec_video.steps.masks import any_of
from torchrec_video.steps.nested_arrays import copied
from torchrec_video.steps.results import Entries, KeySource, Origin, Results
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Batch, Columns, Pictures, Restarts, Rollout, Step, StepArrays
from torchrec_video.timeline.history import check_history_size
from torchrec_video.timeline.restarts import NO_RESTARTS

_LATE_RESET = (
    "A row that ended on the last call has a reward or an end flag on this one, so it did not just "
    "start an episode, as add() assumes. If the env resets within the step that ends it, pass "
    "first=terminated | truncated. After a reset, call add(frames) with no reward or flag."
)


class Call(NamedTuple):
    """The arguments of `add`."""

    frames: object
    reward: object = None
    terminated: object = None
    truncated: object = None
    first: object = None
    values: Entries | None = None
    policy_values: Entries | None = None


class _Opening(NamedTuple):
    """Copies of what the first call gave."""

    frames: object  # `None` if no clip can want them
    values: Entries | None


def add(recording: Recording, call: Call) -> None:
    loop_of(recording).add(call)


def loop_of(recording: Recording) -> Loop:
    """Return the recording's loop, which replaces any other adapter."""
    if not isinstance(loop := recording.adapter, Loop):
        recording.detach()
        recording.adapter = loop = Loop(recording)
    return loop


class Loop:
    """Turns the calls of `add` into steps and resets.

    The first call is kept until the second, because only flags can tell the batch size.
    """

    def __init__(self, recording: Recording) -> None:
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
        self._reads = EnvReads(recording)
        self._takes_data = bool(replay and replay._scene)
        self._batch_size = states_batch_size if replay else batch_size_of
        self._takes_states = bool(replay)
        self._adapter: ArrayAdapter | None = None
        self._size: tuple[int, ...] = ()
        self._opening: _Opening | None = None
        self._has_flags = False
        self._needs_reset = True  # the adapter has had none

    def add(self, call: Call) -> None:
        if self._takes_data:
            call = call._replace(frames=with_data_fields(call.frames))
        has_flags = not (call.reward is None and call.terminated is None and call.truncated is None)
        if self._adapter is not None and self._recording.is_closed:
            self._start_over(call.frames, self._sized_column(call))
        if self._adapter is None:
            if not has_flags and self._opening is None:
                self._opening = _Opening(self._copy_of(call.frames), copied(call.values))
                return
            self._bind(call, self._sized_column(call) if has_flags else call.first)
        adapter = self._adapter
        assert adapter is not None
        frames = self._frames(call.frames)
        if has_flags or not (self._has_flags or self._needs_reset):
            self._step(adapter, call, frames)
        else:
            self._reset(adapter, call, frames)
        self._recording.notes.clear()
        self._has_flags |= has_flags
        adapter.before_step()
        if self._has_flags:
            adapter.hold_pictures()

    def add_at_once(self, whole: Call, steps: range, step_of: Callable[[Any, int], Any]) -> int:
        """Add the first `steps` of a rollout, while they are like the step before.

        Returns how many, which may be none.
        """
        adapter = self._adapter
        if adapter is None or not adapter.timeline.is_quiet or self._recording.notes:
            return 0
        own, from_policy = _own_values(whole), dict(whole.policy_values or {})

        def results_at(step: int) -> Results:
            return self._results(adapter, step_of(own, step), step_of(from_policy, step))

        def pictures_at(step: int) -> Pictures:
            return adapter.show(self._frames(step_of(whole.frames, step)), NO_RESTARTS).pictures

        arrays = _arrays(whole, self._results(adapter, own, from_policy))
        count = adapter.timeline.rollout(Rollout(arrays, results_at, pictures_at), steps)
        if count:
            adapter.before_step()
        return count

    def settle(self, is_cut: bool) -> None:
        """At a cut, make a frame of a lone first call: without flags, each call is one."""
        opening = self._opening
        if is_cut and not self._has_flags and opening and opening.frames is not None:
            self._bind(Call(opening.frames), None)
            assert self._adapter is not None
            self._adapter.timeline.show_reset()

    def remove_hooks(self) -> None:
        """Do nothing, as `add` has no env."""

    def _step(self, adapter: ArrayAdapter, call: Call, frames: Frames) -> None:
        if (
            isinstance(call.reward, dict)
            or isinstance(call.terminated, dict)
            or isinstance(call.truncated, dict)
        ):
            call = self._summed_over_agents(call)
        if self._needs_reset:  # the loop began with a step, so its first pictures are not known
            self._columns(adapter, call)  # which may refuse it
            adapter.reset(None)
            self._needs_reset = False
        step = Step(
            results=functools.partial(self._step_results, adapter, call),
            columns=functools.partial(self._columns, adapter, call),
            show=functools.partial(adapter.show, frames),
            restarts=Restarts.NEXT_STEP if call.first is None else Restarts.AS_MARKED,
            arrays=functools.partial(_arrays, call),
        )
        adapter.timeline.step(step)

    def _reset(self, adapter: ArrayAdapter, call: Call, frames: Frames) -> None:
        mask = None
        if call.first is not None and not self._needs_reset:
            mask = any_of([per_env("first", call.first, self._size)])
            if mask is None:
                return
        if not self._size:
            mask = None
        if not self._needs_reset:
            adapter.before_reset(mask, can_render=False)
        adapter.reset(frames, mask, self._reset_results(adapter, call.values))
        self._needs_reset = False

    def _columns(self, adapter: ArrayAdapter, call: Call) -> Columns:
        size = self._size
        columns = Columns(
            reward_of(call.reward, size),
            ends_of(call.terminated, call.truncated, size),
            per_env("first", call.first, size),
        )
        return adapter.chosen_columns(columns)

    def _summed_over_agents(self, call: Call) -> Call:
        ends = ends_of(call.terminated, call.truncated, self._size)
        reward = reward_of(call.reward, self._size)
        return call._replace(reward=reward, terminated=ends.terminated, truncated=ends.truncated)

    def _step_results(self, adapter: ArrayAdapter, call: Call) -> Results:
        from_policy = dict(self._recording.notes)
        if call.policy_values is not None:
            from_policy.update(call.policy_values.items())
        return self._results(adapter, _own_values(call), from_policy)

    def _results(self, adapter: ArrayAdapter, own: Entries, from_policy: Entries) -> Results:
        results = Results(
            adapter.selection, KeySource(from_policy, Origin.POLICY), KeySource(own, Origin.STEP)
        )
        self._reads.add_to_step(results)
        return results

    def _reset_results(self, adapter: ArrayAdapter, values: Entries | None) -> Results | None:
        if values is None:
            return None
        return Results(adapter.selection, KeySource(values, Origin.STEP))

    def _sized_column(self, call: Call) -> object:
        """Return the reward or the flag, whichever tells the batch size.

        Beside one env's flag, a vector of rewards holds objectives.
        """
        reward = call.reward
        flag = call.truncated if call.terminated is None else call.terminated
        reward, flag = (
            next(iter(x.values()), 0) if isinstance(x, dict) else x for x in (reward, flag)
        )
        if reward is None:
            return flag
        if flag is None or as_tensor(flag).ndim:
            return reward
        count, opening = as_tensor(reward).shape[:1], self._opening and self._opening.frames
        return reward if count in ((1,), self._batch_size(opening)) else flag

    def _bind(self, call: Call, flags: object) -> None:
        """Make the adapter, for the batch size that `flags` tell, or else the frames."""
        frames = call.frames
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
        reward_of(call.reward, size)
        ends_of(call.terminated, call.truncated, size)
        newest = self._frames(frames)
        pictures = None if opening is None else self._frames(opening)
        sample = pictures or (newest if newest.is_free or settings.events else None)
        batch = Batch((), size, has_env=False, wrong_guess_warning=_LATE_RESET)
        adapter = ArrayAdapter(self._recording, batch, self._reads, sample, is_on_device)
        self._adapter, self._needs_reset = adapter, self._opening is None
        if self._opening is not None:
            self._opening = None
            adapter.reset(pictures, None, self._reset_results(adapter, values))
            adapter.before_step()

    def _check_is_one_step(self, shape: list[int], opening: object) -> None:
        """Refuse or warn of a rollout, whose `[steps, envs]` looks like `[envs, agents]`."""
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

    def _start_over(self, frames: object, flags: object) -> None:
        """Drop the adapter if the batch has another size, which it may after `close`."""
        if flags is not None:
            is_new = math.prod(as_tensor(flags).shape[:1]) != math.prod(self._size)
        else:
            is_new = self._has_flags or (
                not callable(frames) and self._batch_size(frames) != self._size
            )
        if is_new:
            self._recording.detach()
            self._recording.adapter, self._adapter = self, None

    def _copy_of(self, frames: object) -> object:
        """Copy the first call's frames, or return `None` if they would be rendered for nothing."""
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

    def _frames(self, frames: object) -> Frames:
        if not callable(frames):
            if not self._takes_states:
                check_batch(frames, self._size)
            return Frames(self._unpack, True, frames)
        rendered: list[object] = []

        def get(_: None, rows: Sequence[int]) -> Images:
            if not rendered:
                rendered.append(frames())
                if not self._takes_states:
                    check_batch(rendered[0], self._size)
            return self._unpack(rendered[0], rows)

        return Frames(get, False)

    def _unpack(self, frames: object, rows: Sequence[int]) -> Images:
        if not (images := unpack(frames, self._size, rows, self._channels or "last")):
            raise ValueError(
                f"add() got no image, but {frames!r}. If that is from render(), build the env with "
                "render_mode='rgb_array'."
            )
        return images


def _own_values(call: Call) -> Entries:
    own = {"reward": call.reward, "terminated": call.terminated, "truncated": call.truncated}
    if call.values is not None:
        own.update(call.values.items())
    return own


def _arrays(call: Call, results: Results) -> StepArrays:
    frames = None if callable(call.frames) else call.frames
    columns = call.reward, call.terminated, call.truncated, call.first
    return StepArrays(frames, columns, results.mappings())
