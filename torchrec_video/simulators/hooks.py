"""Hearing of a call of an env's method just before it runs, such as a reset within a step."""

from __future__ import annotations

import operator
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

Listener = Callable[[Any], None]  # takes the env, and must not raise
Undo = Callable[[], None]
_lock = threading.RLock()  # the garbage collector may undo a hook on any thread


def call_before(env: object, name: str, listener: Listener) -> Undo:
    """Call `listener` before each call of this env's method, and return what undoes that.

    The hook sits where the method is, which is usually a class. So the env's own attributes stay as
    they are, and its copies and all other envs get the plain method.
    """
    owner = next(x for x in (env, *type(env).__mro__) if name in getattr(x, "__dict__", ()))
    with _lock:
        hook = vars(owner)[name]
        if not isinstance(hook, _Hook):
            hook = _Hook(owner, name)
        undo = weakref.finalize(env, hook.remove, id(env), listener)
        undo.atexit = False
        hook.add(id(env), listener)
    return undo


def call_before_while_alive(env: object, name: str, method: Listener) -> Undo:
    """Call a bound method before each call of the env's, until its own object is collected."""
    weak = weakref.WeakMethod(method, lambda _: undo())

    def listener(env: object) -> None:
        if alive := weak():
            alive(env)

    undo = call_before(env, name, listener)
    return undo


class _Hook:
    """Takes the place of a method in a class, or of a function that one env has as its own."""

    def __init__(self, owner: object, name: str) -> None:
        self._owner = weakref.ref(owner)
        self._name = name
        self._method = vars(owner)[name]
        self._listeners: dict[int, list[Listener]] = {}  # by the env's id
        self.__name__ = name  # a bound method is pickled by it

    def __reduce__(self) -> tuple[object, ...]:
        return operator.getitem, ([self._method], 0)  # a copy has just the method

    def __get__(self, env: object, kind: type | None = None) -> object:
        if id(env) in self._listeners:
            return types.MethodType(self, env)
        return self._method.__get__(env, kind)

    def __call__(self, *args: object, **options: object) -> object:
        env = self._owner()
        method = self._method
        if isinstance(env, type):  # the hook sits in a class, so the env is the first argument
            env, args = args[0], args[1:]
            method = method.__get__(env, type(env))
        for listener in self._listeners.get(id(env), ()):
            listener(env)
        return method(*args, **options)

    def add(self, env_id: int, listener: Listener) -> None:
        """Add a listener for one env, and take the method's place."""
        self._listeners[env_id] = [*self._listeners.get(env_id, ()), listener]
        setattr(self._owner(), self._name, self)

    def remove(self, env_id: int, listener: Listener) -> None:
        """Remove a listener. After the last one, put the method back unless it was replaced."""
        with _lock:
            if others := [x for x in self._listeners.pop(env_id) if x is not listener]:
                self._listeners[env_id] = others
            owner = self._owner()
            if not self._listeners and getattr(owner, "__dict__", {}).get(self._name) is self:
                setattr(owner, self._name, self._method)
