"""A live TorchRL env's hooks, turned into resets and steps whichever way the env resets itself."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.compose.camera import NamedCameras
from torchrec_video.loops.env_facts import labels_of, warn_of_averages
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.loops.env_values import Ended
from torchrec_video.recording import Recording
from torchrec_video.simulators.families.torchrl import is_brax, note_brax_state
from torchrec_video.steps.masks import any_of, both, if_any
from torchrec_video.steps.pictures import Renderer
from torchrec_video.steps.results import EndedObservations, Results
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import (
    Batch,
    Columns,
    Ends,
    Pictures,
    Reset,
    RestartMasks,
    Restarts,
    Shown,
    Step,
    StepArrays,
    known_step,
)
from torchrec_video.threads.host_copy import Column
from torchrec_video.timeline.listener import Listener
from torchrec_video.timeline.settings import Settings
from torchrec_video.torchrl import facts, flags
from torchrec_video.torchrl.facts import Autoreset
from torchrec_video.torchrl.internals import check_version, hidden_step_mask
from torchrec_video.torchrl.rendering import EnvRender
from torchrec_video.torchrl.results import TensorDictResults
from torchrec_video.torchrl.tensordicts import (
    EntrySource,
    Specs,
    changed_rows,
)

_OWN = "reward", *Ends._fields
_RESTARTS = {
    Autoreset.NONE: Restarts.WHEN_TOLD,
    Autoreset.NATIVE: Restarts.SAME_STEP,
    Autoreset.SAME_STEP: Restarts.SAME_STEP,
    Autoreset.NEXT_STEP: Restarts.NEXT_STEP,
}
_ENDED_OBSERVATIONS = {
    Autoreset.NONE: EndedObservations.TERMINAL,
    Autoreset.NATIVE: EndedObservations.NEXT_EPISODE,
    Autoreset.SAME_STEP: EndedObservations.TERMINAL_OR_BLANK,
    Autoreset.NEXT_STEP: EndedObservations.TERMINAL_OR_BLANK,
}


class _Unfinished(NamedTuple):
    """Under next-step autoreset, a step whose terminal pictures come with the reset after it."""

    results: Results | None
    columns: Columns
    shown: Shown


class _LastStep(NamedTuple):
    """A step's result, and its flags as the recorder saw them. Later transforms replace them."""

    after: TensorDictBase
    flags: flags.Flags  # held, so that no other tensor gets their ids
    fingerprint: flags.Fingerprint
    selection: Selection
    moved: Column | None


