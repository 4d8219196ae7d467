"""The hooks under `torch.compile`: each becomes one opaque op, which runs the usual Python."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import is_non_tensor
from torch import Tensor
from torchrl.envs import EnvBase

from torchrec_video.compose.camera import key_parts
from torchrec_video.timeline.settings import Settings
from torchrec_video.torchrl.hooks import Hooks

_SEPARATOR = "\x1f"  # between the parts of a key. An op's arguments cannot be nested.
_IS_TENSOR = -1  # in `_Flattened.shapes`
_CAN_COMPILE = torch.__version__ >= "2.11"
_OP_OPTIONS: dict[str, Any] = {"tags": [torch.Tag.cudagraph_unsafe]} if _CAN_COMPILE else {}
_by_id: weakref.WeakValueDictionary[int, CompiledHooks] = weakref.WeakValueDictionary()


EagerHook = Callable[..., None]  # takes a hook's name and its TensorDicts


class _Flattened(NamedTuple):
    """Some TensorDicts as the flat lists that an op can take."""

    paths: list[str]  # of each TensorDict and each tensor
    # For each path: a TensorDict's number of batch dimensions and their sizes, or `_IS_TENSOR`.
    shapes: list[int]
    tensors: list[Tensor]
    non_tensor_names: list[str]  # of the entries that are left out


def _not_compiled(reason: str) -> Callable[[EagerHook], EagerHook]:
    """Return a decorator that keeps a function out of graphs, with the reason if torch takes it."""
    if _CAN_COMPILE:
        return torch.compiler.disable(reason=reason)
    return torch.compiler.disable


class CompiledHooks:
    """A recorder's hooks in the form that a graph can call.

    `trace` runs while a graph is built, and `run` each time that the graph does.
    """

    def __init__(self, hooks: Hooks, settings: Settings) -> None:
        self.env: weakref.ref[EnvBase] | None = None  # a graph cannot pass it on
        self.eager = hooks
        self._renders = bool(settings.render)
        self._camera_names = [key_parts(camera.key)[-1] for _, camera in settings.cameras]
        # The ops claim to change this, so that the compiler keeps them, and in order.
        with torch.inference_mode(False):
            self._token = torch.tensor(id(self), device="cpu")
        _by_id[id(self)] = self

    def trace(self, eager: EagerHook, hook: str, data: tuple[TensorDictBase | None, ...]) -> None:
        """Put the hook's op into the graph, or break the graph if an op cannot get the pixels."""
        if not _CAN_COMPILE:
            _refuse()
            return
        flat = _Flattened([], [], [], [])
        for index, tensordict in enumerate(data):
            if tensordict is not None:
                _flatten(tensordict, f"{index}", flat)
        camera_names = self._camera_names or ["pixels"]
        if self._renders or any(name in flat.non_tensor_names for name in camera_names):
            _outside_graph(eager, hook, data)
            return
        _hook_op(self._token, hook, len(data), "\n".join(flat.paths), flat.tensors, flat.shapes)
        if hook == "step":  # set when the graph is over, so with the flags of later transforms
            self.eager.specs.compiled_result = data[1]

    def run(self, hook: str, data: list[TensorDictBase | None]) -> None:
        """Run the usual hook on the TensorDicts that the op has rebuilt."""
        env = None if self.env is None else self.env()
        self.eager.run(hook, env, *data)


@_not_compiled(
    "The Recorder needs render(), or pixels that are no tensor, and a graph has neither. "
    "Put the pixels in the TensorDict as a tensor and pass in_keys=, or leave fullgraph out."
)
def _outside_graph(eager: EagerHook, hook: str, data: tuple[TensorDictBase | None, ...]) -> None:
    eager(hook, *data)


@torch.compiler.disable
def _refuse() -> None:
    raise RuntimeError(
        f"Compiling a step with a Recorder needs torch 2.11, and this is {torch.__version__}. "
        "Upgrade torch, or compile only the policy."
    )


def _flatten(data: TensorDictBase, path: str, flat: _Flattened) -> None:
    """Append a TensorDict and all its entries to `flat`."""
    flat.paths.append(path)
    flat.shapes.extend([data.ndim, *data.batch_size])
    for name, entry in data.items():
        if isinstance(entry, Tensor):
            flat.paths.append(path + _SEPARATOR + name)
            flat.shapes.append(_IS_TENSOR)
            flat.tensors.append(entry.detach())
        elif is_non_tensor(entry):
            flat.non_tensor_names.append(name)
        else:
            _flatten(entry, path + _SEPARATOR + name, flat)


@torch.library.custom_op("torchrec_video::hook", mutates_args=["token"], **_OP_OPTIONS)
def _hook_op(
    token: Tensor, hook: str, count: int, paths: str, tensors: list[Tensor], shapes: list[int]
) -> None:
    """Rebuild the hook's `count` arguments from the lists of `_Flattened`, and run it."""
    data = TensorDict()
    entries = iter(tensors)
    sizes = iter(shapes)
    for path in paths.split("\n") if paths else ():
        dims = next(sizes)
        if dims == _IS_TENSOR:
            entry = next(entries).clone()  # the graph reuses its buffers as soon as this returns
        else:
            entry = TensorDict({}, [next(sizes) for _ in range(dims)])
        data.set(tuple(path.split(_SEPARATOR)), entry)
    _by_id[int(token)].run(hook, [data.get(str(index), None) for index in range(count)])
