"""Passing the steps of a TorchRL collector, or of an env's `rollout`, by their recorders."""

from __future__ import annotations

import functools
from typing import Any

from torchrl.envs import Compose, EnvBase, TransformedEnv

from torchrec_video.launch.call import Call
from torchrec_video.launch.recorders import Recorders
from torchrec_video.launch.role import Role

_STEPS = "step", "step_and_maybe_reset"
_PLAIN_MODULES = "torchrl.envs.common", "torchrl.envs.batched_envs"


def env_of(owner: Any) -> Any:
    return owner if isinstance(owner, EnvBase) else owner.env


def check_env(env: Any) -> None:
    """Raise if a transform around it would change it. That calls only `_step` and `_reset`."""
    names = *_STEPS, "reset", "maybe_reset"
    is_own = (getattr(env, name).__module__ not in _PLAIN_MODULES for name in names)
    if any(is_own) or vars(env).get("_compiled_step_and_maybe_reset"):
        raise TypeError(
            "its env is compiled or has a step or reset of its own, which recording from outside "
            "would skip. Append a Recorder to that env in the script."
        )


class TorchrlRoute:
    """A collector keeps its env, so its checkpoints stay the same. Only its calls go around."""

    def __init__(self, owner: Any, recorders: Recorders, role: Role) -> None:
        self.role = role
        self._recorders = recorders
        # For an env's own rollouts it is made anew each time, as it would keep that env alive.
        self._of_collector = None if isinstance(owner, EnvBase) else _Detour(owner.env, recorders)

    def close(self, in_background: bool) -> None:
        self._recorders.close(in_background)

    def run(self, call: Call) -> Any:
        detour = self._of_collector or _Detour(call.owner, self._recorders)
        if env_of(call.owner) is not detour.env:
            return call.run()
        own = vars(detour.env)
        methods = {name: functools.partial(detour.step, name) for name in _STEPS}
        try:
            own.update(methods, reset=detour.reset)
            return call.run()
        finally:
            for name in (*_STEPS, "reset"):
                own.pop(name, None)


class _Detour:
    """Takes an env's steps and resets through a `TransformedEnv` that has the recorders."""

    def __init__(self, env: Any, recorders: Recorders) -> None:
        self.env, self._recorders = env, recorders
        self._transforms: dict[object, Any] = {x: x.recorder.clone() for x in recorders.guards}
        for guard in recorders.guards:
            transform = self._transforms[guard]
            transform._eager_hook = functools.partial(guard.call, transform._eager_hook)
        self._recorded = TransformedEnv(env, Compose(*self._transforms.values()), auto_unwrap=False)
        self._is_after_reset = False

    def reset(self, tensordict: Any = None, **options: Any) -> Any:
        self._is_after_reset = tensordict is None or "_reset" not in tensordict.keys()  # noqa: SIM118
        return self._recorded.reset(tensordict, **options)

    def step(self, name: str, tensordict: Any) -> Any:
        for guard in self._recorders.before_step(self._is_after_reset):
            # What the policy saw stands for the reset that this recorder has missed.
            seen = tensordict.exclude(*self.env.action_keys)
            self._transforms[guard]._eager_hook("reset", None, seen)
        self._is_after_reset = False
        return getattr(self._recorded, name)(tensordict)