class EnvAdapter:
    """Follows one env. Masks are over the chosen rows, and `None` means all of them."""

    def __init__(
        self,
        recording: Recording,
        listen: Callable[[Batch], Listener],
        specs: Specs,
        is_recorder: Callable[[object], bool],
        env: Any,
        data: TensorDictBase,
    ) -> None:
        check_version()
        self._recording = recording
        settings, base = recording.settings, facts.base_of(env)
        self._selection = selection = Selection(data.batch_size, settings.envs)
        settings.check_batch(len(selection))
        cameras = _entry_cameras(settings, data)
        self._entries: EntrySource | None = None
        if cameras is not None:
            is_shared = facts.has_later_transforms(env, is_recorder)
            self._entries = EntrySource(settings, data, len(selection), is_shared, cameras)
        self._mode = facts.autoreset_of(env)
        self._resets_in_step = self._mode in (Autoreset.NATIVE, Autoreset.SAME_STEP)
        # The env's collection is what closes a forgotten recorder.
        base_env, simulator = None if base is None else weakref.ref(base), facts.simulator_of(base)
        self._reads = EnvReads(recording, base_env, simulator, self._resets_in_step)
        self._restarts = _RESTARTS[self._mode]
        if self._reads.shows_ends:
            self._restarts = Restarts.SAME_STEP_WITH_ENDS
        self._ended_observations = _ENDED_OBSERVATIONS[self._mode]
        self._base_names: frozenset[str] = frozenset()  # those that a native autoreset overwrites
        if self._mode is Autoreset.NATIVE and base is not None:
            self._base_names = frozenset(base.full_observation_spec.keys())
        self._brax = base_env if recording.readings and is_brax(base) else None
        if self._brax:
            note_brax_state(base, data)
        self._renderer: Renderer | None = None
        if settings.render:
            render = EnvRender(recording, base, selection, self._entries, self._reads.states)
            self._renderer = Renderer(render, len(selection))
        # Whether, on a terminal step, the env already shows the next episode's first picture.
        self._shows_next_episode = self._mode is Autoreset.NATIVE or (
            bool(settings.render) and self._mode is Autoreset.SAME_STEP
        )
        self._gives_terminal_pictures = (
            self._mode is Autoreset.SAME_STEP and facts.gives_terminal_pictures(env)
        )
        self._specs = specs
        self._counts_episodes = settings.counts_episodes
        self._prepared: str | None = None  # the hook whose "before" half has run
        self._step_mask: Tensor | None = None
        self._last: _LastStep | None = None
        self._has_final_flags = False  # of the last step, as no later transform changed them
        self._unfinished: _Unfinished | None = None

        fps = None if settings.fps or base is None else facts.steps_a_second(env, is_recorder)
        batch = Batch(
            selection.rows, selection.batch_size, fps, labels=labels_of(recording, simulator)
        )
        warn_of_averages(recording, simulator)
        if not settings.render:
            batch = batch._replace(bounds=specs.bounds)
        self.timeline = listen(batch)
        self._outermost = (lambda: None) if env is None else weakref.ref(env)
        self._base = None if base is None else recording.close_when_collected(base, self)

    def follows(self, env: Any) -> bool:
        """Say whether this is the adapter of that env, or of one around the same base."""
        if env is None or self._base is None or self._outermost() is env:
            return True
        return self._base() is facts.base_of(env)

    def fits(self, data: TensorDictBase | None) -> bool:
        return data is None or data.batch_size == self._selection.batch_size

    def reshaped(self, data: Any) -> Any:
        """Return data from outside a later `BatchSizeTransform` in the recorder's batch size."""
        size = self._selection.batch_size
        if self.fits(data) or data.batch_size.numel() != math.prod(size):
            return data
        return data.reshape(size)

    def before_reset(self, request: TensorDictBase | None) -> None:
        self._note_edits()
        if not self._is_pretend_reset(request):
            self.settle()
            self.timeline.before_reset(flags.reset_mask(request, self._selection))
        self._prepared = "reset"

    def reset(self, request: TensorDictBase | None, data: TensorDictBase) -> None:
        if self._prepared != "reset":
            self.before_reset(request)
        self._prepared = None
        mask = flags.reset_mask(request, self._selection)
        if not self._is_pretend_reset(request):
            self._last = None
            self._reads.after_reset()
            if self._brax:
                everyones = None if request is None else request.get("_reset", None)
                note_brax_state(self._brax(), data, everyones)
            results = TensorDictResults(self._selection, data)
            self._reads.add_to_reset(results)
            pictures = self._reset_pictures(data, self._selection, mask)
            self.timeline.reset(Reset(pictures, results, mask))
        elif step := self._unfinished:
            pictures = self._reset_pictures(data, self._selection, mask) or step.shown.pictures
            self._unfinished = step._replace(shown=Shown(pictures))
            self.settle()

    def has_same_flags(self, final: TensorDictBase) -> bool:
        """Say whether the later transforms have left the last step's flags alone."""
        last = self._last
        self._has_final_flags = last is not None and (
            flags.fingerprint(flags.done_flags(final)) == last.fingerprint
        )
        return self._has_final_flags

    def prepare_plain_step(self, request: TensorDictBase) -> bool:
        """Do the work of `before_step` and say so, if all envs step and no late news can come."""
        if not self._has_final_flags or "_step" in flags.top_entries(request):
            return False
        if request.batch_size != self._selection.batch_size or self._reads.can_idle:
            return False
        if self._entries:
            self._entries.note_edits()
        self._step_mask, self._prepared = None, "step"
        if self._reads.needs_before_step:
            self._reads.before_step()
        return True

    def before_step(self, request: TensorDictBase, has_stepped: bool = False) -> None:
        self._note_edits()
        self.settle()
        self._step_mask = request.get("_step", None)  # the env may remove it
        is_partial = self._step_mask is not None or not self.fits(request)
        may_withhold = self._mode is not Autoreset.NONE
        if self._renderer and not self.timeline.is_recording:
            self._renderer.newest.clear()  # steps go by unseen, so these no longer stand in
        elif self._renderer and self._entries and (is_partial or may_withhold):
            self._entries.hold_newest()
        self.timeline.before_step(is_partial, may_withhold)
        self._prepared = "step"
        if self._reads.needs_before_step and not has_stepped:
            can_idle = self._reads.can_idle and not is_partial
            self._reads.before_step(can_idle and self.timeline.will_idle())

    def step(self, before: TensorDictBase, after: TensorDictBase) -> None:
        """Record a step from its input and its result."""
        if self._prepared != "step":
            self.before_step(before, has_stepped=True)
        self._prepared, self._has_final_flags = None, False
        if self._recording.notes and self._recording.take_notes():
            self._recording.problems.warn_once(
                "note() is for wrap and add. In TorchRL, have the policy write into the TensorDict."
            )
        if self._brax:
            note_brax_state(self._brax(), after, self._step_mask)
        selection, moved = self._stepped_rows(after)
        ended = functools.partial(flags.ended_envs, after) if self._resets_in_step else None
        self._reads.after_step(ended)
        found = None
        if self._counts_episodes or self._mode is not Autoreset.NONE:
            found = flags.done_flags(after)
        if found is not None and self._counts_episodes:
            self._last = _LastStep(after, found, flags.fingerprint(found), selection, moved)
        step = Step(
            results=functools.partial(self._results, before, after, selection, ended),
            columns=functools.partial(self._columns, after, found, selection, moved),
            show=functools.partial(self._show, after, selection, moved),
            restarts=self._restarts,
        )
        if self._mode is Autoreset.NEXT_STEP:
            self._step_or_await_pictures(step)
            return
        if self._mode is Autoreset.NATIVE:
            step.next_results = functools.partial(TensorDictResults, selection, after, before)
        if moved is None and self._mode is not Autoreset.SAME_STEP:
            step.arrays = self._arrays
        self.timeline.step(step)

    def _results(
        self,
        before: TensorDictBase,
        after: TensorDictBase,
        selection: Selection,
        ended: Ended | None,
    ) -> Results:
        results = TensorDictResults(selection, after, before)
        results.ended_observations = self._ended_observations
        if self._base_names:
            results.base_names, results.find_reset = self._base_names, ended
        if selection.is_whole_batch:
            self._reads.add_to_step(results, ended)
        return results

    def _columns(
        self,
        after: TensorDictBase,
        found: flags.Flags | None,
        selection: Selection,
        moved: Column | None,
    ) -> Columns:
        if found is None:
            return Columns(moved=moved)
        reward = self._specs.reward(after, selection) if self._counts_episodes else None
        return Columns(reward, flags.ends(found, selection), moved=moved)

    def _show(
        self, after: TensorDictBase, selection: Selection, moved: Column | None, masks: RestartMasks
    ) -> Shown:
        pictures: Pictures
        withheld = masks.within_step
        if self._entries:
            if withheld is not None and self._gives_terminal_pictures:
                withheld = self._entries.blank_rows(after, selection, withheld)
            changed = changed_rows(moved, withheld)
            pictures = self._entries.pictures(after, selection, changed, is_step=True)
        if self._renderer:
            withheld = masks.withheld
            pictures = self._renderer.pictures(moved, withheld)
        if masks.within_step is None or not self._shows_next_episode:
            return Shown(pictures, withheld)
        first = functools.partial(self._reset_pictures, after, selection, masks.within_step)
        return Shown(pictures, withheld, first)

    def _arrays(self, results: Results) -> StepArrays:
        pictures = None
        if self._entries and not self._renderer:
            pictures = self._entries.tensors
        mappings = results.mappings()
        after = mappings[-2]  # the step's input comes last
        return StepArrays(pictures, tuple(map(after.get, _OWN)), mappings)

    def _step_or_await_pictures(self, step: Step) -> None:
        """Pass on a step under next-step autoreset, unless a reset will bring its pictures."""
        results, columns = step.results(), step.columns()
        ended = any_of(columns.ends)
        if ended is not None and columns.moved is not None:
            ended = if_any(both(ended, columns.moved))
        shown = step.show(RestartMasks(within_step=ended))
        if shown.withheld is None:
            self.timeline.step(known_step(results, columns, shown, Restarts.NEXT_STEP))
            return
        shown.pictures.hold()
        # A later transform may edit the flags, but the env will not restart those that it ends.
        columns = columns._replace(ends=Ends(*(any_of([flag]) for flag in columns.ends)))
        if columns.moved is None:  # its pictures come in two parts, as those of a partial step do
            columns = columns._replace(moved=shown.withheld | True)
        self._unfinished = _Unfinished(results, columns, shown)

    def after_step(self, final: TensorDictBase) -> None:
        """Take in the step's result after all transforms, those of outer envs too."""
        if self._unfinished or not self._read_later_flags(final):
            return
        # The env may be closed before it is heard from again, so render what an end needs.
        self.timeline.close_ended(only_to_render=self._mode is not Autoreset.NATIVE)
        if self._mode is Autoreset.NATIVE:  # no reset will come to end them
            self.timeline.reset(Reset(None, None, automatic=True))

    def settle(self, is_cut: bool = True) -> None:
        """Pass on a step that waits for its pictures, and any late flags of the last one."""
        if self._unfinished and not is_cut:
            return
        step, self._unfinished = self._unfinished, None
        if step:
            self.timeline.step(known_step(*step, Restarts.NEXT_STEP))
        final, self._specs.compiled_result = self._specs.compiled_result, None
        if self._last is not None:
            self._read_later_flags(self.reshaped(final))

    def remove_hooks(self) -> None:
        self._reads.remove_hooks()

    def _note_edits(self) -> None:
        if self._entries:
            self._entries.note_edits()

    def _read_later_flags(self, final: TensorDictBase | None = None) -> bool:
        """End the episodes that a later transform, such as a `StepCounter`, has ended."""
        if self._last is None:
            return False
        after, _, seen, selection, moved = self._last
        if final is not None and final.batch_size == after.batch_size:
            after = final
        found = flags.done_flags(after)
        if (fingerprint := flags.fingerprint(found)) == seen:
            return False
        self._last = _LastStep(after, found, fingerprint, selection, moved)
        ends = flags.ends(found, selection)
        if any(if_any(mask) is not None for mask in ends):
            self.timeline.end(ends, moved)
        return True

    def _reset_pictures(
        self, data: TensorDictBase, selection: Selection, rows: Column | None
    ) -> Pictures | None:
        pictures: Pictures | None = None
        if self._entries:
            pictures = self._entries.pictures(data, selection, rows, is_step=False)
        if self._renderer:
            pictures = self._renderer.pictures(rows)
        return pictures

    def _stepped_rows(self, after: TensorDictBase) -> tuple[Selection, Column | None]:
        """Return where the chosen rows are in `after`, and which of them took the step."""
        selection, mask = self._selection, self._step_mask
        if self.fits(after):
            return selection, None if mask is None else selection.flags(mask)
        mask = hidden_step_mask()
        if mask is None or mask.shape != selection.batch_size:
            raise ValueError(
                f"The batch size changed from {list(selection.batch_size)} to "
                f"{list(after.batch_size)} between steps. Reset the env at the new size first."
            )
        return selection.among(mask), selection.flags(mask)

    def _is_pretend_reset(self, request: TensorDictBase | None) -> bool:
        """Say whether TorchRL skips this reset, as it does a partial one of a next-step env."""
        if self._mode is not Autoreset.NEXT_STEP:
            return False
        everyone = flags.reset_mask(request, Selection(self._selection.batch_size))
        return everyone is not None and not everyone.all()


def _entry_cameras(settings: Settings, data: TensorDictBase) -> NamedCameras | None:
    """Return the cameras to read from the TensorDict. A lone one applies to what is rendered."""
    if not settings.render:
        return settings.cameras
    if len({camera.key for _, camera in settings.cameras}) < 2:
        return None
    keys = data.keys(True)
    return tuple(named for named in settings.cameras if named[1].key in keys) or None
