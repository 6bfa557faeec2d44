"""A sparse U-Net with the keys of spvox::SpUNet, so that C++ can load its weights."""

from collections import OrderedDict

import torch
from torch import nn

import spvox.pytorch as spconv

ENCODED = (32, 32, 64, 128, 256)  # the width at each level on the way down
DECODED = (96, 96, 128, 256, 256)  # and on the way up
BLOCKS = (2, 3, 4, 6)


def norm(channels: int) -> nn.Module:
    return nn.BatchNorm1d(channels, eps=1e-3)


def unit(conv: spconv.conv.SparseConvolution) -> nn.Module:
    return spconv.SparseSequential(conv, norm(conv.out_channels), nn.ReLU())


class Block(spconv.SparseModule):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = spconv.SubMConv3d(inputs, outputs, 3, bias=False), norm(outputs)
        self.conv2, self.bn2 = spconv.SubMConv3d(outputs, outputs, 3, bias=False), norm(outputs)
        self.proj = spconv.SparseSequential()
        if inputs != outputs:
            self.proj.add(spconv.SubMConv3d(inputs, outputs, 1, bias=False))
            self.proj.add(norm(outputs))

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        y = self.conv1(x)
        y = self.conv2(y.replace_feature(self.bn1(y.features).relu()))
        return x.replace_feature((self.bn2(y.features) + self.proj(x).features).relu())


def blocks(inputs: int, width: int, count: int) -> nn.Module:
    named = [(f"block{i}", Block(width if i else inputs, width)) for i in range(count)]
    return spconv.SparseSequential(OrderedDict(named))


class SpUNet(nn.Module):
    def __init__(self, in_channels: int, classes: int) -> None:
        super().__init__()
        self.conv_input = unit(spconv.SubMConv3d(in_channels, ENCODED[0], 5, bias=False))
        self.down, self.enc, self.up, self.dec = (nn.ModuleList() for _ in range(4))
        for level, count in enumerate(BLOCKS):
            fine, coarse = ENCODED[level : level + 2]
            width, below = DECODED[level : level + 2]
            key = f"level{level}"
            down = spconv.SparseConv3d(fine, coarse, 2, stride=2, bias=False, indice_key=key)
            self.down.append(unit(down))
            self.enc.append(blocks(coarse, coarse, count))
            self.up.append(unit(spconv.SparseInverseConv3d(below, width, 2, key, bias=False)))
            self.dec.append(blocks(width + fine, width, 2))
        self.final = spconv.SubMConv3d(DECODED[0], classes, 1)

    def forward(self, x: spconv.SparseConvTensor) -> torch.Tensor:
        """`[rows, classes]`."""
        x = self.conv_input(x)
        skips = []
        for down, encode in zip(self.down, self.enc, strict=True):
            skips.append(x.features)
            x = encode(down(x))
        for up, decode in reversed(list(zip(self.up, self.dec, strict=True))):
            x = up(x)
            x = decode(x.replace_feature(torch.cat([x.features, skips.pop()], 1)))
        scores: torch.Tensor = self.final(x).features
        return scores
