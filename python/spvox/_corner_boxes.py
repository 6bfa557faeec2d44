"""The box functions of `spconv.utils`, on NumPy arrays and on the CPU.

*Corners* are `[boxes, 4, 2]`: those of a rectangle, in order round it.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spvox._errors import InvalidArgument
from spvox.pytorch.boxes import iou_bev, nms

_Array = NDArray[Any]
_INCLUSIVE = 1 - 1e-6
"""spconv's CPU functions also suppress an overlap that equals the threshold."""


def _boxes(middles: _Array, sides: _Array, yaws: _Array) -> Tensor:
    flat = np.zeros(len(yaws))
    return torch.from_numpy(np.stack([*middles.T, flat, *sides.T, flat + 1, yaws], 1))


def _from_corners(operation: str, corners: _Array) -> Tensor:
    if corners.shape[1:] != (4, 2):
        raise InvalidArgument(
            f"spvox::{operation}: corners must be [boxes, 4, 2], got {list(corners.shape)}"
        )
    a, b, c, d = corners.astype(np.float64).transpose(1, 0, 2)
    diagonals = np.linalg.norm([c - a, d - b], axis=2)
    skew = np.abs(a + c - b - d).sum(1) + np.abs(diagonals[0] - diagonals[1])
    rounding = 16 * np.spacing(np.abs(corners).max((1, 2)).astype(np.result_type(corners, "f4")))
    if (crooked := skew > 1e-3 * diagonals[0] + rounding).any():
        raise InvalidArgument(
            f"spvox::{operation}: box {crooked.argmax()} is no rectangle, with the corners "
            f"{corners[crooked.argmax()].tolist()}; give them in order round it"
        )
    along, across = (b - a + c - d) / 2, (d - a + c - b) / 2
    sides = np.linalg.norm([along, across], axis=2).T
    return _boxes((a + b + c + d) / 4, sides, np.arctan2(along[:, 1], along[:, 0]))


def _from_bounds(operation: str, bounds: _Array, margin: float) -> Tensor:
    if bounds.ndim != 2 or bounds.shape[1] < 4:
        raise InvalidArgument(
            f"spvox::{operation}: boxes must be [boxes, 4 or more], got {list(bounds.shape)}"
        )
    low, high = bounds[:, :2].astype(np.float64), bounds[:, 2:4].astype(np.float64) + margin
    return _boxes((low + high) / 2, high - low, np.zeros(len(bounds)))


def _kept(boxes: Tensor, order: _Array, threshold: float) -> list[int]:
    rows = torch.tensor(np.ascontiguousarray(order), dtype=torch.int64, device="cpu")
    ranks = -torch.arange(len(rows), dtype=torch.float64, device="cpu")
    return rows[nms(boxes[rows], ranks, threshold)].tolist()


def rbbox_iou(
    box_corners: _Array, qbox_corners: _Array, standup_iou: _Array, standup_thresh: float
) -> _Array:
    """`[boxes, qboxes]`, with 0 wherever `standup_iou` is not above `standup_thresh`."""
    iou = iou_bev(*(_from_corners("rbbox_iou", c) for c in (box_corners, qbox_corners))).numpy()
    return np.where(standup_iou > standup_thresh, iou, 0).astype(box_corners.dtype)


def rbbox_intersection(
    box_corners: _Array, qbox_corners: _Array, standup_iou: _Array, standup_thresh: float
) -> _Array:
    """The same of the areas that they share."""
    a, b = (_from_corners("rbbox_intersection", c) for c in (box_corners, qbox_corners))
    iou, areas = iou_bev(a, b), a[:, 3:4] * a[:, 4:5] + b[:, 3] * b[:, 4]
    shared = (iou / (1 + iou) * areas).where(iou > 0, 0).numpy()
    return np.where(standup_iou > standup_thresh, shared, 0).astype(box_corners.dtype)


def rbbox_iou_loss(box_corners: _Array, qbox_corners: _Array) -> _Array:
    """`[boxes]`: the intersection over the union of each box with its own qbox."""
    a, b = (_from_corners("rbbox_iou_loss", c) for c in (box_corners, qbox_corners))
    if len(a) != len(b):
        raise InvalidArgument(f"spvox::rbbox_iou_loss: {len(a)} boxes need as many, got {len(b)}")
    parts = [
        iou_bev(*pair).diagonal()
        for pair in zip(torch.split(a, 32), torch.split(b, 32), strict=True)
    ]
    return torch.cat(parts).numpy().astype(box_corners.dtype)


def rotate_non_max_suppression_cpu(
    box_corners: _Array, order: _Array, standup_iou: _Array, thresh: float
) -> list[int]:
    """The boxes that are kept, going through them in that `order`. It needs no `standup_iou`."""
    boxes = _from_corners("rotate_non_max_suppression_cpu", box_corners)
    return _kept(boxes, order, thresh * _INCLUSIVE)


def non_max_suppression_cpu(
    boxes: _Array, order: _Array, thresh: float, eps: float = 0.0
) -> list[int]:
    """The same for rows of x1, y1, x2, y2. `eps` is added to each side."""
    return _kept(_from_bounds("non_max_suppression_cpu", boxes, eps), order, thresh * _INCLUSIVE)


def non_max_suppression(
    boxes: _Array, keep_out: _Array, nms_overlap_thresh: float, device_id: int = 0
) -> int:
    """The same for sorted boxes of whole pixels. It writes the rows to `keep_out`, and gives their
    number. The arrays are the host's, so `device_id` has no effect."""
    pixels = _from_bounds("non_max_suppression", boxes, 1)
    kept = _kept(pixels, np.arange(len(boxes)), nms_overlap_thresh)
    keep_out[: len(kept)] = kept
    return len(kept)
