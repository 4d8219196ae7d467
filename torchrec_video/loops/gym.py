"""The wrapper as one of Gymnasium's. Only `wrap` imports this."""

from __future__ import annotations

from typing import Any

import gymnasium

from torchrec_video.loops.wrapper import Wrapper

# It was renamed in Gymnasium 1.0.
_VECTOR_NAMES = vars(gymnasium.vector)
_VectorWrapper: Any = _VECTOR_NAMES.get("VectorWrapper") or _VECTOR_NAMES.get("VectorEnvWrapper")


class RecordedEnv(Wrapper, gymnasium.Wrapper):
    """A wrapper that records an env, and changes nothing that it returns."""

    def __init__(self, env: gymnasium.Env, recorder: object) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._attach(env, recorder)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """The env's own, so that `gymnasium.make(env.spec)` builds it without a recorder."""
        return self.env.spec

    def render(self, *args: Any, **options: Any) -> Any:
        return self.env.render(*args, **options)


class RecordedVectorEnv(Wrapper, _VectorWrapper):
    """A wrapper that records a vector env, and changes nothing that it returns."""

    def __init__(self, env: gymnasium.vector.VectorEnv, recorder: object) -> None:
        _VectorWrapper.__init__(self, env)
        self._attach(env, recorder)

    if hasattr(_VectorWrapper, "step_async"):
        step_async = Wrapper._step_async
        step_wait = Wrapper._step_wait

    def render(self, *args: Any, **options: Any) -> Any:
        return self.env.render(*args, **options)

    def __del__(self) -> None:
        """Do nothing. Gymnasium's own would close an env that the user may still hold."""
