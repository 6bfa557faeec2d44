"""Overlap and suppression of rotated boxes.

A box is x, y, z of its middle, its sides along and across its heading and on z, and its yaw,
anticlockwise from x. Further columns are ignored. A box with a side that is not above zero, or with
a value that is not finite, overlaps nothing. Results have no gradient. Boxes in fp64 keep
the precision that map coordinates need.
"""

import torch
from torch import Tensor

from spvox._backend.codes import BIRDS_EYE_VIEW, VOLUME
from spvox._backend.device import kernels_for
from spvox._errors import InvalidArgument

__all__ = ["iou_3d", "iou_bev", "nms"]


def iou_bev(a: Tensor, b: Tensor) -> Tensor:
    """`[len(a), len(b)]`: the intersection over the union of each pair, seen from above."""
    return _iou(a, b, BIRDS_EYE_VIEW)


def iou_3d(a: Tensor, b: Tensor) -> Tensor:
    """The same of their volumes."""
    return _iou(a, b, VOLUME)


def nms(boxes: Tensor, scores: Tensor, threshold: float, max_boxes: int | None = None) -> Tensor:
    """The rows of the boxes that no better, kept box overlaps by more than `threshold`, best first.

    Boxes are compared from above. One whose score is NaN takes no part.
    """
    if max_boxes is not None and max_boxes < 1:
        raise InvalidArgument(f"spvox::nms: max_boxes must be at least 1, got {max_boxes}")
    kept = _suppress(boxes, scores, float(threshold), max_boxes or 2**31 - 1)
    return kept[kept >= 0].long()


def _suppress(boxes: Tensor, scores: Tensor, threshold: float, most: int) -> Tensor:
    """Those rows, and then -1."""
    kept = boxes.new_empty(max(min(scores.numel(), most), 1), dtype=torch.int32)
    kernels_for(boxes).nms(*_reals(boxes), *_reals(scores), threshold, kept)
    return kept


def _reals(*tensors: Tensor) -> list[Tensor]:
    """In one type that holds them all."""
    narrow = all(t.is_floating_point() and t.dtype != torch.float64 for t in tensors)
    return [t.to(torch.float32 if narrow else torch.float64) for t in tensors]


def _iou(a: Tensor, b: Tensor, overlap: int) -> Tensor:
    result = a.new_empty((*a.shape[:1], *b.shape[:1]), dtype=torch.float32)
    kernels_for(a).box_iou(*_reals(a, b), overlap, result)
    return result
