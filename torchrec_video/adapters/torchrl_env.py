"""A live TorchRL env's hooks, turned into resets and steps whichever way the env resets itself."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.adapters import flags
from torchrec_video.adapters import torchrl_facts as facts
from torchrec_video.adapters.pictures import Renderer
from torchrec_video.adapters.rendering import EnvRender
from torchrec_video.adapters.selection import Selection
from torchrec_video.adapters.tensordicts import (
    EntrySource,
    EntryValues,
    Specs,
    changed_rows,
    flags_device,
)
from torchrec_video.adapters.torchrl_facts import Autoreset
from torchrec_video.adapters.torchrl_internals import hidden_step_mask
from torchrec_video.recording import Recording
from torchrec_video.step import Batch, Pictures, Reset, Step


class Hooks:
    """Passes each hook to the adapter of its env, and makes a new adapter for a new env."""

    def __init__(self, recording: Recording) -> None:
        self.specs = Specs()
        self.compiled_result: TensorDictBase | None = None
        self._recording = recording

    def run(self, hook: str, env: Any, *data: TensorDictBase | None) -> None:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "A Recorder cannot be captured into a CUDA graph, because a replay runs no Python "
                "and would record nothing. Capture only the policy, or use torch.compile(env.step)."
            )
        if hook in ("step", "reset"):
            self._recording.record(getattr(self, hook), env, *data)
        else:
            self._recording.calls.run(getattr(self, hook), env, *data)
        if hook == "step":
            self._recording.pace()

    def is_recorder(self, transform: Any) -> bool:
        return getattr(vars(transform).get("_handle"), "hooks", None) is self

    def before_reset(self, env: Any, request: TensorDictBase | None) -> None:
        if (adapter := self._adapter(env)) and adapter.fits(request := adapter.reshaped(request)):
            adapter.before_reset(request)

    def reset(self, env: Any, request: TensorDictBase | None, data: TensorDictBase) -> None:
        adapter = self._adapter(env)
        if not (adapter and adapter.fits(data)):
            adapter = self._follow(env, data)
        adapter.reset(adapter.reshaped(request), data)

    def before_step(self, env: Any, request: TensorDictBase) -> None:
        if adapter := self._adapter(env):
            adapter.before_step(request)

    def step(self, env: Any, before: TensorDictBase, after: TensorDictBase) -> None:
        adapter = self._adapter(env)
        if adapter is None and isinstance(self._recording.adapter, EnvAdapter):
            raise RuntimeError(
                "A Recorder and its clones follow one env at a time, and another env was reset "
                "since this one. Give each env a Recorder of its own."
            )
        (adapter or self._follow(env, after)).step(before, after)

    def after_step(self, env: Any, final: TensorDictBase) -> None:
        if adapter := self._adapter(env):
            adapter.after_step(adapter.reshaped(final))

    def _adapter(self, env: Any) -> EnvAdapter | None:
        adapter = self._recording.adapter
        return adapter if isinstance(adapter, EnvAdapter) and adapter.follows(env) else None

    def _follow(self, env: Any, data: TensorDictBase) -> EnvAdapter:
        self._recording.detach_adapter()
        self._recording.adapter = adapter = EnvAdapter(self._recording, self, env, data)
        return adapter


class _LastStep(NamedTuple):
    """A step's result, and its flags as the recorder saw them. Later transforms replace them."""

    after: TensorDictBase
    flags: flags.Flags  # held, so that no other tensor gets their ids
    fingerprint: Any
    selection: Selection
    moved: Tensor | None


