"""Putting the stand-in in the place of CUDA, for the rest of the process."""

import functools
import warnings

import torch
import wrapt

from tests.cuda_stand_in import copies, kernels, memory, streams

NAME = "a stand-in for CUDA"
FREE_BYTES = 24 * 2**30
_OWN_KERNELS = {
    "copy_": copies.copy_,
    "_to_copy": copies.to_copy,
    "_foreach_copy_": copies.foreach_copy_,
    "resize_": kernels.resize_,
}
# They only describe memory, so CUDA's own serve.
_VIEWS = {
    *("as_strided", "as_strided_", "view", "_reshape_alias", "unfold", "set_", "is_set_to"),
    *("view_as_real", "view_as_complex"),
}
# They have no kernel for CUDA, but choose one by the device.
_CHOOSING = {"convolution", "scalar_tensor"}


@functools.cache  # which also keeps the kernels registered
def install():
    if not torch.backends.cuda.is_built():
        raise RuntimeError("The stand-in needs a CUDA build of torch, such as PyPI's for Linux.")
    torch._C._ensureCUDADeviceGuardSet()
    torch.backends.cudnn.enabled = False
    torch.jit._state.disable()  # TorchScript would compile kernels for a card
    _replace_functions()
    wrapt.register_post_import_hook(_leave_out_the_driver, "torchrec_video.threads.native")
    wrapt.register_post_import_hook(_send_warp_to_the_host, "warp")
    return _replace_kernels()


def _replace_functions():
    def set_sync_debug_mode(mode):
        streams.behaviour.refuses_waits = mode == "error"

    def is_capturing():
        streams.check_device()
        return False

    vars(torch.cuda).update(
        Stream=streams.Stream,
        Event=streams.Event,
        stream=streams.on_stream,
        device=streams.on_device,
        current_stream=streams.current_stream,
        default_stream=streams.default_stream,
        current_device=streams.index_of,
        set_device=streams.set_device,
        synchronize=streams.synchronize,
        set_sync_debug_mode=set_sync_debug_mode,
        is_current_stream_capturing=is_capturing,
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: streams.DEVICES,
        get_device_name=lambda device=None: NAME,
        mem_get_info=lambda device=None: (FREE_BYTES, FREE_BYTES),
        memory_reserved=lambda device=None: 0,
        memory_allocated=lambda device=None: 0,
    )
    for name in ("init", "_lazy_init", "empty_cache", "manual_seed", "manual_seed_all"):
        setattr(torch.cuda, name, lambda *arguments: None)
    empty = torch.empty

    def empty_or_pinned(*args, pin_memory=False, **options):
        result = empty(*args, **options)
        return memory.pin(result) if pin_memory else result

    torch.empty = empty_or_pinned


def _replace_kernels():
    library = torch.library.Library("aten", "IMPL")
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        base, _, overload = name.partition(".")
        if namespace != "aten" or base in _VIEWS:
            continue
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CUDA")
        if name in _OWN_KERNELS:
            kernel = _OWN_KERNELS[name]
        elif has_kernel or base in _CHOOSING:
            kernel = kernels.Kernel(getattr(getattr(torch.ops.aten, base), overload or "default"))
        else:
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is replaced
            library.impl(name, kernel, "CUDA", allow_override=True)
    return library


def _leave_out_the_driver(native):
    native._cuda_driver = lambda: None


def _send_warp_to_the_host(warp):
    """Warp's kernels run on its CPU device, over the memory of the stand-in's tensors."""
    warp.init()
    runtime, to_torch, from_torch = warp._src.context.runtime, warp.to_torch, warp.from_torch
    runtime.device_map["cuda:0"] = runtime.device_map["cuda"] = runtime.cpu_device
    warp.to_torch = lambda *args, **options: memory.as_cuda(to_torch(*args, **options))
    warp.from_torch = lambda x, *args, **options: from_torch(memory.as_cpu(x), *args, **options)
