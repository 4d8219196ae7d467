"""The hooks under `torch.compile`: each becomes one opaque op, which runs the usual Python."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import is_non_tensor
from torch import Tensor

from torchrec_video.compose.camera import key_parts
from torchrec_video.timeline.settings import Settings
from torchrec_video.torchrl.hooks import Hooks

_SEPARATOR = "\x1f"  # between the parts of a key. An op's arguments cannot be nested.
_CAN_COMPILE = torch.__version__ >= "2.11"
_OP_OPTIONS: dict[str, Any] = {"tags": [torch.Tag.cudagraph_unsafe]} if _CAN_COMPILE else {}
_by_id: weakref.WeakValueDictionary[int, CompiledHooks] = weakref.WeakValueDictionary()


def _not_compiled(reason: str) -> Any:
    return torch.compiler.disable(reason=reason) if _CAN_COMPILE else torch.compiler.disable


class CompiledHooks:
    """`trace` runs while a graph is built, and `run` each time that the graph does."""

    def __init__(self, hooks: Hooks, settings: Settings) -> None:
        self.env: weakref.ref[Any] | None = None  # a graph cannot pass it on
        self.eager = hooks
        self._renders = bool(settings.render)
        self._camera_names = [key_parts(camera.key)[-1] for _, camera in settings.cameras]
        # The ops claim to change this, so that the compiler keeps them, and in order.
        with torch.inference_mode(False):
            self._token = torch.tensor(id(self), device="cpu")
        _by_id[id(self)] = self

    def trace(self, eager: Any, hook: str, data: tuple[TensorDictBase | None, ...]) -> None:
        if not _CAN_COMPILE:
            return _refuse()
        paths: list[str] = []
        tensors: list[Tensor] = []
        shapes: list[int] = []
        others: list[str] = []
        for index, tensordict in enumerate(data):
            if tensordict is not None:
                _flatten(tensordict, f"{index}", paths, tensors, shapes, others)
        if self._renders or any(name in others for name in self._camera_names or ["pixels"]):
            return _outside_graph(eager, hook, data)
        _hook_op(self._token, hook, len(data), "\n".join(paths), tensors, shapes)
        if hook == "step":  # set when the graph is over, so with the flags of later transforms
            self.eager.specs.compiled_result = data[1]
        return None

    def run(self, hook: str, data: list[TensorDictBase | None]) -> None:
        self.eager.run(hook, self.env and self.env(), *data)


@_not_compiled(
    "The Recorder needs render(), or pixels that are no tensor, and a graph has neither. "
    "Put the pixels in the TensorDict as a tensor and pass in_keys=, or leave fullgraph out."
)
def _outside_graph(eager: Any, hook: str, data: tuple[TensorDictBase | None, ...]) -> None:
    eager(hook, *data)


@torch.compiler.disable
def _refuse() -> None:
    raise RuntimeError(
        f"Compiling a step with a Recorder needs torch 2.11, and this is {torch.__version__}. "
        "Upgrade torch, or compile only the policy."
    )


def _flatten(
    data: TensorDictBase,
    path: str,
    paths: list[str],
    tensors: list[Tensor],
    shapes: list[int],
    others: list[str],
) -> None:
    """A TensorDict has its number of batch dimensions and their sizes in `shapes`, a tensor -1."""
    paths.append(path)
    shapes.extend([data.ndim, *data.batch_size])
    for name, entry in data.items():
        if isinstance(entry, Tensor):
            paths.append(path + _SEPARATOR + name)
            shapes.append(-1)
            tensors.append(entry.detach())
        elif is_non_tensor(entry):
            others.append(name)
        else:
            _flatten(entry, path + _SEPARATOR + name, paths, tensors, shapes, others)


@torch.library.custom_op("torchrec_video::hook", mutates_args=["token"], **_OP_OPTIONS)
def _hook_op(
    token: Tensor, hook: str, count: int, paths: str, tensors: list[Tensor], shapes: list[int]
) -> None:
    data = TensorDict()
    entries, sizes = iter(tensors), iter(shapes)
    for path in paths.split("\n") if paths else ():
        dims = next(sizes)
        # The graph reuses its buffers as soon as this returns.
        entry = (
            next(entries).clone()
            if dims < 0
            else TensorDict({}, [next(sizes) for _ in range(dims)])
        )
        data.set(tuple(path.split(_SEPARATOR)), entry)
    _by_id[int(token)].run(hook, [data.get(str(index), None) for index in range(count)])