class EnvAdapter:
    """Follows one env. Masks are over the chosen rows, and `None` means all of them."""

    def __init__(self, recording: Recording, hooks: Hooks, env: Any, data: TensorDictBase) -> None:
        settings, base = recording.settings, facts.base_of(env)
        self._selection = selection = Selection(data.batch_size, settings.envs)
        settings.check_open_clips(len(selection), len(settings.cameras))
        self._source: Renderer | EntrySource
        is_shared = facts.has_later_transforms(env, hooks.is_recorder)
        if settings.render:
            self._source = Renderer(EnvRender(settings.cameras, base, selection), len(selection))
        else:
            self._source = EntrySource(settings, data, len(selection), is_shared)
        self._mode = facts.autoreset_of(env)
        # Whether, on a terminal step, the env already shows the next episode's first picture.
        self._shows_next_episode = self._mode is Autoreset.NATIVE or (
            settings.render and self._mode is Autoreset.SAME_STEP
        )
        self._gives_terminal_pictures = (
            self._mode is Autoreset.SAME_STEP and facts.gives_terminal_pictures(env)
        )
        self._hooks = hooks
        self._prepared: str | None = None  # the hook whose "before" half has run
        self._step_mask: Tensor | None = None
        self._last: _LastStep | None = None
        # Under next-step autoreset: the rows that have ended, and the step that ended them.
        self._awaiting_reset: Tensor | None = None
        self._unfinished: Step | None = None

        fps = None if settings.fps or base is None else facts.steps_a_second(env, hooks.is_recorder)
        batch = Batch(selection.rows, flags_device(data), fps)
        self.capture = recording.make_capture(
            batch if settings.render else batch._replace(bounds=hooks.specs.bounds)
        )
        self._base = None if base is None else recording.close_when_collected(base, self)

    def follows(self, env: Any) -> bool:
        return env is None or self._base is None or self._base() is facts.base_of(env)

    def fits(self, data: TensorDictBase | None) -> bool:
        return data is None or data.batch_size == self._selection.batch_size

    def reshaped(self, data: Any) -> Any:
        """What comes from outside a later `BatchSizeTransform`, in the recorder's batch size."""
        size = self._selection.batch_size
        if self.fits(data) or data.batch_size.numel() != math.prod(size):
            return data
        return data.reshape(size)

    def before_reset(self, request: TensorDictBase | None) -> None:
        self._note_edits()
        if not self._is_pretend_reset(request):
            self.settle()
            self.capture.before_reset(flags.reset_mask(request, self._selection))
        self._prepared = "reset"

    def reset(self, request: TensorDictBase | None, data: TensorDictBase) -> None:
        if self._prepared != "reset":
            self.before_reset(request)
        self._prepared = None
        mask = flags.reset_mask(request, self._selection)
        if not self._is_pretend_reset(request):
            self._awaiting_reset = self._last = None
            values = EntryValues(self._selection, (data,))
            self.capture.reset(Reset(self._pictures(data, self._selection, mask), values, mask))
        elif step := self._unfinished:
            self._unfinished = step._replace(pictures=self._pictures(data, self._selection, mask))
            self.settle()

    def before_step(self, request: TensorDictBase) -> None:
        self._note_edits()
        self.settle()
        self._step_mask = request.get("_step", None)  # the env may remove it
        is_partial = self._step_mask is not None or not self.fits(request)
        if isinstance(self._source, Renderer) and not self.capture.is_recording:
            self._source.newest.clear()  # steps go by unseen, so these no longer stand in
        self.capture.before_step(may_repeat=is_partial or self._mode is not Autoreset.NONE)
        self._prepared = "step"

    def step(self, before: TensorDictBase, after: TensorDictBase) -> None:
        if self._prepared != "step":
            self.before_step(before)
        self._prepared = None
        selection, moved = self._stepped_rows(after)
        reward = outcome = None
        if self.capture.episodes:
            found = flags.done_flags(after)
            self._last = _LastStep(after, found, flags.fingerprint(found), selection, moved)
            reward = self._hooks.specs.reward(after, selection)
            outcome = flags.outcomes(found, selection)
        ended = self._reset_by_env(after, selection, moved, outcome)
        first, self._awaiting_reset = self._awaiting_reset, None
        is_rendered = isinstance(self._source, Renderer)
        withheld = None if is_rendered and self._mode is Autoreset.NEXT_STEP else ended
        if (
            ended is not None
            and self._gives_terminal_pictures
            and isinstance(self._source, EntrySource)
        ):
            withheld = self._source.blank_rows(after, selection, ended)
        step = Step(
            self._pictures(after, selection, moved, withheld, is_step=True),
            EntryValues(selection, (after, before)),
            reward,
            outcome,
            moved=changed_rows(moved, first),
            first=first,
            hides_ends=self._shows_next_episode,
        )
        if self._mode is Autoreset.NEXT_STEP:
            self._awaiting_reset = ended
            if withheld is not None:  # the reset that follows has the terminal pictures
                step.pictures.hold()
                self._unfinished = step
                return
        self.capture.add(step)
        if ended is not None and self._mode is not Autoreset.NEXT_STEP:
            shown = self._pictures(after, selection, ended) if self._shows_next_episode else None
            values = EntryValues(selection, (after,)) if self._mode is Autoreset.NATIVE else None
            self.capture.reset(Reset(shown, values, ended, automatic=True))

    def after_step(self, final: TensorDictBase) -> None:
        """`final` is the step's result after all transforms, those of outer envs too."""
        if self._unfinished or not self._read_later_flags(final):
            return
        if self._mode is Autoreset.NATIVE and (
            stats := self.capture.episodes
        ):  # no reset will come
            self.capture.close_ended()
            self.capture.reset(Reset(None, None, stats.outcome.bool(), automatic=True))
        else:
            self.capture.render_late_ends()

    def settle(self, is_cut: bool = True) -> None:
        if self._unfinished and not is_cut:
            return
        step, self._unfinished = self._unfinished, None
        if step:
            self.capture.add(step)
        final, self._hooks.compiled_result = self._hooks.compiled_result, None
        self._read_later_flags(self.reshaped(final))

    def _note_edits(self) -> None:
        if isinstance(self._source, EntrySource):
            self._source.note_edits()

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
        if (outcome := flags.outcomes(found, selection)) is not None:
            self.capture.end(outcome if moved is None else outcome * moved)
        return True

    def _pictures(
        self,
        data: TensorDictBase,
        selection: Selection,
        rows: Tensor | None,
        withheld: Tensor | None = None,
        is_step: bool = False,
    ) -> Pictures:
        if isinstance(self._source, Renderer):
            return self._source.pictures(rows, withheld)
        return self._source.pictures(data, selection, changed_rows(rows, withheld), is_step)

    def _stepped_rows(self, after: TensorDictBase) -> tuple[Selection, Tensor | None]:
        """Where the chosen rows are in `after`, and which of them took the step."""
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

    def _reset_by_env(
        self,
        after: TensorDictBase,
        selection: Selection,
        moved: Tensor | None,
        outcome: Tensor | None,
    ) -> Tensor | None:
        """The rows that have ended and that the env resets by itself, or `None` for no row."""
        if self._mode is Autoreset.NONE:
            return None
        ended = flags.any_done(after, selection) if outcome is None else outcome.bool()
        if ended is None or (ended.is_cpu and not ended.any()):
            return None
        return ended if moved is None else ended & moved

    def _is_pretend_reset(self, request: TensorDictBase | None) -> bool:
        """TorchRL leaves a next-step env alone unless all its sub-envs are reset."""
        if self._mode is not Autoreset.NEXT_STEP:
            return False
        everyone = flags.reset_mask(request, Selection(self._selection.batch_size))
        return everyone is not None and not everyone.all()
