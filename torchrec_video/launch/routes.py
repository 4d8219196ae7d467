"""Passing a batch's calls by its recorders, as `wrap` or the transform would."""

from __future__ import annotations

import functools
import shlex
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torchrec_video.launch import job
from torchrec_video.launch.call import Call, Route
from torchrec_video.launch.choice import recorders_for
from torchrec_video.launch.guard import Guard, close_all
from torchrec_video.launch.restart import StepsFile, go_on_after_restart
from torchrec_video.loops.wrapped import WrappedEnv

_ANNOUNCED_BATCHES = 8  # a script may build a new one for each evaluation
_COLLECTORS_CALLS = "step_and_maybe_reset", "reset"
_PLAIN_MODULES = "torchrl.envs.common", "torchrl.envs.batched_envs"


def attach(
    owner: Any,
    number: int,
    reset: tuple[Call, Any] | None,
    is_training: Callable[[], bool],
    is_late: bool,
) -> Route | None:
    """Give a batch its recorders.

    `reset` is the one before the first step, with its result. With `is_late`, steps have gone by.
    """
    is_collector = hasattr(type(owner), "rollout")
    env = owner.env if is_collector else owner
    if is_collector:
        _check_that_a_transform_changes_nothing(env)
    guards = [Guard(recorder) for recorder in recorders_for(env, number)]
    if not guards:
        return None
    for guard in guards:
        guard.recorder._recording.wants_last_steps = is_training
        guard.recorder._recording.has_missed_steps = is_late
    if number <= _ANNOUNCED_BATCHES:
        _announce(env, guards, env.batch_size.numel() if is_collector else env.num_envs)
    steps_file = go_on_after_restart([guard.recorder._recording for guard in guards], number)
    route = _CollectorRoute(env, guards) if is_collector else _BatchRoute(env, guards, reset)
    return route if steps_file is None else _SavingSteps(route, steps_file)


def _check_that_a_transform_changes_nothing(env: Any) -> None:
    """A `TransformedEnv` calls only the `_step` and `_reset` of the env inside it."""
    names = *_COLLECTORS_CALLS, "step", "maybe_reset"
    is_own = (getattr(env, name).__module__ not in _PLAIN_MODULES for name in names)
    if any(is_own) or vars(env).get("_compiled_step_and_maybe_reset"):
        raise TypeError(
            "its env is compiled or has a step or reset of its own, which recording from outside "
            "would skip. Append a Recorder to that env in the script."
        )


def _announce(env: Any, guards: list[Guard], count: int) -> None:
    settings = [guard.recorder._recording.settings for guard in guards]
    tags = " and ".join(repr(own.tag) for own in settings)
    folders = dict.fromkeys(str(x) for own in settings for x in own.places if isinstance(x, Path))
    watch = f" To watch: torchrec-video serve {shlex.join(folders)}" if folders else ""
    job.say_once(f"records {type(env).__name__}, a batch of {count:,}, as {tags}.{watch}")


class _SavingSteps(NamedTuple):
    route: Route
    file: StepsFile

    def close(self, in_background: bool) -> None:
        self.file.close()
        self.route.close(in_background)

    def run(self, call: Call) -> Any:
        self.file.save_if_due()
        return self.route.run(call)


class _BatchRoute:
    def __init__(self, env: Any, guards: list[Guard], reset: tuple[Call, Any] | None) -> None:
        self._guards, weak = guards, weakref.ref(env)
        self._wrapped = [(x, WrappedEnv(weak, x.recorder, weak)) for x in guards]
        self._action: Any = None
        for _, wrapped in self._wrapped:
            wrapped.stop_watching_for_bypass()
        if reset:
            call, result = reset
            self.run(call._replace(method=lambda *_, **__: result))

    def close(self, in_background: bool) -> None:
        for guard, wrapped in self._wrapped:
            if wrapped.simulator.env is not None:
                guard.call(wrapped.remove_hooks)
        close_all(self._guards, in_background=in_background)

    def run(self, call: Call) -> Any:
        if call.name == "close":
            return call.run()
        if call.name == "reset":
            return self._reset(call)
        if call.name != "step_wait":
            self._action = next(iter([*call.args, *call.options.values()]), None)
            for guard, wrapped in self._wrapped:
                guard.call(wrapped.before_step)
        result = call.run()
        if call.name != "step_async":
            for guard, wrapped in self._wrapped:
                guard.call(wrapped.step, result, self._action)
        return result

    def _reset(self, call: Call) -> Any:
        masks = [guard.call(x.before_reset, call.args, call.options) for guard, x in self._wrapped]
        result = call.run()
        for (guard, wrapped), mask in zip(self._wrapped, masks, strict=True):
            guard.call(wrapped.reset, result, mask)
        return result


class _CollectorRoute:
    """The collector keeps its env, so its checkpoints stay the same. Only its calls go around."""

    def __init__(self, env: Any, guards: list[Guard]) -> None:
        from torchrl.envs import Compose, TransformedEnv

        self._guards = guards
        for guard in guards:
            recorder: Any = guard.recorder
            recorder._eager_hook = functools.partial(guard.call, recorder._eager_hook)
        transforms = Compose(*(guard.recorder for guard in guards))
        self._env, self._recorded = env, TransformedEnv(env, transforms, auto_unwrap=False)

    def close(self, in_background: bool) -> None:
        close_all(self._guards, in_background=in_background)

    def run(self, call: Call) -> Any:
        if call.name == "shutdown" or call.owner.env is not self._env:
            return call.run()
        own = vars(self._env)
        try:
            own.update({name: getattr(self._recorded, name) for name in _COLLECTORS_CALLS})
            return call.run()
        finally:
            for name in _COLLECTORS_CALLS:
                own.pop(name, None)
