"""The recorder as a TorchRL transform. `recorder_base.py` makes this the base of `Recorder`."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.envs import Transform
from torchrl.record import VideoRecorder

from torchrec_video.handle import Handle
from torchrec_video.torchrl.compiled import CompiledHooks
from torchrec_video.torchrl.hooks import Hooks, refuse_async_steps


class RecordingTransform(VideoRecorder):
    """Passes TorchRL's hooks to a recording, and changes nothing in the env.

    It is TorchRL's `VideoRecorder` by type, because scripts find their recorder that way.
    """

    _handle: Handle  # TorchRL clones transforms all the time, and clones share it

    def _set_up_transform(self) -> None:
        """Add what a transform needs. The recorder may be older than TorchRL's import."""
        for name, value in vars(Transform()).items():
            self.__dict__.setdefault(name, value)
        handle = self._handle
        if handle.hooks is None:
            hooks = Hooks(handle.recording, handle.listen)
            handle.hooks = CompiledHooks(hooks, handle.recording.settings)

    def set_container(self, container: Any) -> None:
        super().set_container(container)
        refuse_async_steps(self._env())

    def transform_output_spec(self, output_spec: Any) -> Any:
        # The specs at this point of the chain. Asking `parent` for them can reset the env.
        self._hooks.eager.specs.output_spec = output_spec
        if (env := self._env()) is not None:
            self._hooks.env = weakref.ref(env)
        return output_spec.clone()

    @property
    def _hooks(self) -> CompiledHooks:
        return self._handle.hooks

    def _check_batched_worker_compat(self) -> None:
        """TorchRL warns that frames pile up in a worker. These stream, and are finished there."""

    def _hook(self, name: str, *data: TensorDictBase | None) -> None:
        if torch.compiler.is_compiling():
            self._hooks.trace(self._eager_hook, name, data)
        else:
            self._eager_hook(name, *data)

    def _eager_hook(self, name: str, *data: TensorDictBase | None) -> None:
        hooks = self._handle.hooks.eager
        if name == "step" or not hooks.can_skip(name, data[0]):
            hooks.run(name, self._env(), *data)

    def _env(self) -> Any:
        try:
            return self.container
        except ValueError:  # a Compose that is in no env
            return None

    def _reset_env_preprocess(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        self._hook("before_reset", tensordict)
        return tensordict

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._hook("reset", tensordict, tensordict_reset)
        return tensordict_reset

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._hook("before_step", tensordict)
        return tensordict

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        self._hook("step", tensordict, next_tensordict)
        return next_tensordict

    def _post_step_mdp_hooks(
        self, tensordict: TensorDictBase, tensordict_: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        if self._handle.recording.settings.counts_episodes:
            self._hook("after_step", tensordict.get("next"))
        return tensordict, tensordict_
