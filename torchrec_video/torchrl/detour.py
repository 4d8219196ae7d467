"""Recording a TorchRL env from outside, while its script keeps the env that it built."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tensordict import TensorDictBase
from torchrl.envs import Compose, EnvBase, TransformedEnv

_STEPS = "step", "step_and_maybe_reset"
_PLAIN_MODULES = "torchrl.envs.common", "torchrl.envs.batched_envs"


def env_of(owner: Any) -> EnvBase:
    """Return an env itself, or a collector's."""
    return owner if isinstance(owner, EnvBase) else owner.env


def check_env(env: EnvBase) -> None:
    """Raise if a transform around it would change it. That calls only `_step` and `_reset`."""
    names = *_STEPS, "reset", "maybe_reset"
    is_own = (getattr(env, name).__module__ not in _PLAIN_MODULES for name in names)
    if any(is_own) or vars(env).get("_compiled_step_and_maybe_reset"):
        raise TypeError(
            "its env is compiled or has a step or reset of its own, which recording from outside "
            "would skip. Append a Recorder to that env in the script."
        )


class Detour:
    """Takes an env's steps and resets through a `TransformedEnv` that has the recorders."""

    def __init__(
        self,
        env: EnvBase,
        transforms: Mapping[Any, Any],
        before_step: Callable[[bool], Iterable[Any]],
    ) -> None:
        """Wrap the env.

        Args:
            transforms: The recorders, by any key.
            before_step: Hears whether a full reset came last, and returns the keys of the
                recorders that have missed it.
        """
        self.env, self._transforms, self._before_step = env, transforms, before_step
        self._recorded = TransformedEnv(env, Compose(*transforms.values()), auto_unwrap=False)
        self._is_after_reset = False

    def run(self, function: Callable[[], Any]) -> Any:
        """Call it, and take the env's steps and resets for as long as it lasts."""
        own = vars(self.env)
        methods = {name: functools.partial(self._step, name) for name in _STEPS}
        try:
            own.update(methods, reset=self._reset)
            return function()
        finally:
            for name in (*_STEPS, "reset"):
                own.pop(name, None)

    def _reset(self, tensordict: TensorDictBase | None = None, **options: Any) -> TensorDictBase:
        self._is_after_reset = tensordict is None or "_reset" not in tensordict.keys()  # noqa: SIM118
        return self._recorded.reset(tensordict, **options)

    def _step(self, name: str, tensordict: TensorDictBase) -> Any:
        for key in self._before_step(self._is_after_reset):
            # What the policy saw stands for the reset that this recorder has missed.
            seen = tensordict.exclude(*self.env.action_keys)
            self._transforms[key]._eager_hook("reset", None, seen)
        self._is_after_reset = False
        return getattr(self._recorded, name)(tensordict)
