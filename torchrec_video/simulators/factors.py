"""The factors of an env that has mjlab's or Isaac Lab's managers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchrec_video.steps.factors import FactorColumns


def has_factors(env: object) -> bool:
    return False


class SimulatorFactors:
    def __init__(self, env: Any, warn: Callable[[str], None]) -> None:
        self._env = env

    def read(self) -> FactorColumns:
        return {}
