"""Passing a transform's hooks to the adapter of the env that they come from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from tensordict import TensorDictBase
from torchrl.envs import AsyncEnvPool

from torchrec_video.recording import Recording
from torchrec_video.steps.step import Batch
from torchrec_video.timeline.listener import Listener
from torchrec_video.torchrl.env import EnvAdapter
from torchrec_video.torchrl.facts import base_of
from torchrec_video.torchrl.tensordicts import Specs


class Hooks:
    """Passes each hook to the adapter of its env, and makes a new adapter for a new env."""

    def __init__(self, recording: Recording, listen: Callable[[Batch], Listener] | None) -> None:
        """Serve a recording. With `listen`, the steps go there and not to a timeline."""
        self.specs = Specs()
        self._listen = listen
        self._recording = recording

    def run(self, hook: str, env: Any, *data: TensorDictBase | None) -> None:
        if hook == "step":
            self._recording.record_step(self.step, env, *data)
        elif hook == "reset":
            self._recording.turns.record(self.reset, env, *data)
        else:
            self._recording.turns.prepare(getattr(self, hook), env, *data)

    def can_skip(self, hook: str, data: Any) -> bool:
        """Say whether the hook has nothing to tell, as is usual between two steps of a block."""
        adapter = self._recording.adapter
        if type(adapter) is not EnvAdapter or not adapter.timeline.is_quiet:
            return False
        if hook == "after_step":
            return adapter.has_same_flags(data)
        return hook == "before_step" and adapter.prepare_plain_step(data)

    def is_recorder(self, transform: Any) -> bool:
        return getattr(vars(transform).get("_handle"), "recording", None) is self._recording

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
        recording = self._recording
        if self._listen is None:
            recording.detach()
        listen = self._listen or recording.follow
        recording.adapter = adapter = EnvAdapter(
            recording, listen, self.specs, self.is_recorder, env, data
        )
        return adapter


def refuse_async_steps(env: Any) -> None:
    """Make an `AsyncEnvPool`'s async steps raise, as they would go past all transforms."""
    if env is not None and isinstance(base_of(env), AsyncEnvPool):
        for name in ("async_step_send", "async_step_and_maybe_reset_send"):
            vars(env)[name] = _refuse


def _refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise RuntimeError(
        "An AsyncEnvPool's async steps skip the transforms around it, so this Recorder would see "
        "none. Append a Recorder inside the function that makes each env, or use step or rollout."
    )
