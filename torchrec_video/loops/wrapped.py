"""Recording the resets and steps that pass through a wrapper, for any kind of env."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchrec_video.intake import Intake
from torchrec_video.loops import infos, rewards
from torchrec_video.loops.arrays import ArrayAdapter, Frames
from torchrec_video.loops.bypass import warn_if_bypassed
from torchrec_video.loops.env_facts import labels_of, warn_of_averages
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.loops.env_results import Ended
from torchrec_video.loops.results import (
    Contradictions,
    any_end,
    both,
    ended_envs,
    ends_of,
    per_env,
    reward_of,
)
from torchrec_video.loops.simulator import ADD_CALL, ResetMode, Simulator
from torchrec_video.loops.wrapped_pictures import WrappedPictures
from torchrec_video.simulators.batches import remove_hooks
from torchrec_video.steps.step import Ends, Restarts
from torchrec_video.threads.host_copy import BOOLS, Column
from torchrec_video.threads.shutdown import watch_forks
from torchrec_video.timeline.row import if_any

_GUESSES: dict[ResetMode, str] = {
    "next step": "wrap assumes that this vector env resets on the step after an end, but an env "
    "had a reward or a flag there.",
    "when told": "wrap assumes that this env resets only when told to, but an episode went on "
    "after its end.",
}
_STEPPED_ON = (
    "An env was stepped on after `terminated`, with no reset. Its episode, with its clip and its "
    "success, ends at that flag. To record the rest, wrap outside whatever ignores `terminated`, "
    "such as ManiSkillVectorEnv, or hide that flag in a wrapper inside the Recorder's."
)
_SAY_HOW = " If it resets within the step, set its metadata['autoreset_mode'] to 'SameStep'."


class WrappedEnv:
    """Call `before_reset` and `reset` around the env's own, and likewise for a step."""

    def __init__(self, env: Callable[[], Any], recorder: Any, wrapper: Callable[[], Any]) -> None:
        """`env` and `wrapper` give those, and may be weak references."""
        self.recorder, self.simulator, self._wrapper = recorder, Simulator(env), wrapper
        self._recording: Intake = recorder._recording
        self._size, self._count = self.simulator.size, math.prod(self.simulator.size)
        self._has_privileged = hasattr(env().__class__, "get_privileged_observations")
        self._adapter: ArrayAdapter | None = None
        self._seeds: list[int | None] | None = None  # of the reset that is under way
        self._ended: Column | None = None  # on the last step, and not reset since
        self._is_ended_known = True  # after a raw step, only the timeline knows
        self._mode: ResetMode = "when told"
        self._doubts: Contradictions | None = None  # if the mode is a guess
        self._start_reading()
        self.stop_watching_for_bypass = warn_if_bypassed(self.simulator)
        watch_forks(self)

    def after_fork(self) -> None:
        """The child's recording begins afresh, and so must what reads the env for it."""
        if self.simulator.env is not None:
            self._reads.remove_hooks()
            self._start_reading()

    def remove_hooks(self) -> None:
        """Take all hooks off an env that is closed."""
        self.stop_watching_for_bypass()
        self._reads.remove_hooks()
        remove_hooks(self.simulator.base)

    def _start_reading(self) -> None:
        simulator = self.simulator
        resets_in_step = simulator.reset_mode() == "same step"
        self._reads = EnvReads(
            self._recording, lambda: simulator.base, simulator.base, resets_in_step
        )
        self._pictures = WrappedPictures(self._recording, simulator, self._reads.states)

    def before_reset(self, args: Sequence[Any], options: Mapping[str, Any]) -> Column | None:
        """Returns the envs that are reset, or `None` for all."""
        self.stop_watching_for_bypass()
        given = self.simulator.reset_arguments(args, options)
        mask, self._seeds = self.simulator.reset_mask(given), self.simulator.seeds(given)
        if adapter := self._current():
            self._recording.prepare(adapter.before_reset, mask, True)
        return mask

    def reset(self, result: Any, mask: Column | None) -> None:
        self._pictures.forget()
        self._reads.after_reset()
        simulator, observation, info = self.simulator, result, None
        if simulator.is_sb3:
            owners = (vars(layer) for layer in reversed(simulator.layers))
            info = next((own["reset_infos"] for own in owners if own.get("reset_infos")), None)
        elif hasattr(result, "step_type"):  # dm_env
            observation = result.observation
        elif isinstance(result, tuple) and len(result) == 2:
            observation, info = result
        if mask is not None and "envpool" in simulator.kinds:
            observation, info = infos.spread(observation, mask), infos.spread(info, mask)
        values = _joined({"observation": observation}, infos.by_key(info, bool(self._size)))
        ended, self._ended = self._ended, None
        if mask is not None and ended is not None:
            self._ended = if_any(both(ended, ~mask))

        if mask is None:
            self._is_ended_known = True
            self._recording.take_notes()  # they were for a picture that no step follows

        def reset() -> None:
            adapter = self._current() or self._follow(values)
            adapter.reset(self._pictures.frames(values), mask, values, seeds=self._seeds)

        self._recording.avoids_openmp = not _holds_tensors(observation)
        self._recording.record(reset)

    def before_step(self) -> None:
        if adapter := self._current():
            if not (adapter.raw and adapter.raw.is_quiet):
                self._recording.prepare(adapter.before_step)
        elif self._adapter is None:
            self.stop_watching_for_bypass()
        elif self._recording.adapter is not None:
            raise RuntimeError(
                "A Recorder follows one env at a time, and another env was reset since this one. "
                "Give each env a Recorder of its own."
            )
        if adapter and self._reads.can_idle:
            self._reads.before_step(self._recording.prepare(adapter.timeline.will_idle))
        elif self._reads.needs_before_step:
            self._reads.before_step()

    def step(self, result: Any, action: Any) -> None:
        self._pictures.forget()
        self._recording.record(self._step, result, action)
        self._recording.after_step()

    def _step(self, result: Any, action: Any) -> None:
        adapter = self._current()
        is_raw = bool(adapter and adapter.raw and adapter.raw.takes_step())
        own, info, ends = self._read(result, is_raw)
        find_ended = functools.partial(ended_envs, ends, self._size)
        self._reads.after_step(find_ended)
        if adapter is None:  # rsl_rl's runner never calls reset
            (adapter := self._follow(_joined(own, info))).reset(None, None, None)
        given = self._normaliser.get_original_reward() if self._normaliser else own["reward"]
        policys = {"action": action, **self._recording.take_notes()}
        size, is_same_step = self._size, self._mode == "same step"
        if is_raw:
            has_final = bool(is_same_step or self._doubts) and infos.has_final_observation(info)
            # A terminal picture would be a second one for its env, and a block has room for one.
            if not has_final or (is_same_step and self._pictures.shows_only_reset(info)):
                reward = reward_of(given, size, is_raw=True)
                self._raw_step(adapter, own, info, policys, reward, ends, has_final, find_ended)
                return
            ends = ends_of(ends.terminated, ends.truncated, size)
        self._full_step(adapter, own, info, policys, reward_of(given, size), ends)

    def _raw_step(
        self,
        adapter: ArrayAdapter,
        own: dict[str, Any],
        info: Mapping[Any, Any],
        policys: dict[str, Any],
        reward: Column | None,
        ends: Ends,
        has_final: bool,
        find_ended: Ended,
    ) -> None:
        observation, self._is_ended_known = own["observation"], False
        total = rewards.true_returns(info, self._count) if self._has_true_returns else None
        new_info = infos.after_reset(info) if self._mode == "same step" else info
        shown = self._pictures.arrays(observation, new_info)
        mappings: list[Any] = [own, info]
        if has_final:
            mappings.insert(0, infos.TerminalObservation(info, observation, ends, self._size))
        results = ChainMap(*mappings)
        mappings += [policys] if new_info is info else [policys, new_info]
        given = shown, (reward, total, has_final, *ends), mappings
        values = adapter.values_of(
            (results, policys), find_ended if self._mode == "same step" else None
        )

        def frames() -> Frames:
            return self._pictures.frames(_joined(own, new_info))

        if adapter.planned_step(given, values, frames):
            return
        if self._mode != "same step":
            guess = self._doubts.warning if self._doubts else None
            restarts = Restarts(next_step=self._mode == "next step", guess=guess)
            adapter.raw_step(given, frames(), values, restarts, reward, ends, total=total)
            return
        adapter.raw_step(
            given,
            frames(),
            values,
            Restarts(within_step=True, shows_ends=adapter.shows_ends),
            reward,
            ends,
            total=total,
            hides=None if has_final else "all",
            next_values=_joined({"observation": observation}, new_info),
            next_values_differ=has_final or new_info is not info,
        )

    def _full_step(
        self,
        adapter: ArrayAdapter,
        own: dict[str, Any],
        info: Mapping[Any, Any],
        policys: dict[str, Any],
        reward: Column | None,
        ends: Ends,
    ) -> None:
        observation, ended, results = own["observation"], any_end(ends), _joined(own, info)
        total, final = None, None
        if ended is not None and self._has_true_returns:
            total = rewards.true_returns(info, self._count)
        if not self._is_ended_known:
            self._ended = adapter.awaiting_reset() if self._mode == "next step" else None
            self._is_ended_known = True
        if ended is not None and (self._mode == "same step" or self._doubts):
            final = infos.final_observation(info, observation, ended)
            if final is not None:
                self._mode, self._doubts, own["observation"] = "same step", None, final
        earlier, self._ended = self._ended, None if self._mode == "same step" else ended
        if earlier is not None and self._doubts and self._mode == "next step":
            self._doubts.expect_none(earlier, reward, ended)
        elif earlier is not None and self._doubts:
            self._doubts.expect_none(earlier, earlier if ended is None else ~ended)
        first = earlier if self._mode == "next step" else None
        values = adapter.values_of(
            (results, policys), (lambda: ended) if self._mode == "same step" else None
        )
        step = values, reward, total, ends, first
        if ended is None or self._mode != "same step":
            adapter.step(self._pictures.frames(results), *step)
        else:
            new = _joined({"observation": observation}, infos.after_reset(info))
            if final is None or self._pictures.shows_only_reset(info):
                hides = "all" if final is None else None
                adapter.step(self._pictures.frames(new), *step, ended, new, hides)
            else:
                adapter.step(self._pictures.frames(results), *step)
                adapter.reset(self._pictures.frames(new), ended, new)
        adapter.hold_pictures()

    def _read(self, result: Any, is_raw: bool) -> tuple[dict[str, Any], Mapping[Any, Any], Ends]:
        """The step's own results by name, its info and its flags."""
        size = self._size
        if hasattr(result, "step_type"):  # dm_env
            last, discount = np.asarray(result.step_type) == 2, np.asarray(result.discount)
            reasons = last & (discount == 0), last & (discount != 0)
            paid = np.zeros(size) if result.reward is None else result.reward
            result = result.observation, paid, *reasons, {}
        if not (isinstance(result, tuple | list) and len(result) in (4, 5)):
            raise TypeError(
                f"wrap cannot read this env's step, which gave {type(result).__name__} where "
                f"(observation, reward, terminated, truncated, info) is usual. {ADD_CALL}"
            )
        if len(result) == 5 and self._has_privileged:
            result = result[0], *result[2:]  # rsl_rl 1
        observation, reward, *flags, info = result
        info = infos.by_key(info, bool(size))
        if self.simulator.hides_final_observation:
            info = infos.WithoutFinalObservation(info)
        if len(flags) == 2:
            ends = ends_of(flags[0], flags[1], size, is_raw)
        elif (done := any_end(ends_of(flags[0], None, size))) is None:
            flags, ends = [np.zeros(size, bool)] * 2, Ends()
        else:
            cut = info.get("time_outs", info.get("TimeLimit.truncated", np.zeros(size, bool)))
            cut = [bool(flag) for flag in cut] if isinstance(cut, list) else cut
            cut = both(done, per_env("time_outs", cut, size))
            flags, ends = [None, None], Ends(both(done, ~cut), cut)
        if isinstance(reward, dict):
            reward = _shaped(reward_of(reward, size), size)
        own = {"observation": observation, "reward": reward}
        own["terminated"] = _as_result(flags[0], ends.terminated, size)
        own["truncated"] = _as_result(flags[1], ends.truncated, size)
        return own, info, ends

    def _current(self) -> ArrayAdapter | None:
        return self._adapter if self._adapter is self._recording.adapter else None

    def _follow(self, results: Mapping[str, Any]) -> ArrayAdapter:
        recording, simulator, observation = self._recording, self.simulator, results["observation"]
        self._pictures.choose(results)
        self._normaliser = rewards.normaliser_of(simulator.layers)
        self._has_true_returns = rewards.has_true_returns(simulator.layers)
        if self._has_true_returns is False and recording.settings.counts_episodes:
            recording.problems.warn_once(rewards.WARNING)
        mode = simulator.reset_mode()
        self._mode = mode or ("next step" if simulator.is_vector else "when told")
        doubts = Contradictions(_GUESSES.get(self._mode, "") + _SAY_HOW, recording.problems)
        self._doubts = None if mode else doubts
        recording.detach()
        is_known = self._pictures.renders and not callable(recording.render)
        sample = None if is_known and simulator.renders_each_env else self._pictures.frames(results)
        if recording.settings.replay:  # a state that cannot be read is an error at once
            self._pictures.images(results, [0])
        labels = labels_of(recording, simulator.base)
        adapter = ArrayAdapter(recording, self._size, self._reads, simulator.fps(), sample, labels)
        if self._mode == "when told" and simulator.may_ignore_ends:
            adapter.timeline.rows.stepped_on_warning = _STEPPED_ON
        warn_of_averages(recording, simulator.base)
        recording.adapter = self._adapter = adapter
        adapter.appeared = {}
        adapter.renderer.renders_all = _is_on_device(observation)
        self._watch = recording.close_when_collected(self._wrapper(), adapter)
        return adapter


def _joined(own: dict[str, Any], info: Any) -> ChainMap[str, Any]:
    return ChainMap(own, info)


def _as_result(given: Any, column: Column | None, size: tuple[int, ...]) -> Any:
    """A flag as the env gave it, if that was as bools."""
    if getattr(given, "dtype", None) in BOOLS or isinstance(given, bool):
        return given
    return _shaped(per_env("flags", column, size), size)


def _shaped(column: Column | None, size: tuple[int, ...]) -> Any:
    return np.zeros(size, bool) if column is None else column.reshape(size)


def _holds_tensors(observation: Any) -> bool:
    if isinstance(observation, Mapping):
        return any(map(_holds_tensors, observation.values()))
    return isinstance(observation, torch.Tensor)


def _is_on_device(observation: Any) -> bool:
    if isinstance(observation, Mapping):
        return any(map(_is_on_device, observation.values()))
    return isinstance(observation, torch.Tensor) and not observation.is_cpu
