"""Pillow's bicubic resize, bit for bit, in loops that vectorise. It is most of the cost of loading an image."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from world4scorer.kernels import helper, kernel

_BITS = 22  # Of Pillow's fixed-point weights.
_ROWS = 32  # Resized sideways together, one per group of SIMD lanes.


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """uint8 (height, width, 3) to `size` (width, height), sideways first and then downward."""
    height, width, _ = image.shape
    new_width, new_height = size
    if (width, height) == size:
        return image
    source = np.ascontiguousarray(image).reshape(height, -1)
    source.flags.writeable = False  # So every image has one Numba type, and the kernel is compiled once.
    # Spare bytes let a pixel be moved as one unaligned 32-bit word.
    block = np.zeros(_ROWS * width * 3 + 1, np.uint8)
    narrow = np.empty((height + _ROWS, new_width * 3 + 1), np.uint8)
    block_pixels = np.ndarray((_ROWS, width), "<u4", block, strides=(width * 3, 3))
    narrow_pixels = np.ndarray((height + _ROWS, new_width), "<u4", narrow, strides=(narrow.shape[1], 3))
    out = np.empty((new_height, new_width * 3), np.uint8)
    across, down = _weights(width, new_width), _weights(height, new_height)
    _resize_image(source, block, block_pixels, narrow, narrow_pixels, *across, *down, out)
    return out.reshape(new_height, new_width, 3)


@lru_cache(16)
def _weights(before: int, after: int) -> tuple[np.ndarray, np.ndarray]:
    """Each output's span of inputs (after, 2), and their weights (after, taps)."""
    scale = before / after
    support = 2 * max(scale, 1.0)
    centres = (np.arange(after) + 0.5) * scale
    firsts = np.maximum((centres - support + 0.5).astype(np.int64), 0)
    stops = np.minimum((centres + support + 0.5).astype(np.int64), before)
    taps = 4 * math.ceil((stops - firsts).max() / 4)  # `_blend` takes four at a time.
    inputs = firsts[:, None] + np.arange(taps)
    x = np.abs((inputs - centres[:, None] + 0.5) * (1 / max(scale, 1.0)))
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights = cubic * ((x < 2) & (inputs < stops[:, None]))
    weights /= weights.cumsum(axis=1)[:, -1:]
    return np.column_stack([firsts, stops]), (weights * (1 << _BITS) + np.copysign(0.5, weights)).astype(np.int32)


@helper
def _blend(rows: Any, span: Any, weights: Any, sums: Any, out: Any) -> None:
    """A weighted sum of rows of bytes."""
    for i in range(len(out)):
        sums[i] = 1 << (_BITS - 1)
    for tap in range(0, span[1] - span[0], 4):  # Four at a time spares most trips to `sums`. Spare weights are zero.
        first, last = span[0] + tap, span[1] - 1
        a, b, c, d = rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)], rows[min(first + 3, last)]
        wa, wb, wc, wd = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        for i in range(len(out)):
            sums[i] += np.int32(a[i] * wa + b[i] * wb + c[i] * wc + d[i] * wd)
    for i in range(len(out)):
        out[i] = min(max(np.int32(sums[i] >> _BITS), np.int32(0)), np.int32(255))


@kernel
def _resize_image(
    source: Any,
    block: Any,
    block_pixels: Any,
    narrow: Any,
    narrow_pixels: Any,
    column_spans: Any,
    column_weights: Any,
    row_spans: Any,
    row_weights: Any,
    out: Any,
) -> None:
    """Sideways first, on transposed blocks so that it too is a blend of rows; then downward."""
    width, new_width = block_pixels.shape[1], narrow_pixels.shape[1]
    turned, blended = np.empty((width, _ROWS), np.uint32), np.empty((new_width, _ROWS), np.uint32)
    turned_bytes, blended_bytes = turned.view(np.uint8), blended.view(np.uint8)
    sums = np.empty(max(4 * _ROWS, out.shape[1]), np.int32)
    for top in range(0, len(source), _ROWS):
        for row in range(min(_ROWS, len(source) - top)):
            line, place = source[top + row], block[row * width * 3 :]
            for i in range(width * 3):
                place[i] = line[i]
        for column in range(width):
            for row in range(_ROWS):
                turned[column, row] = block_pixels[row, column]
        for column in range(new_width):
            _blend(turned_bytes, column_spans[column], column_weights[column], sums, blended_bytes[column])
        for column in range(new_width):  # Left to right, since each word spills a byte into the next pixel.
            for row in range(_ROWS):
                narrow_pixels[np.uint64(top + row), column] = blended[column, row]
    for row in range(len(out)):
        _blend(narrow, row_spans[row], row_weights[row], sums, out[row])
