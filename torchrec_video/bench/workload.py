"""The pixels that are recorded, and whether they fit the memory."""

from __future__ import annotations

from typing import NamedTuple

import torch
from tensordict import TensorDict
from torch import Tensor

from torchrec_video.gallery import UsageError
from torchrec_video.timeline.ring import free_memory

DISTINCT_STEPS = 4
FEWEST_FRAMES = 8
_MOST_FRAMES = 300
_HELD_COPIES = 4  # TorchRL's recorder holds every frame, and copies them all to encode them
_HELD_BYTES = 2 * 10**9
_CPU = torch.device("cpu")


class Sizes(NamedTuple):
    """One step's pixels: uint8 as `[envs, H, W, 3]`, or float32 as `[envs, 3, H, W]`."""

    envs: int
    height: int
    width: int
    cameras: int
    dtype: str

    @property
    def values(self) -> int:
        return self.envs * self.cameras * self.height * self.width * 3

    @property
    def most_frames(self) -> int:
        """The length of a clip that TorchRL's recorder can hold with ease."""
        room = min(_HELD_BYTES, free_memory(_CPU) / 4)
        return max(FEWEST_FRAMES, min(_MOST_FRAMES, int(room / (_HELD_COPIES * self.values))))

    def __str__(self) -> str:
        cameras = "1 camera" if self.cameras == 1 else f"{self.cameras} cameras"
        return f"{self.envs:,} envs with {cameras} of {self.height}x{self.width}, {self.dtype}"


def check_memory(sizes: Sizes, device: torch.device) -> None:
    """Refuse sizes that would not fit, before anything is allocated."""
    step_bytes = sizes.values * getattr(torch, sizes.dtype).itemsize
    needs = {_CPU: 2 * step_bytes + FEWEST_FRAMES * _HELD_COPIES * sizes.values}
    needs[device] = needs.get(device, 0) + (DISTINCT_STEPS + 2) * step_bytes
    for place, needed in needs.items():
        if needed > (free := free_memory(place)):
            raise UsageError(
                f"{sizes} need about {needed / 1e9:,.1f} GB on {place}, which has "
                f"{free / 1e9:,.1f} GB free. Lower --envs, --size or --cameras."
            )


def make_steps(sizes: Sizes, device: torch.device) -> list[TensorDict]:
    """Make a few steps of smooth pictures that drift, which encode much like a real scene."""
    generator = torch.Generator().manual_seed(0)
    steps = [TensorDict(batch_size=[sizes.envs]) for _ in range(DISTINCT_STEPS)]
    for camera in range(sizes.cameras):
        colours = torch.randint(256, (sizes.envs, 3, 4, 4), generator=generator, dtype=torch.uint8)
        size = sizes.height, sizes.width
        pictures = torch.nn.functional.interpolate(colours, size, mode="bilinear").to(device)
        for shift, step in enumerate(steps):
            step[f"camera{camera}"] = _in_dtype(pictures.roll(shift, -1), sizes.dtype)
    return steps


def _in_dtype(pictures: Tensor, dtype: str) -> Tensor:
    if dtype == "uint8":
        return pictures.permute(0, 2, 3, 1).contiguous()
    return pictures.contiguous() / 255
