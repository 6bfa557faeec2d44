"""The functions of a row that a network has nodes for, against PyTorch's own."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import spvox.pytorch as spconv
from support import close, random_tensor

FUNCTIONS = {
    "tanh": torch.tanh,
    "exp": lambda x: (x / 4).exp(),
    "elu": nn.ELU(0.7),
    "clamp": lambda x: x.clamp(-0.5, 2) + x.clamp_max(0.1) + x.clamp(min=1) + x.clamp(2, 1),
    "relu6": lambda x: F.relu6(x) + nn.Hardtanh(-2, 3)(x),
    "normalize": lambda x: F.normalize(x) + F.normalize(x.relu()[:, :1], eps=2),
    "softmax": lambda x: (x * 30).softmax(1),
    "log_softmax": lambda x: F.log_softmax(x * 30, dim=-1),
    "slices": lambda x: torch.cat([x[:, 2:-1], x[..., ::3], x[:, -1:]], 1),
    "chunks": lambda x: x.chunk(2, 1)[0][:, :2] - x.split([1, 2, x.shape[1] - 3], dim=1)[1],
    "gates": lambda x: x * x[:, :1].sigmoid() - x[:, 1:2] + (x[:, 2:3] - x),
}


class Rows(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.layer = spconv.SubMConv3d(3, channels, 3)

    def forward(self, x):
        y = self.layer(x).features * 8
        return {name: function(y) for name, function in FUNCTIONS.items()}


@pytest.mark.parametrize(
    ("channels", "dtype"), [(5, torch.float32), (32, torch.float32), (16, torch.float16)]
)
def test_they_stay_within_one_network(device, channels, dtype):
    model, x = Rows(channels).to(device, dtype), random_tensor([4, 4, 4], 40, 3, device, dtype)
    x.features = x.features.detach()
    fast = spconv.optimize_for_inference(model, x)
    assert spconv.network_report(fast) == {"": None}
    with torch.no_grad():
        found, expected = fast(x), model(x)
    for name in FUNCTIONS:
        if dtype == torch.float32 or "softmax" not in name:  # those magnify fp16's rounding
            close(found[name], expected[name], 1e-4 if dtype == torch.float32 else 1e-2)
