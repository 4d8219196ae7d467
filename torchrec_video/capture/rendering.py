"""Calling an env's `render()`, for as few sub-envs as it allows."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any

from torchrl.envs import ParallelEnv, SerialEnv

from torchrec_video.capture.arrays import Images, concatenate, unpack
from torchrec_video.capture.probe import ask, attribute, base_of

_HOW_TO_SET_A_MODE = (
    "Build it with a mode that returns an image, as in "
    "GymEnv('CartPole-v1', render_mode='rgb_array')."
)


def check_renders(env: Any) -> None:
    env = base_of(env)
    if isinstance(env, SerialEnv):
        return check_renders(env._envs[0])
    if not isinstance(env, ParallelEnv):
        if not callable(getattr(env, "render", None)):
            raise TypeError(
                f"render=True needs a render() method, and {type(env).__name__} has none. Add one "
                "that returns an image, or record an entry of the TensorDict with in_keys=."
            )
        if "mode" in _parameters(env.render):
            return None
    mode = attribute(env, "render_mode", "rgb_array")
    if mode in (None, "human", "ansi") or str(mode).endswith("_list"):
        raise ValueError(
            f"render=True, but the env's render_mode is {mode!r}. {_HOW_TO_SET_A_MODE}"
        )
    return None


def render(env: Any, batch_size: Sequence[int], rows: Sequence[int]) -> Images:
    """The images of the sub-envs `rows`, in that order."""
    images = _render(base_of(env), batch_size, rows)
    if not images:
        raise ValueError(f"render=True, but the env's render() gave no image. {_HOW_TO_SET_A_MODE}")
    return images


def _render(env: Any, batch_size: Sequence[int], rows: Sequence[int]) -> Images:
    inner = batch_size[1:]
    if isinstance(env, SerialEnv | ParallelEnv):
        places = [divmod(row, math.prod(inner)) for row in rows]
        if isinstance(env, SerialEnv):
            return concatenate([_render(base_of(env._envs[w]), inner, [r]) for w, r in places])
        workers = sorted({worker for worker, _ in places})
        outputs = dict(zip(workers, ask(env, workers, "render"), strict=True))
        return concatenate([unpack(outputs[worker], inner, [row]) for worker, row in places])

    parameters = _parameters(env.render)
    options = {"mode": "rgb_array"} if "mode" in parameters else {}
    members = getattr(vars(env).get("_env"), "envs", ())  # Gymnasium's SyncVectorEnv
    if "env_index" in parameters:  # VMAS
        outputs_by_row = (env.render(env_index=row, **options) for row in rows)
    elif batch_size and len(members) == math.prod(batch_size):
        outputs_by_row = (members[row].render() for row in rows)
    else:
        return unpack(env.render(**options), batch_size, rows)
    # A renderer may reuse its buffer, so each image is copied before the next is drawn.
    return concatenate([concatenate([unpack(output, (), [0])]) for output in outputs_by_row])


def _parameters(method: Any) -> Any:
    return inspect.signature(method).parameters
