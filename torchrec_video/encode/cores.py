"""How many cores this process can really use."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Those that it may run on, or fewer under a container's CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    groups = {Path()}  # a container sees its own group as the root
    with contextlib.suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {own, *own.parents}
    for group in groups:
        version_1 = [CGROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([CGROUPS / group / "cpu.max"], version_1):
            with contextlib.suppress(OSError, ValueError):  # no such group, or a quota of "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores
