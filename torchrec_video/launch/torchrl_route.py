"""Passing the steps of a TorchRL collector, or of an env's `rollout`, by their recorders."""

from __future__ import annotations

import functools
from typing import Any

from torchrec_video.launch.call import Call
from torchrec_video.launch.recorders import Recorders
from torchrec_video.launch.role import Role
from torchrec_video.torchrl.detour import Detour, env_of


class TorchrlRoute:
    """A collector keeps its env, so its checkpoints stay the same. Only its calls go around."""

    def __init__(self, owner: Any, recorders: Recorders, role: Role) -> None:
        self.role = role
        self._recorders = recorders
        # For an env's own rollouts it is made anew each time, as it would keep that env alive.
        self._of_collector = None if env_of(owner) is owner else self._detour(owner.env)

    def close(self, in_background: bool) -> None:
        self._recorders.close(in_background)

    def run(self, call: Call) -> Any:
        detour = self._of_collector or self._detour(call.owner)
        return detour.run(call.run) if env_of(call.owner) is detour.env else call.run()

    def _detour(self, env: Any) -> Detour:
        transforms = {guard: guard.recorder.clone() for guard in self._recorders.guards}
        for guard, transform in transforms.items():
            transform._eager_hook = functools.partial(guard.call, transform._eager_hook)
        return Detour(env, transforms, self._recorders.before_step)
