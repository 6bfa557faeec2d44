"""Rotated boxes, against shapely."""

import pytest
import torch

import spvox
from spvox.pytorch import boxes
from support import greedy_nms, overlaps


def random_boxes(count, side):
    made = torch.rand(count, 7) * torch.tensor([side, side, 2, 5, 3, 2, 14])
    return made + torch.tensor([60, -30, 0, 0.01, 0.01, 0.01, -7])


def test_iou_is_that_of_polygons(device):
    a = random_boxes(60, 6)
    # Some share their edges or their corners with others, and some nearly do.
    a[40:] = a[40:].round() + torch.tensor([0, 0, 0, 1, 1, 1, 0])
    a[40:, 6] *= torch.pi / 2
    b = torch.cat([a, a + 1e-4 * torch.randn(60, 7)])
    shared = overlaps(a, b)
    low = torch.maximum((a[:, 2] - a[:, 5] / 2)[:, None], b[:, 2] - b[:, 5] / 2)
    high = torch.minimum((a[:, 2] + a[:, 5] / 2)[:, None], b[:, 2] + b[:, 5] / 2)
    for iou, both, sides in (
        (boxes.iou_bev, shared, slice(3, 5)),
        (boxes.iou_3d, shared * (high - low).clamp(min=0), slice(3, 6)),
    ):
        expected = both / (a[:, sides].prod(1)[:, None] + b[:, sides].prod(1) - both)
        actual = iou(a.to(device), b.to(device)).cpu()
        torch.testing.assert_close(actual, expected.float(), rtol=0, atol=2e-5)
        assert torch.equal(actual > 1e-5, expected > 1e-5) and 0 <= actual.min() < actual.max() <= 1


def test_nms_keeps_what_a_greedy_loop_keeps(device):
    made, scores = random_boxes(150, 15), torch.rand(150)
    expected = greedy_nms(made, scores, 0.2)
    operands = made.to(device, torch.float64), scores.to(device)
    assert boxes.nms(*operands, 0.2).tolist() == expected
    assert boxes.nms(*operands, 0.2, 5).tolist() == expected[:5]
    assert boxes.nms(operands[0][:0], operands[1][:0], 0.2).tolist() == []


def test_bad_boxes_are_refused():
    with pytest.raises(spvox.InvalidArgument, match=r"box_iou: boxes must be .*\[3, 5\]"):
        boxes.iou_bev(torch.ones(3, 5), torch.ones(3, 7))
    with pytest.raises(spvox.InvalidArgument, match="3 boxes needs one score, got 2"):
        boxes.nms(torch.ones(3, 7), torch.ones(2), 0.5)


def test_fp64_keeps_map_coordinates_and_near_scores_apart(device):
    rows = [[0, y, 0, 0.6, 0.6, 0.6, 0] for y in (5_000_000.2, 5_000_000.3)]
    made = torch.tensor(rows, dtype=torch.float64).to(device)
    for iou in boxes.iou_bev, boxes.iou_3d:
        assert float(iou(made, made)[0, 1]) == pytest.approx(5 / 7)
    scores = torch.tensor([0.5, 0.5 + 1e-12], dtype=torch.float64).to(device)
    assert boxes.nms(made, scores, 0.7).tolist() == [1]
