"""What the tests of export_onnx share."""

from types import SimpleNamespace

import torch
from torch import nn

from support import close, in_cell_order, random_tensor


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def voxels(shape, rows, channels):
    return random_tensor(shape, rows, channels, dtype=torch.float32)


def check_outputs(actual, expected, tolerance=2e-5):
    keys = set()
    for name, y in expected.items():
        if isinstance(y, torch.Tensor):
            close(actual[name], y, tolerance)
            keys.add(name)
            continue
        saved = {part: actual[f"{name}.{part}"] for part in ("indices", "features")}
        (cells, values), (their_cells, theirs) = map(in_cell_order, (SimpleNamespace(**saved), y))
        assert torch.equal(cells, their_cells.int())
        close(values, theirs, tolerance)
        keys |= {f"{name}.{part}" for part in saved}
    assert set(actual) == keys
