"""Where each picture goes on the canvas."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from torchrec_video._checks import config_friendly, plain, positive, whole

Size = tuple[int, int]
# From the size of a cell's pictures, the heights of the bands above and below them.
Bands = Callable[[Size], tuple[int, int]]

# H.264's highest level holds 139,264 blocks of 16x16 pixels, and 16,384 pixels on a side.
MAX_SIDE = 16_384
MAX_AREA = 139_264 * 256


@config_friendly
@dataclass(frozen=True, kw_only=True)
class Grid:
    """How the envs' cells fill the canvas, row by row.

    >>> Recorder("videos", layout=Grid(aspect_ratio=16 / 9, padding=2))  # doctest: +SKIP

    Several batch dimensions flatten in row-major order. In a cell, an env's pictures sit side by
    side, aligned top left on black.

    Args:
        columns: Cells in a row. The default is `ceil(sqrt(n))`.
        aspect_ratio: The canvas's width over its height, as a number or `(16, 9)`. The closest
            shape is taken, which may leave cells black.
        padding: Black pixels between cells.
    """

    columns: int | None = None
    aspect_ratio: float | tuple[float, float] | None = None
    padding: int = 0

    def __post_init__(self) -> None:
        if self.columns is not None and self.aspect_ratio is not None:
            raise ValueError("columns and aspect_ratio both set the grid's shape. Give only one.")
        if self.columns is not None:
            object.__setattr__(self, "columns", whole("columns", self.columns))
        ratio = plain(self.aspect_ratio)
        if isinstance(ratio, tuple | list) and len(ratio) == 2:
            ratio = positive("aspect_ratio", ratio[0]) / positive("aspect_ratio", ratio[1])
        if ratio is not None:
            object.__setattr__(self, "aspect_ratio", positive("aspect_ratio", ratio))
        object.__setattr__(self, "padding", whole("padding", self.padding, 0))


def as_grid(layout: str | Grid, count: int) -> Grid:
    if isinstance(layout, Grid):
        return layout
    return Grid(columns={"horizontal": count, "vertical": 1}.get(layout))


@dataclass(frozen=True)
class Place:
    """A rectangle in a cell."""

    left: int
    height: int
    width: int
    top: int = 0


@dataclass(frozen=True)
class GridLayout:
    """A canvas of `count` equal cells, each with the same places."""

    count: int
    columns: int
    gap: int
    places: tuple[Place, ...]
    scene: Place  # all the pictures, without the bands for captions
    cell: Place

    @property
    def size(self) -> Size:
        rows = math.ceil(self.count / self.columns)
        return (
            rows * (self.cell.height + self.gap) - self.gap,
            self.columns * (self.cell.width + self.gap) - self.gap,
        )

    def tiles(self, canvas: Tensor, place: Place) -> Tensor:
        """View one place in every cell of a `[3, H, W]` canvas as `[rows, columns, 3, h, w]`."""
        channel, down, across = canvas.stride()
        pitch = self.cell.height + self.gap
        rows = (canvas.shape[1] + self.gap) // pitch
        return canvas.as_strided(
            (rows, self.columns, 3, place.height, place.width),
            (pitch * down, (self.cell.width + self.gap) * across, channel, down, across),
            int(canvas.storage_offset()) + place.top * down + place.left * across,
        )


def no_bands(size: Size) -> tuple[int, int]:
    return 0, 0


def plan_grid(
    sizes: Sequence[Size], count: int, grid: Grid, max_size: int | None, bands: Bands = no_bands
) -> GridLayout:
    """Lay out `count` cells of pictures of `sizes`, scaled down to fit `max_size`."""
    cell = _layout(sizes, 1, 1, 0, bands).cell
    columns = _columns(grid, count, cell.height + grid.padding, cell.width + grid.padding)
    layout = _layout(sizes, count, columns, grid.padding, bands)
    longest = kept = max(layout.size)
    # Bands do not shrink as pictures do, so with them this takes several rounds.
    while max_size is not None and max(layout.size) > max_size:
        kept = kept * max_size // max(layout.size)
        scaled = [(h * kept // longest, w * kept // longest) for h, w in sizes]
        if min(map(min, scaled)) < 1:
            raise ValueError(
                f"{count} cells of {cell.height}x{cell.width} do not fit in max_size={max_size}. "
                "Record fewer with envs=, or raise max_size."
            )
        layout = _layout(scaled, count, columns, grid.padding * kept // longest, bands)
    if max_size is not None and math.prod(layout.size) > MAX_AREA:
        raise ValueError(
            f"A canvas of {layout.size[0]}x{layout.size[1]} is past the limit of {MAX_AREA:,} "
            "pixels. Lower max_size, or record fewer with envs=."
        )
    return layout


def plan_strip(
    sizes: Sequence[Size], count: int, max_size: int, bands: Bands = no_bands
) -> GridLayout:
    """Stack `count` cells that will each become a frame of a clip of their own."""
    return replace(plan_grid(sizes, 1, Grid(), max_size, bands), count=count)


def _layout(sizes: Sequence[Size], count: int, columns: int, gap: int, bands: Bands) -> GridLayout:
    scene = max(height for height, _ in sizes), sum(width for _, width in sizes)
    above, below = bands(scene)
    places, left = [], 0
    for height, width in sizes:
        places.append(Place(left, height, width, above))
        left += width
    cell = Place(0, above + scene[0] + below, scene[1])
    return GridLayout(count, columns, gap, tuple(places), Place(0, *scene, above), cell)


def _columns(grid: Grid, count: int, height: int, width: int) -> int:
    if grid.columns is not None:
        return grid.columns
    ratio = grid.aspect_ratio
    if not isinstance(ratio, float):
        return math.ceil(math.sqrt(count))

    def distance(columns: int) -> float:
        return abs(math.log(columns * width / (math.ceil(count / columns) * height) / ratio))

    return min(range(1, count + 1), key=distance)
