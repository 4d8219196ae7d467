"""Raw values to uint8 colours: RGB on a fixed range, depth on a colour map, ids on a palette."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from torchrec_video.threads.host_copy import HostCopy

Bounds = tuple[float, float]

NO_DEPTH = (128, 128, 128)
_MISFIT_SHARE = 0.1
_FIT_SAMPLE = 2**12
_DEPTH_SAMPLE = 2**16

# Nine even samples of viridis (CC0), from near to far.
_DEPTH_STOPS = (
    (253, 231, 37),
    (173, 220, 48),
    (94, 201, 98),
    (40, 174, 128),
    (33, 145, 140),
    (44, 114, 142),
    (59, 82, 139),
    (71, 45, 123),
    (68, 1, 84),
)

# Steps of 1/g, 1/g^2 and 1/g^3 turns, where g^4 = g + 1, spread consecutive ids evenly over the
# colour cube. They are 64-bit fractions, so that every bit of a large id counts.
_ID_STEPS = (0xD1B54A32D192ED03, 0xABC98388FB8FAC03, 0x8CB92BA72F3D8DD7)
_MUJOCO_GEOM = 5


class Palette:
    """Colours one camera's images for a whole recording."""

    misfit: Bounds | None = None  # the guessed range, once much of a frame has fallen outside it

    def calibrate(self, images: Tensor) -> None:
        """See a frame of all the camera's views before any of it is painted."""

    def paint(self, images: Tensor) -> Tensor:
        """Map `[N, C, H, W]` values to `[N, 1 or 3, H, W]` uint8, on the same device."""
        return images


