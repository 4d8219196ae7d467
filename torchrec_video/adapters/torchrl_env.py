"""A live TorchRL env's hooks, turned into resets and steps whichever way the env resets itself."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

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
    changed_rows,
    flags_device,
)
from torchrec_video.adapters.torchrl_facts import Autoreset
from torchrec_video.adapters.torchrl_internals import hidden_step_mask
from torchrec_video.compose.camera import NamedCameras
from torchrec_video.recording import Recording
from torchrec_video.settings import Settings
from torchrec_video.step import Batch, Pictures, Reset, Step

if TYPE_CHECKING:
    from torchrec_video.adapters.hooks import Hooks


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
        cameras = _entry_cameras(settings, data)
        self._entries: EntrySource | None = None
        if cameras is not None:
            is_shared = facts.has_later_transforms(env, hooks.is_recorder)
            self._entries = EntrySource(settings, data, len(selection), is_shared, cameras)
        self._renderer: Renderer | None = None
        if settings.render:
            render = EnvRender(settings, base, selection, self._entries)
            self._renderer = Renderer(render, len(selection))
        self._mode = facts.autoreset_of(env)
        # Whether, on a terminal step, the env already shows the next episode's first picture.
        self._shows_next_episode = self._mode is Autoreset.NATIVE or (
            bool(settings.render) and self._mode is Autoreset.SAME_STEP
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
        batch = Batch(selection.rows, selection.batch_size, flags_device(data), fps)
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
            self.capture.reset(
                Reset(self._reset_pictures(data, self._selection, mask), values, mask)
            )
        elif step := self._unfinished:
            pictures = self._reset_pictures(data, self._selection, mask) or step.pictures
            self._unfinished = step._replace(pictures=pictures, withheld=None)
            self.settle()

    def before_step(self, request: TensorDictBase) -> None:
        self._note_edits()
        self.settle()
        self._step_mask = request.get("_step", None)  # the env may remove it
        is_partial = self._step_mask is not None or not self.fits(request)
        may_withhold = self._mode is not Autoreset.NONE
        if self._renderer and not self.capture.is_recording:
            self._renderer.newest.clear()  # steps go by unseen, so these no longer stand in
        elif (
            self._renderer
            and self._entries
            and self._entries.newest
            and (is_partial or may_withhold)
        ):
            self._entries.newest.hold()
        self.capture.before_step(is_partial, may_withhold)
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
        withheld = ended
        if ended is not None and self._gives_terminal_pictures and self._entries:
            withheld = self._entries.blank_rows(after, selection, ended)
        pictures: Pictures
        if self._entries:
            pictures = self._entries.pictures(after, selection, changed_rows(moved, withheld), True)
        if self._renderer:
            withheld = None if self._mode is Autoreset.NEXT_STEP else ended
            pictures = self._renderer.pictures(moved, withheld)
        values = EntryValues(selection, (after, before))
        step = Step(
            pictures, values, reward, outcome, moved, first, withheld, self._shows_next_episode
        )
        if self._mode is Autoreset.NEXT_STEP:
            self._awaiting_reset = ended
            if withheld is not None:  # the reset that follows has the terminal pictures
                step.pictures.hold()
                # Its pictures come in two parts, as those of a partial step do.
                everyone = torch.ones_like(withheld)
                self._unfinished = step._replace(moved=everyone if moved is None else moved)
                return
        self.capture.add(step)
        if ended is not None and self._mode is not Autoreset.NEXT_STEP:
            shown = (
                self._reset_pictures(after, selection, ended) if self._shows_next_episode else None
            )
            own = EntryValues(selection, (after,)) if self._mode is Autoreset.NATIVE else None
            self.capture.reset(Reset(shown, own, ended, automatic=True))

    def after_step(self, final: TensorDictBase) -> None:
        """`final` is the step's result after all transforms, those of outer envs too."""
        if self._unfinished or not self._read_later_flags(final):
            return
        # Under native autoreset no reset will come to end them.
        if self._mode is Autoreset.NATIVE and (stats := self.capture.episodes):
            self.capture.close_ended()
            self.capture.reset(
                Reset(None, None, torch.as_tensor(stats.outcome != 0), automatic=True)
            )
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
        if (outcome := flags.outcomes(found, selection)) is not None:
            self.capture.end(outcome if moved is None else outcome * moved)
        return True

    def _reset_pictures(
        self, data: TensorDictBase, selection: Selection, rows: Tensor | None
    ) -> Pictures | None:
        entries = self._entries and self._entries.pictures(data, selection, rows, is_step=False)
        return self._renderer.pictures(rows) if self._renderer else entries or None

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
        if self.capture.episodes:
            ended = None if outcome is None else outcome.bool()
        else:
            ended = flags.any_done(after, selection)
        if ended is None or (ended.is_cpu and not ended.any()):
            return None
        return ended if moved is None else ended & moved

    def _is_pretend_reset(self, request: TensorDictBase | None) -> bool:
        """TorchRL leaves a next-step env alone unless all its sub-envs are reset."""
        if self._mode is not Autoreset.NEXT_STEP:
            return False
        everyone = flags.reset_mask(request, Selection(self._selection.batch_size))
        return everyone is not None and not everyone.all()


def _entry_cameras(settings: Settings, data: TensorDictBase) -> NamedCameras | None:
    """The cameras to read from the TensorDict. A lone camera applies to what is rendered."""
    if not settings.render:
        return settings.cameras
    if len({camera.key for _, camera in settings.cameras}) < 2:
        return None
    keys = data.keys(True)
    return tuple(named for named in settings.cameras if named[1].key in keys) or None
