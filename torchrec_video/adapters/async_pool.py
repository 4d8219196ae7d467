"""Refusing the calls of an `AsyncEnvPool` that would go around the recorder."""

from __future__ import annotations

from typing import Any, NoReturn

from torchrl.envs import AsyncEnvPool

from torchrec_video.adapters.torchrl_facts import base_of


def refuse_async_steps(env: Any) -> None:
    """A `TransformedEnv` forwards them straight to the pool, past all its transforms."""
    if env is not None and isinstance(base_of(env), AsyncEnvPool):
        for name in ("async_step_send", "async_step_and_maybe_reset_send"):
            vars(env)[name] = _refuse


def _refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise RuntimeError(
        "An AsyncEnvPool's async steps skip the transforms around it, so this Recorder would see "
        "none. Append a Recorder inside the function that makes each env, or use step or rollout."
    )
