"""Labels or boxes from above, as a PNG."""

import colorsys
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw

from spvox._cli.arrays import Array
from spvox._cli.boxes import Table

_SIDE, _LEGEND, _LINE, _MOST_NAMES = 1024, 160, 16, 60
_NO_LABEL = -1


def _colour(label: int) -> tuple[int, int, int]:
    """Steps of the golden angle keep neighbouring labels apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.08 + label * 0.381966) % 1, 0.75, 0.95)
    return round(255 * red), round(255 * green), round(255 * blue)


class Picture:
    """Each pixel shows its highest point. `sample` is `[3, count]`, and tells the extent."""

    def __init__(self, sample: Array) -> None:
        flat = sample[:2] if sample.size else np.zeros((2, 1))
        low, high = np.quantile(flat, 0.005, 1, method="higher"), np.quantile(flat, 0.995, 1)
        span = max(float((high - low).max()), 1e-6)
        self._low, self._scale = low - 0.05 * span, _SIDE / (1.1 * span)
        self._size = np.ceil((high - low + 0.1 * span) * self._scale).clip(1, _SIDE).astype(int)
        self._heights = np.full(self._size.prod(), -np.inf)
        self._labels = np.full(self._size.prod(), _NO_LABEL)
        self._boxes: list[tuple[list[float], int]] = []

    def _pixels(self, x: Array, y: Array) -> tuple[Array, Array]:
        return (x - self._low[0]) * self._scale, self._size[1] - (y - self._low[1]) * self._scale

    def add_points(self, x: Array, y: Array, z: Array, labels: Array | None = None) -> None:
        column, row = self._pixels(x, y)
        seen = (column >= 0) & (column < self._size[0]) & (row >= 0) & (row < self._size[1])
        seen &= np.isfinite(z)
        pixels, z = row[seen].astype(int) * self._size[0] + column[seen].astype(int), z[seen]
        np.maximum.at(self._heights, pixels, z)
        if labels is not None:
            top = self._heights[pixels] == z
            self._labels[pixels[top]] = labels[seen][top]

    def add_boxes(self, table: Table) -> None:
        values = np.array([table[key] for key in ("x", "y", "length", "width", "yaw")], float).T
        labels = np.array(table.get("label", [0] * len(values)), int)
        for (x, y, length, width, yaw), label in zip(values, labels, strict=True):
            corners = np.array([1, 1, -1, -1]) * length + 1j * np.array([1, -1, -1, 1]) * width
            corners = complex(x, y) + corners / 2 * np.exp(1j * yaw)
            outline = np.stack(self._pixels(corners.real, corners.imag), 1).ravel()
            if (np.abs(outline) < 8 * _SIDE).all():
                self._boxes.append((outline.tolist(), int(label)))

    def save(self, file: BinaryIO, class_names: list[str]) -> None:
        filled = np.isfinite(self._heights)
        labels, places = np.unique(self._labels[filled], return_inverse=True)
        palette = [(150,) * 3 if label == _NO_LABEL else _colour(label) for label in labels]
        pixels = np.full((len(filled), 3), 20, np.uint8)
        pixels[filled] = np.array(palette, np.uint8).reshape(-1, 3)[places]
        shown = sorted({*labels.tolist(), *(label for _, label in self._boxes)} - {_NO_LABEL})
        shown, (width, height) = shown[:_MOST_NAMES], self._size.tolist()
        size = width + _LEGEND, max(height, _LINE * (len(shown) + 1))
        image = Image.new("RGB", size, (20,) * 3)
        image.paste(Image.fromarray(pixels.reshape(height, width, 3)))
        pen = ImageDraw.Draw(image)
        for outline, label in self._boxes:
            pen.polygon(outline, outline=_colour(label))
        for line, label in enumerate(shown):
            name = class_names[label] if 0 <= label < len(class_names) else str(label)
            pen.text((width + 8, _LINE * line + 8), " ".join(name.split())[:26], _colour(label))
        image.save(file, "PNG")
