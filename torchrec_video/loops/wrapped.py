"""Recording the resets and steps that pass through a wrapper, for any kind of env."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from torchrec_video.loops import infos
from torchrec_video.loops.arrays import ArrayAdapter
from torchrec_video.loops.bypass import warn_if_bypassed
from torchrec_video.loops.env_facts import labels_of, warn_of_averages
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.loops.outcomes import Outcomes
from torchrec_video.loops.returned import Returned
from torchrec_video.loops.simulator import ResetMode, Simulator
from torchrec_video.loops.wrapped_pictures import WrappedPictures
from torchrec_video.recording import Recording
from torchrec_video.simulators.batches import remove_hooks
from torchrec_video.simulators.rate import rate_of_env
from torchrec_video.steps.masks import any_of
from torchrec_video.steps.results import EndedObservations, Entries, KeySource, Origin, Results
from torchrec_video.steps.step import Batch, Columns, Restarts, Step, StepArrays
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.shutdown import watch_forks

_GUESSES: dict[ResetMode, str] = {
    "next step": "This vector env was taken to reset on the step after an end, but an env "
    "had a reward or a flag there.",
    "when told": "This env was taken to reset only when told to, but an episode went on "
    "after its end.",
}
_RESTARTS: dict[ResetMode, Restarts] = {
    "when told": Restarts.WHEN_TOLD,
    "next step": Restarts.NEXT_STEP,
    "same step": Restarts.SAME_STEP,
}
_STEPPED_ON = (
    "An env was stepped on after `terminated`, with no reset. Its episode, with its clip and its "
    "success, ends at that flag. To record the rest, wrap outside whatever ignores `terminated`, "
    "such as ManiSkillVectorEnv, or hide that flag in a wrapper inside the Recorder's."
)
_SAY_HOW = " If it resets within the step, set its metadata['autoreset_mode'] to 'SameStep'."


class WrappedEnv:
    """Turns a wrapped env's calls into steps and resets.

    Call `before_reset` and `reset` around the env's own reset, and `before_step` and `step` around
    its step.
    """

    def __init__(
        self, env: Callable[[], object], recorder: Any, wrapper: Callable[[], object]
    ) -> None:
        """Follow the env that `env` gives. It and `wrapper` may be weak references."""
        self.recorder = recorder
        self.simulator = Simulator(env)
        self._wrapper = wrapper
        self._recording: Recording = recorder._recording
        self._size = self.simulator.size
        self._adapter: ArrayAdapter | None = None
        self._seeds: list[int | None] | None = None  # of the reset that is under way
        self._game_goes_on = False  # that reset only gives the env its next life
        self._start_reading()
        self.stop_watching_for_bypass = warn_if_bypassed(self.simulator)
        watch_forks(self)

    @functools.cached_property
    def _outcomes(self) -> Outcomes:
        """Made at the first reset or step, as that asks the workers."""
        return Outcomes(self.simulator)

    def after_fork(self) -> None:
        """Read the env afresh, as the child's recording begins afresh."""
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

    def before_reset(self, args: Sequence[object], options: Mapping[str, object]) -> Column | None:
        """End the episodes that this call resets. Return their envs, or `None` for all."""
        self.stop_watching_for_bypass()
        given = self.simulator.reset_arguments(args, options)
        mask, self._seeds = self.simulator.reset_mask(given), self.simulator.seeds(given)
        adapter = self._current()
        self._game_goes_on = adapter is not None and self._outcomes.game_goes_on(mask)
        if adapter and not self._game_goes_on:
            self._recording.turns.prepare(adapter.before_reset, mask, True)
        return mask

    def reset(self, result: object, mask: Column | None) -> None:
        """Record what the env's `reset` has returned."""
        self._pictures.forget()
        self._reads.after_reset()
        if self._game_goes_on:
            return
        simulator, observation, info = self.simulator, result, None
        if simulator.is_sb3:
            owners = (vars(layer) for layer in reversed(simulator.layers))
            info = next((own["reset_infos"] for own in owners if own.get("reset_infos")), None)
        elif hasattr(result, "step_type") and hasattr(result, "observation"):  # dm_env
            observation = result.observation
        elif isinstance(result, tuple) and len(result) == 2:
            observation, info = result
        if mask is not None and "envpool" in simulator.kinds:
            observation, info = infos.spread(observation, mask), infos.spread(info, mask)
        by_key = infos.by_key(info, bool(self._size))
        values = _picture_entries(observation, by_key)
        if mask is None:
            self._recording.take_notes()  # they were for a picture that no step follows

        def reset() -> None:
            adapter = self._current() or self._follow(values)
            results = _reset_results(adapter, observation, by_key)
            adapter.reset(self._pictures.frames(values), mask, results, self._seeds)

        self._recording.turns.avoids_openmp = not _holds_tensors(observation)
        self._recording.turns.record(reset)

    def before_step(self) -> None:
        """Keep what the step will overwrite and a clip may need."""
        if adapter := self._current():
            if not adapter.timeline.is_quiet:
                self._recording.turns.prepare(adapter.before_step)
        elif self._adapter is None:
            self.stop_watching_for_bypass()
        elif self._recording.adapter is not None:
            raise RuntimeError(
                "A Recorder follows one env at a time, and another env was reset since this one. "
                "Give each env a Recorder of its own."
            )
        if adapter and self._reads.can_idle:
            self._reads.before_step(self._recording.turns.prepare(adapter.timeline.will_idle))
        elif self._reads.needs_before_step:
            self._reads.before_step()

    def step(self, result: object, action: object) -> None:
        """Record what the env's `step` has returned."""
        self._pictures.forget()
        self._recording.record_step(self._step, result, action)

    def _step(self, result: object, action: object) -> None:
        returned, columns = self._outcomes.read(result)
        find_ended = functools.partial(any_of, returned.ends)
        self._reads.after_step(find_ended)
        if (adapter := self._current()) is None:  # rsl_rl's runner never calls reset
            adapter = self._follow(_picture_entries(returned.observation, returned.info))
            adapter.reset(None)

        is_same_step = self._outcomes.mode == "same step"
        has_final = is_same_step and infos.has_final_observation(returned.info)
        from_policy = {"action": action, **self._recording.take_notes()}
        results = functools.partial(self._results, adapter, returned, from_policy, has_final)

        has_terminal_pictures = has_final and not self._pictures.shows_only_reset(returned.info)
        if has_terminal_pictures and (ended := find_ended()) is not None:
            self._step_and_reset(adapter, returned, results, columns, ended)
        else:
            adapter.timeline.step(self._as_step(adapter, returned, results, columns))
        adapter.hold_pictures()

    def _results(
        self, adapter: ArrayAdapter, returned: Returned, from_policy: Entries, has_final: bool
    ) -> Results:
        results = Results(
            adapter.selection,
            KeySource(from_policy, Origin.POLICY),
            KeySource(returned.own, Origin.STEP),
            KeySource(returned.info, Origin.INFO),
        )
        if self._outcomes.mode != "same step":
            self._reads.add_to_step(results)
            return results
        find_reset = functools.partial(any_of, returned.ends)
        if has_final:
            terminal = infos.TerminalObservation(returned.info, returned.observation, returned.ends)
            results.add_first(KeySource(terminal, Origin.STEP))
        else:
            results.ended_observations = EndedObservations.NEXT_EPISODE
            results.find_reset = find_reset
        self._reads.add_to_step(results, find_reset)
        return results

    def _as_step(
        self,
        adapter: ArrayAdapter,
        returned: Returned,
        results: Callable[[], Results],
        columns: Columns,
    ) -> Step:
        observation, info = returned.observation, returned.info
        restarts = _RESTARTS[self._outcomes.mode]
        if restarts is Restarts.SAME_STEP:
            info = infos.after_reset(info)
            if self._reads.shows_ends:
                restarts = Restarts.SAME_STEP_WITH_ENDS
        frames = self._pictures.frames(_picture_entries(observation, info))

        def arrays(results: Results) -> StepArrays:
            own = columns.reward, columns.total, *columns.ends
            return StepArrays(self._pictures.arrays(observation, info), own, results.mappings())

        return Step(
            results,
            columns=functools.partial(adapter.chosen_columns, columns),
            show=functools.partial(adapter.show, frames),
            restarts=restarts,
            arrays=arrays,
            next_results=functools.partial(_reset_results, adapter, observation, info),
        )

    def _step_and_reset(
        self,
        adapter: ArrayAdapter,
        returned: Returned,
        results: Callable[[], Results],
        columns: Columns,
        ended: Column,
    ) -> None:
        """Record a step that has two pictures for each `ended` env: a last and a first."""
        terminal = infos.final_observation(returned.info, returned.observation, ended)
        frames = self._pictures.frames_at_end(_picture_entries(terminal, returned.info))
        step = Step(
            results,
            columns=functools.partial(adapter.chosen_columns, columns),
            show=functools.partial(adapter.show, frames),
        )
        adapter.timeline.step(step)
        observation, info = returned.observation, infos.after_reset(returned.info)
        frames = self._pictures.frames(_picture_entries(observation, info))
        adapter.reset(frames, ended, _reset_results(adapter, observation, info))

    def _current(self) -> ArrayAdapter | None:
        """Return this env's adapter, unless the recording follows another env by now."""
        return self._adapter if self._adapter is self._recording.adapter else None

    def _follow(self, results: Entries) -> ArrayAdapter:
        """Make this the env that the recording follows, from its first results."""
        recording, simulator, observation = self._recording, self.simulator, results["observation"]
        self._pictures.choose(results)
        if recording.settings.counts_episodes:
            recording.problems.warn_once(self._outcomes.warning)
        mode = self._outcomes.mode
        recording.detach()
        is_known = self._pictures.renders and not callable(recording.render)
        sample = None if is_known and simulator.renders_each_env else self._pictures.frames(results)
        if recording.settings.replay:  # a state that cannot be read is an error at once
            self._pictures.images(results, [0])
        batch = Batch((), self._size, rate_of_env(simulator.env))
        batch = batch._replace(labels=labels_of(recording, simulator.base))
        if self._outcomes.is_mode_guessed:
            batch = batch._replace(wrong_guess_warning=_GUESSES[mode] + _SAY_HOW)
        if mode == "when told" and simulator.may_ignore_ends:
            batch = batch._replace(stepped_on_warning=_STEPPED_ON)
        adapter = ArrayAdapter(recording, batch, self._reads, sample, _is_on_device(observation))
        warn_of_averages(recording, simulator.base)
        recording.adapter = self._adapter = adapter
        self._watch = recording.close_when_collected(self._wrapper(), adapter)
        return adapter


def _picture_entries(observation: object, info: Entries) -> Entries:
    """Return what a camera's key or a state's may name."""
    if type(info) is dict:  # as is usual, and much quicker
        return info | {"observation": observation}
    return ChainMap({"observation": observation}, info)  # type: ignore[arg-type]


def _reset_results(adapter: ArrayAdapter, observation: object, info: Entries) -> Results:
    own = KeySource({"observation": observation}, Origin.STEP)
    return Results(adapter.selection, own, KeySource(info, Origin.INFO))


def _holds_tensors(observation: object) -> bool:
    if isinstance(observation, Mapping):
        return any(map(_holds_tensors, observation.values()))
    return isinstance(observation, torch.Tensor)


def _is_on_device(observation: object) -> bool:
    if isinstance(observation, Mapping):
        return any(map(_is_on_device, observation.values()))
    return isinstance(observation, torch.Tensor) and not observation.is_cpu
