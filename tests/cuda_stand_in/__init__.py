"""A stand-in for CUDA: plain tensors on `cuda:0` and `cuda:1`, whose memory is the host's.

The CPU's kernels take the place of CUDA's in torch's dispatcher, so the code under test takes the
path that it takes on a GPU, with real values. It needs a CUDA build of torch, and no card.

Kernels run at once, but the stand-in keeps track of what a device could still be working on:

- A copy to pinned memory holds garbage until its event has passed.
- `log` has each launch, each wait of the host, and each race between streams.
- Mixing devices raises, as it does on a GPU.

It has no graphs, NVENC, `backward` or timing. `make test-cuda` runs the tests on it, and
`python -m tests.cuda_stand_in SCRIPT` a script.
"""
