"""What `Recorder` and `VideoRecorder` share: TorchRL's hooks, and closing."""

from __future__ import annotations

import weakref
from typing import Any, TypeVar

import torch
from tensordict import TensorDictBase
from torchrl.envs import Transform
from torchrl.record import VideoRecorder

from torchrec_video.recording import Recording, Stats
from torchrec_video.torchrl.compiled import CompiledHooks
from torchrec_video.torchrl.drop_in import DropIn
from torchrec_video.torchrl.hooks import Hooks, refuse_async_steps

Self = TypeVar("Self")


class Handle:
    """The one member that a recorder shares with its clones.

    When the last clone is garbage-collected so is this, which finishes the open clips. The
    `Recording` could not tell, because its exit hook keeps it alive.
    """

    def __init__(self, recording: Recording, drop_in: DropIn | None = None) -> None:
        self.recording, self.drop_in = recording, drop_in
        self.hooks = Hooks(recording, drop_in.listen if drop_in else None)
        self.compiled = CompiledHooks(self.hooks, recording.settings)
        weakref.finalize(self, recording.close_collected).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.recording, self.drop_in)


class RecordingTransform(VideoRecorder):
    """It is TorchRL's `VideoRecorder` by type, because scripts find their recorder that way."""

    def __init__(self, handle: Handle) -> None:
        Transform.__init__(self)
        # TorchRL clones transforms all the time, and clones share this one member.
        self._handle = handle

    @property
    def stats(self) -> Stats:
        """So far: `clips`, `frames`, `seconds_waited`, `events`, `events_missed`, `counts`."""
        return self._recording.stats()

    def flush(self) -> None:
        """Wait until the queued frames are encoded and the ended clips delivered. It ends none.

        An open clip's newest frame is not queued while it may still get a border or the policy's
        values.
        """
        self._recording.flush()

    def close(self) -> None:
        """Finish all clips and free the threads and buffers. A later step starts a new clip."""
        self._recording.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        settings = self._recording.settings
        places = [str(p) if hasattr(p, "__fspath__") else type(p).__name__ for p in settings.places]
        return f"{type(self).__name__}(to={places}, tag={settings.tag!r})"

    def set_container(self, container: Any) -> None:
        super().set_container(container)
        refuse_async_steps(self._env())

    def transform_output_spec(self, output_spec: Any) -> Any:
        # The specs at this point of the chain. Asking `parent` for them can reset the env.
        self._handle.hooks.specs.output_spec = output_spec
        if (env := self._env()) is not None:
            self._handle.compiled.env = weakref.ref(env)
        return output_spec.clone()

    @property
    def _recording(self) -> Recording:
        return self._handle.recording

    def _check_batched_worker_compat(self) -> None:
        """TorchRL warns that frames pile up in a worker. These stream, and are finished there."""

    def _hook(self, name: str, *data: TensorDictBase | None) -> None:
        if torch.compiler.is_compiling():
            self._handle.compiled.trace(self._eager_hook, name, data)
        else:
            self._eager_hook(name, *data)

    def _eager_hook(self, name: str, *data: TensorDictBase | None) -> None:
        hooks = self._handle.hooks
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
        if self._recording.settings.counts_episodes:
            self._hook("after_step", tensordict.get("next"))
        return tensordict, tensordict_

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        steps, episodes = self._recording.counters()
        destination[f"{prefix}counters"] = torch.tensor([steps, *episodes], device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        # A checkpoint from before the recorder was added has no counters, and still loads.
        if (counters := state_dict.get(f"{prefix}counters")) is not None:
            steps, *episodes = counters.tolist()
            self._recording.restore(steps, episodes)
