"""Telling tensordict's objects from others, without importing it into a job that has none."""

from __future__ import annotations

import sys


def is_non_tensor(entry: object) -> bool:
    """Say whether it wraps Python objects for a TensorDict."""
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and tensordict.utils.is_non_tensor(entry)


def is_tensordict(entry: object) -> bool:
    """Say whether it is a TensorDict or a tensorclass, with entries of its own."""
    tensordict = sys.modules.get("tensordict")
    if tensordict is None:
        return False
    return tensordict.is_tensor_collection(entry) and not is_non_tensor(entry)
