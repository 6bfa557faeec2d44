"""From a .pth file, through the converter, to the C++ examples, against the model on spconv."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import spconv.pytorch as theirs
import torch
from safetensors.torch import load_file

import networks
from support import close, greedy_nms, in_cell_order

CONVERTER = Path(__file__).parents[2] / "scripts/convert_checkpoint.py"


@pytest.fixture
def convert(example, tmp_path):
    def run(checkpoint, layout):
        torch.save(checkpoint, tmp_path / "saved.pth")
        function = runpy.run_path(CONVERTER)["convert"]
        function(tmp_path / "saved.pth", tmp_path / "weights", layout, None, None)

    return run


def scan(path, shape, size, corner, channels):
    """Clumps of points, each in the middle of a voxel of its own."""
    middles = (torch.rand(12, 1, 3) * (torch.tensor(shape) - 13)).int()
    cells = (middles + torch.randint(12, (12, 40, 3))).flatten(0, 1).unique(dim=0)
    positions = (cells.flip(1) + 0.5) * torch.tensor(size) + torch.tensor(corner)
    points = torch.cat([positions, torch.rand(len(cells), channels - 3)], 1)
    np.save(path, points.numpy())
    return theirs.SparseConvTensor(points, torch.nn.functional.pad(cells, (1, 0)).int(), shape, 1)


def test_second_from_mmdetection3d_on_spconv_2_0(convert, example, tmp_path):
    x = scan(tmp_path / "scan.npy", [41, 1600, 1408], [0.05, 0.05, 0.1], [0, -40, -3], 4)
    model = networks.calibrated(networks.backbone8x(theirs, 4, False), x)
    state = {"bbox_head.conv_cls.weight": torch.ones(2, 2, 1, 1)}
    for key, value in model.state_dict().items():
        key = f"encoder_layers.encoder_layer{key[4:]}" if key[4].isdigit() else key
        state[f"middle_encoder.{key}"] = value.movedim(0, 3) if value.ndim == 5 else value
    convert({"meta": {"epoch": 40}, "state_dict": state}, None)
    example("backbone", "scan.npy", "--model", "voxel8x", "--weights", "weights", "--output", "y")
    cells, values = in_cell_order(SimpleNamespace(**load_file(tmp_path / "y")))
    expected_cells, expected = in_cell_order(model(x))
    assert torch.equal(cells, expected_cells)
    close(values, expected, 1e-4)


def decoded(head, first_label):
    """`[boxes, 11]`: nine values, the score and the label."""
    scores, places = head["hm"].features.sigmoid().flatten().topk(500)
    classes = head["hm"].features.shape[1]
    own = {name: y.features[places // classes] for name, y in head.items()}
    middles = (head["hm"].indices[places // classes][:, [2, 1]] + own["center"]) * 8 * 0.075 - 54
    yaws = torch.atan2(own["rot"][:, 1:], own["rot"][:, :1])
    ranks = torch.stack([scores, places % classes + first_label], 1)
    found = torch.cat([middles, own["center_z"], own["dim"].exp(), yaws, own["vel"], ranks], 1)
    found = found[(scores > 0.1) & (middles.abs() <= 61.2).all(1) & (found[:, 2].abs() <= 10)]
    return found[greedy_nms(found, found[:, 9], 0.2)[:83]]


def test_voxelnext_from_openpcdet_to_its_boxes(convert, example, tmp_path):
    x = scan(tmp_path / "scan.npy", [41, 1440, 1440], [0.075, 0.075, 0.2], [-54, -54, -5], 5)
    model = networks.calibrated(networks.VoxelNeXt(theirs), x)
    for head in model.dense_head.heads_list[3:]:
        head.hm[
            1
        ].bias -= 2.6  # so that the least score matters there, and the most boxes elsewhere
    convert({"model_state": model.state_dict() | {"global_step": torch.tensor([9])}}, "spconv2")
    example("detect", "scan.npy", "--weights", "weights", "--output", "boxes")
    first_labels = 1 + np.cumsum([0, *model.CLASSES[:-1]])
    expected = torch.cat([*map(decoded, model(x), first_labels.tolist())])
    found = load_file(tmp_path / "boxes")
    assert found["labels"].tolist() == expected[:, 10].tolist() and 250 < len(expected) < 498
    actual = torch.cat([found["boxes"], found["scores"][:, None]], 1)
    torch.testing.assert_close(actual, expected[:, :10], rtol=1e-3, atol=1e-3)