class _ScaledPalette(Palette):
    """Maps a range onto levels. Without bounds, the first frame that is not blank fixes it."""

    def __init__(self, bounds: Bounds | None) -> None:
        self._low: float | Tensor
        self._span: float | Tensor
        self._low, high = bounds or (0.0, 1.0)
        self._span = high - self._low
        self._is_given = self._settled = bounds is not None
        self._decided: Tensor | None = None
        self._answer: HostCopy | None = None  # on an accelerator it arrives some frames later

    def calibrate(self, images: Tensor) -> None:
        if self._is_given or self.misfit:
            return
        if self._settled:
            self._check_fit(images)
            return
        low, span, is_decisive = self._guess(images)
        if self._decided is not None:
            low = torch.where(self._decided, self._low, low)
            span = torch.where(self._decided, self._span, span)
            is_decisive = is_decisive | self._decided
        self._low, self._span, self._decided = low, span, is_decisive
        self._answer = self._answer or HostCopy({"guess": torch.stack([low, span, is_decisive])})
        if self._answer.has_arrived():
            answer, self._answer = self._answer.get()["guess"].tolist(), None
            if answer[2]:
                self._low, self._span, self._settled = answer[0], answer[1], True

    def _check_fit(self, images: Tensor) -> None:
        if self._answer is None:
            position = (self._values(_sample(images, _FIT_SAMPLE)) - self._low) / self._span
            # The margin lets a resize filter overshoot.
            outside = (position - 0.5).abs_().nan_to_num_(0.0, 0.0) > 0.75
            self._answer = HostCopy({"share": outside.float().mean()})
        if self._answer.has_arrived():
            share, self._answer = float(self._answer.get()["share"]), None
            if share > _MISFIT_SHARE:
                self.misfit = float(self._low), float(self._low + self._span)

    def _values(self, images: Tensor) -> Tensor:
        return images.float()

    def _guess(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The range's start and length, and whether this frame says enough to fix them."""
        raise NotImplementedError

    def _levels(self, values: Tensor, top: int) -> Tensor:
        if not (isinstance(self._low, float) and self._low == 0):
            values = values - self._low
        return (values * (top / self._span)).nan_to_num_(0.0).clamp_(0, top).round_()


class _RgbPalette(_ScaledPalette):
    """Gray or colour values, from black to white."""

    def _guess(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The bulk of the pixels decides, so that a few stray values cannot spoil every clip."""
        values = images.float().nan_to_num(0.0, 0.0, 0.0)
        stray = max(3, values.numel() // 5000)  # one pixel, or more of a large frame
        lit = (values > 1 / 512).sum()
        zero = values.new_zeros(())
        if not images.is_floating_point():
            return zero, torch.where((values > 255).sum() * 20 > lit, 65535.0, 255.0), lit > 0
        # A small bright sprite counts, on black or on a background of whole numbers like 1 or 2.
        above = (values > 2).sum()
        is_whole = (values == values.round()).all()
        wide = ((above * 20 > lit) | (is_whole & (above > stray))) & (
            (values.amax() > 8) | (above * 20 > values.numel())
        )
        # So does a small black object on white, which reaches -1 where an overshoot does not.
        signed = ((values < -0.25).sum() * 20 > values.numel()) | ((values < -0.75).sum() > stray)
        start = torch.where(signed & ~wide, -1.0, zero)
        return start, torch.where(wide, 255.0, 1 - start), signed | wide | (lit > above)

    def paint(self, images: Tensor) -> Tensor:
        levels = self._levels(images.float(), 255)
        # A CPU takes four times as long to cast straight to uint8.
        return (levels.to(torch.int16) if levels.is_cpu else levels).to(torch.uint8)


class _DepthPalette(_ScaledPalette):
    """Distances, on a colour map."""

    def __init__(self, bounds: Bounds | None, device: torch.device) -> None:
        super().__init__(bounds)
        stops = torch.tensor(_DEPTH_STOPS, dtype=torch.float32, device="cpu").T.unsqueeze(0)
        ramp = torch.nn.functional.interpolate(stops, 1024, mode="linear", align_corners=True)
        table = torch.cat([ramp[0].T.round(), torch.tensor([NO_DEPTH], device="cpu")])
        self._table = table.to(device, torch.uint8)

    def _values(self, images: Tensor) -> Tensor:
        if images.dtype == torch.int16:  # how uint16 is often stored
            images = images.int() & 0xFFFF
        return images.float()

    def _guess(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values = self._values(images)
        finite = values.isfinite()
        low = torch.where(finite, values, math.inf).amin()
        high = torch.where(finite, values, -math.inf).amax()
        # A few stray readings far from the rest would flatten the scale.
        some = self._values(_sample(images, _DEPTH_SAMPLE)).flatten()
        some = torch.where(some.isfinite(), some, math.nan)
        near = some.nanquantile(0.005, interpolation="lower")
        far = some.nanquantile(0.995, interpolation="higher")
        has_strays = (far > near) & (high - low > 4 * (far - near))
        low, high = torch.where(has_strays, near, low), torch.where(has_strays, far, high)
        # A flat frame sits in the middle of its scale, so that later changes show either way.
        varied = high > low
        flat = high.nan_to_num(0.0, 0.0, 0.0).abs()
        start = torch.where(varied, low, torch.where(flat > 0, high - flat, 0.0))
        span = torch.where(varied, high - low, torch.where(flat > 0, 2 * flat, 1.0))
        return start, span, varied | (flat > 0)

    def paint(self, images: Tensor) -> Tensor:
        values = self._values(images.squeeze(1))
        invalid = len(self._table) - 1
        index = torch.where(values.isfinite(), self._levels(values, invalid - 1), invalid).int()
        return self._table.index_select(0, index.flatten()).view(*index.shape, 3).movedim(-1, 1)


class _SegmentationPalette(Palette):
    """Ids, each with a colour that is the same in every run."""

    def __init__(self, device: torch.device) -> None:
        steps = torch.tensor([step - 2**64 for step in _ID_STEPS], device="cpu")
        self._steps = steps.view(3, 1, 1).to(device)

    def paint(self, images: Tensor) -> Tensor:
        if images.is_floating_point():
            images = images.nan_to_num(0.0, 0.0, 0.0).round()
        ids = images.long()
        if ids.shape[1] == 2:  # MuJoCo's (object id, object type)
            number, kind = ids.split(1, 1)
            # Geoms, the usual type, get the best-spread colours. The background of -1 is black.
            ids = (number + 1 + (kind - _MUJOCO_GEOM) * 100_003) * (number >= 0)
        return (ids * self._steps).bitwise_right_shift_(56).to(torch.uint8)


def _sample(images: Tensor, count: int) -> Tensor:
    """About `count` values, evenly spread over the last two dimensions."""
    step = math.ceil(math.sqrt(images.numel() / count))
    start = min(step, *images.shape[-2:]) // 2
    return images[..., start::step, start::step].clone(memory_format=torch.contiguous_format)


def make_palette(
    kind: str, sample: Tensor, given: Bounds | None = None, spec: Bounds | None = None
) -> Palette:
    """The palette for images like `sample`, on the range `given`, else that of the `spec`."""
    if kind == "segmentation":
        return _SegmentationPalette(sample.device)
    if kind == "depth":
        if given is not None and not sample.is_floating_point() and sample.element_size() > 1:
            given = (given[0] * 1000, given[1] * 1000)  # metres to the image's millimetres
        return _DepthPalette(given or spec, sample.device)
    if given is not None:
        return _RgbPalette(given)
    if sample.dtype == torch.uint8:
        return Palette()
    if spec is not None or sample.is_floating_point() or sample.dtype == torch.uint16:
        return _RgbPalette(spec)
    return _RgbPalette((0.0, 1.0 if sample.dtype == torch.bool else 255.0))
