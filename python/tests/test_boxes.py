"""Rotated boxes, against shapely."""

import numpy as np
import pytest
import shapely
import torch

import spvox
from spvox import utils
from spvox.pytorch import boxes
from support import greedy_nms, outlines, overlaps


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


@pytest.mark.parametrize(("dtype", "turn"), [(np.float32, 1), (np.float64, -1)])
def test_spconvs_functions_on_corners(dtype, turn):
    made, scores = random_boxes(70, 10), torch.rand(70)
    corners = (
        shapely.get_coordinates(outlines(made)).reshape(70, 5, 2)[:, :4][:, ::turn].astype(dtype)
    )
    areas, shared = (made[:, 3] * made[:, 4]).numpy(), overlaps(made, made).numpy()
    iou, standup = shared / (areas[:, None] + areas - shared), torch.rand(70, 70).numpy()
    for function, expected in (utils.rbbox_iou, iou), (utils.rbbox_intersection, shared):
        found = function(corners, corners, standup, 0.1)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected * (standup > 0.1), rtol=0, atol=1e-4)
        assert function(corners[:0], corners, standup[:0], 0).shape == (0, 70)
    np.testing.assert_allclose(
        utils.rbbox_iou_loss(corners[1:], corners[:-1]), iou.diagonal(1), atol=1e-4
    )
    order = scores.numpy().argsort()[::-1]
    assert utils.rotate_non_max_suppression_cpu(corners, order, standup, 0.2) == greedy_nms(
        made, scores, 0.2
    )
    with pytest.raises(spvox.InvalidArgument, match="box 0 is no rectangle"):
        utils.rbbox_iou(corners[:, [0, 2, 1, 3]], corners, standup, 0)


def test_spconvs_functions_on_bounds():
    """The first two overlap by exactly a half, or by 0.6 as pixels."""
    bounds = np.array([[0, 0, 4, 1, 0.9], [0, 0, 2, 1, 0.8], [9, 9, 10, 10, 0.7]], np.float32)
    order, kept = np.array([2, 1, 0], np.int32), np.zeros(3, np.int32)
    assert utils.non_max_suppression_cpu(bounds, order, 0.5) == [2, 1]
    assert utils.non_max_suppression_cpu(bounds, order, 0.55) == [2, 1, 0]
    assert utils.non_max_suppression_cpu(bounds, order, 0.55, eps=1) == [2, 1]
    assert kept[: utils.non_max_suppression(bounds, kept, 0.55, 0)].tolist() == [0, 2]
