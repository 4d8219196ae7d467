"""Hearing of a call of an env's method just before it runs, such as a reset within a step."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

Listener = Callable[[Any], None]  # takes the env, and must not raise


def call_before(env: Any, name: str, listener: Listener) -> Callable[[], None]:
    """Only this one env changes, and its copies have no listeners. Returns what undoes it."""
    if not isinstance(hook := vars(env).get(name), _Hook):
        vars(env)[name] = hook = _Hook(env, name, hook)
    hook.listeners = [*hook.listeners, listener]
    return lambda: hook.remove(listener)


def call_before_while_alive(env: Any, name: str, method: Listener) -> None:
    """Likewise for a bound method, whose object the env does not keep alive."""
    weak = weakref.WeakMethod(method)

    def listener(env: Any) -> None:
        if alive := weak():
            alive(env)
        else:
            remove()

    remove = call_before(env, name, listener)


class _Hook:
    def __init__(self, env: Any, name: str, replaced: Callable[..., Any] | None) -> None:
        self._env, self._name, self._replaced = weakref.ref(env), name, replaced
        self.listeners: list[Listener] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, (self._env(), self._name, self._replaced)

    def __call__(self, *args: Any, **options: Any) -> Any:
        env = self._env()
        for listener in self.listeners:
            listener(env)
        if self._replaced is not None:
            return self._replaced(*args, **options)
        return getattr(type(env), self._name)(env, *args, **options)

    def remove(self, listener: Listener) -> None:
        self.listeners = [other for other in self.listeners if other is not listener]
        attributes = getattr(self._env(), "__dict__", {})
        if not self.listeners and attributes.get(self._name) is self:
            del attributes[self._name]
            if self._replaced is not None:
                attributes[self._name] = self._replaced
