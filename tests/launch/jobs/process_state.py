"""Printing all of a process's own state that a library could change."""

import hashlib
import multiprocessing
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import psutil

OURS = "TORCHREC_VIDEO_", "PYTHONPATH", "RECORDS"


def digest(*values):
    return hashlib.sha1(repr([np.asarray(x).tolist() for x in values]).encode()).hexdigest()[:12]


def report(torch=None, has_closed=True):
    """`torch` is the module, if the script uses it itself."""
    print("start method", multiprocessing.get_start_method(allow_none=True))
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(("SigCgt", "SigIgn", "SigBlk")):  # from 32 on, they are the C library's
            print(line[:6], hex(int(line.split()[1], 16) % 2**31))
    print("handlers", [getattr(signal.getsignal(x), "__name__", "") for x in range(1, 32)])
    print("filters", [x for x in warnings.filters if "torch" not in repr(x).lower()])
    print("random", digest(random.getstate()[1]), digest(*np.random.get_state()[1:]), np.geterr())
    print("variables", {name: x for name, x in os.environ.items() if not name.startswith(OURS)})
    print("has TorchRL", "torchrl" in sys.modules, "tensordict" in sys.modules)
    if has_closed:
        print("children", len(psutil.Process().children(recursive=True)))
    if torch:
        print("torch", digest(torch.get_rng_state()), torch.get_num_threads(), end=" ")
        print(torch.is_grad_enabled(), torch.distributions.Distribution._validate_args)
