"""`torchrec-video bench` for several sizes, and a simulator under a policy."""

import torch

from benchmarks.measure import Row
from benchmarks.policy import run_policy
from torchrec_video.bench.timing import compare
from torchrec_video.bench.workload import Sizes

SIZES = [
    Sizes(envs, *tile, cameras, dtype)
    for dtype in ("uint8", "float32")
    for envs, tile, cameras in [
        *((envs, (64, 64), 1) for envs in (4, 64, 256, 1024, 4096)),
        (256, (64, 64), 3),
        (16, (480, 640), 1),
    ]
]


def run(quick: bool) -> dict[str, list[Row]]:
    """Without a GPU, it times only the command's default sizes."""
    chosen = SIZES if torch.cuda.is_available() else [Sizes(256, 64, 64, 1, "uint8")]
    rows = [
        sizes._asdict() | timing._asdict()
        for sizes in (SIZES[:1] if quick else chosen)
        for timing in compare(sizes, seconds=0 if quick else 10)
    ]
    return {"torchrec-video bench": rows} | run_policy(quick)
