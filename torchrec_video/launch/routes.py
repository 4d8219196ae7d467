"""Passing an env's calls by its recorders, as `wrap` would."""

from __future__ import annotations

import math
import weakref
from typing import Any

from torchrec_video.launch.call import Call, PastReset, Route
from torchrec_video.launch.guard import Guard
from torchrec_video.launch.recorders import Recorders
from torchrec_video.launch.role import Role
from torchrec_video.loops.counted import CountedEnv
from torchrec_video.loops.simulator import Simulator
from torchrec_video.loops.wrapped import WrappedEnv


def attach(
    owner: Any, number: int, reset: PastReset | None, is_late: bool, slot: int | None
) -> Route | None:
    """Give an env, or a collector's env, its recorders.

    Args:
        number: Counts the process's envs from 1.
        reset: The one before its coming step.
        is_late: Whether its episodes are under way.
        slot: On the board, if it is a single env.
    """
    is_torchrls = hasattr(type(owner), "rollout")
    if is_torchrls:
        from torchrec_video.launch.torchrl_route import TorchrlRoute
        from torchrec_video.torchrl.detour import check_env, env_of

        check_env(env := env_of(owner))
        size = env.batch_size.numel()
    else:
        env = owner
        size = math.prod(batch_size) if (batch_size := Simulator(lambda: env).size) else None
    role = Role(size or 1, slot)
    try:
        recorders = Recorders(env, size, role, number, is_late)
    except BaseException:
        role.close()
        raise
    if not recorders.guards:
        recorders.close(in_background=False)
        return None
    if is_torchrls:
        return TorchrlRoute(owner, recorders, role)
    return _EnvRoute(env, recorders, role, reset)


class _EnvRoute:
    """The route of a batch, or of a single env's outermost wrapper."""

    def __init__(self, env: Any, recorders: Recorders, role: Role, reset: PastReset | None) -> None:
        self.role = role
        self._env, self._recorders = weakref.ref(env), recorders
        self._followers: dict[Guard, WrappedEnv | CountedEnv] = {}
        self._reset = reset
        self._action: object = None
        for guard in recorders.guards:
            guard.call(self._follow, guard)

    def close(self, in_background: bool) -> None:
        if self._env() is not None:
            for guard, follower in self._followers.items():
                guard.call(follower.remove_hooks)
        self._recorders.close(in_background)

    def run(self, call: Call) -> Any:
        if call.name == "reset":
            return self._run_reset(call)
        if call.name != "step_wait":
            self._before_step(call)
        result = call.run()
        if call.name != "step_async":
            for guard, follower in self._followers.items():
                guard.call(follower.step, result, self._action)
        return result

    def _before_step(self, call: Call) -> None:
        self._action = call.args[0] if call.args else next(iter(call.options.values()), None)
        for guard in self._recorders.before_step(is_after_reset=self._reset is not None):
            guard.call(self._follow, guard)
        self._reset = None
        for guard, follower in list(self._followers.items()):
            if not guard.is_awake:
                del self._followers[guard]
            elif type(follower) is WrappedEnv:
                guard.call(follower.before_step)

    def _run_reset(self, call: Call) -> Any:
        followers = self._followers.items()
        masks = [guard.call(x.before_reset, call.args, call.options) for guard, x in followers]
        result = call.run()
        for (guard, follower), mask in zip(followers, masks, strict=True):
            guard.call(follower.reset, result, mask)
        if all(mask is None for mask in masks):
            self._reset = PastReset(call.args, call.options, result)
        return result

    def _follow(self, guard: Guard) -> None:
        """Begin to pass the calls to a recorder, with the reset that it has missed."""
        follower: WrappedEnv | CountedEnv
        if (recording := guard.recorder._recording).settings.only_counts:
            follower = CountedEnv(self._env, recording)
        else:
            follower = WrappedEnv(self._env, guard.recorder, self._env)
            follower.stop_watching_for_bypass()
        self._followers[guard] = follower
        if reset := self._reset:
            follower.reset(reset.result, follower.before_reset(reset.args, reset.options))
