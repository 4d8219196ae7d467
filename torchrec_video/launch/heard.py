"""Hearing of the calls of a class's methods, and of its subclasses', without changing its type."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torchrec_video.launch.call import Call


class Listener(NamedTuple):
    """Who hears of the calls."""

    wants: Callable[[Any], bool]  # says whether of this object's
    hear: Callable[[Call], Any]  # runs the call, and returns its result


def listen(kind: type, names: Iterable[str], listener: Listener) -> None:
    """Have the listener run these methods of the class, unless some listener does already."""
    for name in names:
        method = next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), None)
        is_abstract = getattr(method, "__isabstractmethod__", False)
        if isinstance(method, types.FunctionType) and not is_abstract:
            if name not in vars(kind):
                method = _passing_on(kind, name, method)
            setattr(kind, name, _HeardMethod(name, method, listener))


def _passing_on(kind: Any, name: str, inherited: types.FunctionType) -> Any:
    """Return a method that calls the next class's, which in a subclass may be a mixin's sibling."""

    @functools.wraps(inherited)
    def method(self: object, /, *args: Any, **options: Any) -> Any:
        return getattr(super(kind, self), name)(*args, **options)

    return method


def for_each_subclass(base: Any, function: Callable[[type], None]) -> None:
    """Call the function with each subclass that exists, and with each one as it is defined."""
    own = vars(base).get("__init_subclass__")

    def init_subclass(kind: type, **options: Any) -> None:
        (own.__get__(None, kind) if own else super(base, kind).__init_subclass__)(**options)
        function(kind)

    base.__init_subclass__ = classmethod(init_subclass)
    waiting = type.__subclasses__(base)
    while waiting:
        function(kind := waiting.pop())
        waiting += type.__subclasses__(kind)


class _HeardMethod:
    """Takes a method's place in a class. Pickling that class by value gives the plain method."""

    def __init__(self, name: str, method: types.FunctionType, listener: Listener) -> None:
        self._name, self._method = name, method
        self._wants, self._hear = listener
        functools.update_wrapper(self, method, updated=())

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._method], 0)

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        if owner is not None and self._wants(owner):
            return types.MethodType(self, owner)
        return self._method.__get__(owner, kind)

    def __call__(self, owner: object, /, *args: Any, **options: Any) -> Any:
        call = Call(owner, self._name, self._method, args, options)
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_compiling():
            return sys.modules["torch"].compiler.disable(self._hear)(call)
        return self._hear(call)
