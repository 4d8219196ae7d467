"""The tick and the cross for success and failure. `compare` uses them too."""

from __future__ import annotations

from PIL import Image, ImageDraw

# Near Okabe and Ito's bluish green and vermilion. They differ in brightness too.
SUCCESS = (0, 176, 130)
FAILURE = (200, 60, 10)
_TICK = [[(0.25, 0.53), (0.43, 0.70), (0.75, 0.32)]]
_CROSS = [[(0.30, 0.30), (0.70, 0.70)], [(0.70, 0.30), (0.30, 0.70)]]
_OVERSAMPLING = 8  # Pillow's lines have no smooth edges


def mark(is_success: bool, side: int) -> Image.Image:
    """A coloured square with a white sign."""
    large = side * _OVERSAMPLING
    image = Image.new("RGB", (large, large), SUCCESS if is_success else FAILURE)
    draw, radius = ImageDraw.Draw(image), 0.06 * large
    for stroke in _TICK if is_success else _CROSS:
        points = [(x * large, y * large) for x, y in stroke]
        draw.line(points, "white", round(2 * radius))
        for x, y in points:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), "white")
    return image.reduce(_OVERSAMPLING)
