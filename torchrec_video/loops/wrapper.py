"""What `wrap` returns: the env, with its resets and steps passing by a recorder."""

from __future__ import annotations

import weakref
from typing import Any, NoReturn

from torchrec_video.loops.simulator import ADD_CALL
from torchrec_video.loops.wrapped import WrappedEnv
from torchrec_video.simulators.layers import RECORDED_ENV


class Wrapper:
    """The base of all wrappers. It passes on every argument, attribute and result unchanged."""

    _wrapped: WrappedEnv
    _recorded_env: Any

    def _attach(self, env: object, recorder: object) -> None:
        vars(self)[RECORDED_ENV] = env
        # The reference is weak, as the wrapper's collection is what closes a forgotten recorder.
        vars(self)["_wrapped"] = WrappedEnv(lambda: env, recorder, weakref.ref(self))

    def __reduce_ex__(self, protocol: object) -> tuple[type[Wrapper], tuple[object, object]]:
        return type(self), (self._recorded_env, self._wrapped.recorder)

    def reset(self, *args: Any, **options: Any) -> Any:
        mask = self._wrapped.before_reset(args, options)
        result = self._recorded_env.reset(*args, **options)
        self._wrapped.reset(result, mask)
        return result

    def step(self, *args: Any, **options: Any) -> Any:
        self._wrapped.before_step()
        result = self._recorded_env.step(*args, **options)
        action = args[0] if args else next(iter(options.values()), None)  # by any name
        self._wrapped.step(result, action)
        return result

    def close(self, *args: Any, **options: Any) -> Any:
        try:
            self._wrapped.recorder.close()
        finally:
            self._wrapped.remove_hooks()
            close = getattr(self._recorded_env, "close", None)
            result = None
            if close is not None:
                result = close(*args, **options)
        return result

    def _step_async(self, actions: object) -> Any:
        self._wrapped.before_step()
        vars(self)["_actions"] = actions
        return self._recorded_env.step_async(actions)

    def _step_wait(self, *args: Any, **options: Any) -> Any:
        result = self._recorded_env.step_wait(*args, **options)
        self._wrapped.step(result, vars(self).pop("_actions", None))
        return result

    def __getattr__(self, name: str) -> Any:
        if (owner := self._owner_of(name)) is None:
            raise AttributeError(f"The wrapped env has no attribute {name!r}")
        if name in ("step_async", "step_wait") and owner is self._recorded_env:
            return getattr(self, f"_{name}")
        if name in ("send", "recv", "xla") and "envpool" in self._wrapped.simulator.kinds:
            return _refuse
        return getattr(owner, name)

    def __setattr__(self, name: str, value: object) -> None:
        is_own = name in vars(self) or hasattr(type(self), name)
        if is_own or (owner := self._owner_of(name)) is None:
            object.__setattr__(self, name, value)
        else:
            setattr(owner, name, value)

    def _owner_of(self, name: str) -> object | None:
        """Return the outermost layer of the env that has this attribute, if any does."""
        if "_wrapped" not in vars(self) or name.startswith("__"):
            return None
        layers = self._wrapped.simulator.layers
        return next((layer for layer in layers if hasattr(layer, name)), None)


class RecordedSimulator(Wrapper):
    """The wrapper for an env whose library has no class for wrappers.

    It passes for the env's own class, which that env's wrappers and runners may check.
    """

    def __init__(self, env: object, recorder: object) -> None:
        self._attach(env, recorder)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._recorded_env.__class__

    def __repr__(self) -> str:
        return f"<Recorded {self._recorded_env!r}>"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._recorded_env)

    def __enter__(self) -> RecordedSimulator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _refuse(*args: object, **options: object) -> NoReturn:
    raise TypeError(f"wrap follows step(), and would miss these steps. {ADD_CALL}")
