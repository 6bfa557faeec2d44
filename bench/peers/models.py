"""The backbones in PyTorch on spconv, under the keys of their original checkpoints."""

from collections import OrderedDict
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import nn

from library import spconv

Sparse: TypeAlias = spconv.SparseConvTensor


def calibrate(model: nn.Module, x: Sparse) -> None:
    """Gives each norm the statistics of this input and seeded factors, then freezes it.

    The convolutions stay in training mode, since spconv's CPU build takes a bias only there.
    """
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d)]
    for layer in norms:
        layer.momentum = 1.0
        layer.weight.uniform_(0.5, 1.5)
        layer.bias.uniform_(-0.2, 0.6)
    model(x)
    for layer in norms:
        layer.eval()


def norm(channels: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)


def unit(conv: nn.Module) -> spconv.SparseSequential:
    return spconv.SparseSequential(conv, norm(conv.out_channels), nn.ReLU())


class Block(spconv.SparseModule):
    def __init__(self, inputs: int, outputs: int, bias: bool, key: str) -> None:
        super().__init__()
        self.conv1 = spconv.SubMConv3d(inputs, outputs, 3, bias=bias, indice_key=key)
        self.bn1 = norm(outputs)
        self.relu1 = nn.ReLU()
        self.conv2 = spconv.SubMConv3d(outputs, outputs, 3, bias=bias, indice_key=key)
        self.bn2 = norm(outputs)
        shortcut = [spconv.SubMConv3d(inputs, outputs, 1, bias=False), norm(outputs)]
        self.proj = spconv.SparseSequential(*(shortcut if inputs != outputs else []))

    def forward(self, x: Sparse) -> Sparse:
        y = self.conv1(x)
        y = self.conv2(y.replace_feature(self.relu1(self.bn1(y.features))))
        return y.replace_feature((self.bn2(y.features) + self.proj(x).features).relu_())


def sp_middle_fhd() -> nn.Module:
    stages = (
        ((4, 16, 16), 32, 3, 2, 1),
        ((32, 32, 32), 64, 3, 2, 1),
        ((64, 64, 64, 64), 64, 3, 2, (0, 1, 1)),
        ((64, 64, 64, 64), 64, (3, 1, 1), (2, 1, 1), 0),
    )
    convs = []
    for number, (widths, *strided) in enumerate(stages):
        for inputs, outputs in pairwise(widths):
            convs.append(
                spconv.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=f"subm{number}")
            )
        convs.append(spconv.SparseConv3d(widths[-1], *strided, bias=False))
    layers = [layer for conv in convs for layer in (conv, norm(conv.out_channels), nn.ReLU())]
    model: nn.Module = spconv.SparseSequential(middle_conv=spconv.SparseSequential(*layers))
    return model


def voxel_res_backbone8x(in_channels: int) -> nn.Module:
    def blocks(width: int) -> list[Block]:
        return [Block(width, width, True, f"subm{width}") for _ in range(2)]

    stages = OrderedDict(
        conv_input=unit(spconv.SubMConv3d(in_channels, 16, 3, bias=False, indice_key="subm16")),
        conv1=spconv.SparseSequential(*blocks(16)),
    )
    for number, width, padding in ((2, 32, 1), (3, 64, 1), (4, 128, (0, 1, 1))):
        down = spconv.SparseConv3d(width // 2, width, 3, 2, padding, bias=False)
        stages[f"conv{number}"] = spconv.SparseSequential(unit(down), *blocks(width))
    stages["conv_out"] = unit(spconv.SparseConv3d(128, 128, (3, 1, 1), (2, 1, 1), bias=False))
    model: nn.Module = spconv.SparseSequential(stages)
    return model


class SpUNet(nn.Module):
    def __init__(self, in_channels: int, classes: int) -> None:
        super().__init__()

        def blocks(inputs: int, width: int, count: int, level: int) -> nn.Module:
            widths = [inputs] + [width] * count
            made = OrderedDict(
                (f"block{i}", Block(widths[i], width, False, f"subm{level}")) for i in range(count)
            )
            sequence: nn.Module = spconv.SparseSequential(made)
            return sequence

        encoded = (32, 32, 64, 128, 256)  # the width at each level on the way down
        decoded = (96, 96, 128, 256, 256)  # and on the way up
        self.conv_input = unit(spconv.SubMConv3d(in_channels, 32, 5, bias=False))
        self.down, self.enc, self.up, self.dec = (nn.ModuleList() for _ in range(4))
        for level, count in enumerate((2, 3, 4, 6)):
            fine, coarse, key = encoded[level], encoded[level + 1], f"down{level}"
            self.down.append(
                unit(spconv.SparseConv3d(fine, coarse, 2, 2, bias=False, indice_key=key))
            )
            self.enc.append(blocks(coarse, coarse, count, level + 1))
            width = decoded[level]
            self.up.append(
                unit(spconv.SparseInverseConv3d(decoded[level + 1], width, 2, key, bias=False))
            )
            self.dec.append(blocks(width + fine, width, 2, level))
        self.final = spconv.SubMConv3d(decoded[0], classes, 1, bias=True)

    def forward(self, x: Sparse) -> Sparse:
        x = self.conv_input(x)
        skips = []
        for down, blocks in zip(self.down, self.enc, strict=True):
            skips.append(x)
            x = blocks(down(x))
        for up, blocks in zip(reversed(self.up), reversed(self.dec), strict=True):
            x = up(x)
            x = blocks(x.replace_feature(torch.cat((x.features, skips.pop().features), dim=1)))
        return self.final(x)


def by_name(name: str, in_channels: int) -> nn.Module:
    """As the backbone example's --model."""
    if name == "spmiddlefhd":
        return sp_middle_fhd()
    return SpUNet(in_channels, 19) if name == "spunet" else voxel_res_backbone8x(in_channels)
