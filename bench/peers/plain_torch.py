"""The part of spconv's interface that the models use, as gather, matmul and index_add.

It is the baseline where spconv is not installed.
"""

import itertools
import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

Triple = int | tuple[int, int, int]
Pairs = list[tuple[Tensor, Tensor]]  # for each tap, input rows and output rows


@dataclass
class SparseConvTensor:
    features: Tensor
    indices: Tensor
    spatial_shape: list[int]
    batch_size: int
    indice_dict: dict[str, tuple[Pairs, "SparseConvTensor"]] = field(default_factory=dict)

    def replace_feature(self, features: Tensor) -> "SparseConvTensor":
        return replace(self, features=features)


class SparseModule(nn.Module):
    pass


class SparseSequential(SparseModule):
    def __init__(self, *layers: nn.Module, **named: nn.Module) -> None:
        super().__init__()
        for position, layer in enumerate(layers):
            named |= layer if isinstance(layer, dict) else {str(position): layer}
        for name, layer in named.items():
            self.add_module(name, layer)

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        for layer in self.children():
            x = (
                layer(x)
                if isinstance(layer, SparseModule)
                else x.replace_feature(layer(x.features))
            )
        return x


def keys_of(cells: Tensor, shape: list[int]) -> Tensor:
    """-1 outside the grid."""
    keys = ((cells[..., 0] * shape[0] + cells[..., 1]) * shape[1] + cells[..., 2]) * shape[2]
    inside = (cells[..., 1:] >= 0) & (cells[..., 1:] < cells.new_tensor(shape))
    return torch.where(inside.all(-1), keys + cells[..., 3], -1)


def cells_of(keys: Tensor, shape: list[int]) -> Tensor:
    area = shape[1] * shape[2]
    columns = keys // (shape[0] * area), keys // area % shape[0], keys // shape[2] % shape[1]
    return torch.stack((*columns, keys % shape[2]), 1).int()


class SparseConv3d(SparseModule):
    subm = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Triple,
        stride: Triple = 1,
        padding: Triple = 0,
        bias: bool = True,
        indice_key: str | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = (
            [size] * 3 if isinstance(size, int) else list(size)
            for size in (kernel_size, stride, padding)
        )
        if self.subm:
            self.padding = [size // 2 for size in self.kernel_size]
        self.out_channels, self.indice_key = out_channels, indice_key
        bound = (in_channels * math.prod(self.kernel_size)) ** -0.5
        weight = torch.empty(out_channels, *self.kernel_size, in_channels)
        self.weight = nn.Parameter(weight.uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def find_pairs(self, x: SparseConvTensor) -> tuple[Pairs, SparseConvTensor]:
        axes = zip(x.spatial_shape, self.kernel_size, self.stride, self.padding, strict=True)
        shape = [(size + 2 * pad - kernel) // step + 1 for size, kernel, step, pad in axes]
        cells = x.indices.long()
        taps = cells.new_tensor(list(itertools.product([0], *map(range, self.kernel_size))))
        starts = cells + cells.new_tensor([0, *self.padding]) - taps[:, None]
        stride = cells.new_tensor([1, *self.stride])
        reached = torch.where((starts % stride == 0).all(-1), keys_of(starts // stride, shape), -1)
        if self.subm:
            keys, order = keys_of(cells, shape).sort()
        else:
            keys = reached[reached >= 0].unique()
            order = torch.arange(len(keys), device=keys.device)
        places = torch.searchsorted(keys, reached).clamp(max=len(keys) - 1)
        tap, inputs = (keys[places] == reached).nonzero(as_tuple=True)
        sizes = tap.bincount(minlength=len(taps)).tolist()
        pairs = list(zip(inputs.split(sizes), order[places[tap, inputs]].split(sizes), strict=True))
        indices = x.indices if self.subm else cells_of(keys, shape)
        return pairs, replace(x, indices=indices, spatial_shape=shape)

    def route(self, x: SparseConvTensor) -> tuple[Pairs, SparseConvTensor]:
        if self.subm and self.indice_key in x.indice_dict:
            return x.indice_dict[self.indice_key][0], x
        pairs, output = self.find_pairs(x)
        if self.indice_key:
            output = replace(output, indice_dict={**x.indice_dict, self.indice_key: (pairs, x)})
        return pairs, output

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        if self.kernel_size == self.stride == [1, 1, 1]:  # spconv reads such a weight as [in, out]
            output, sums = x, x.features @ self.weight.view(-1, self.out_channels)
        else:
            pairs, output = self.route(x)
            sums = x.features.new_zeros(len(output.indices), self.out_channels)
            for weight, (inputs, outputs) in zip(
                self.weight.flatten(1, 3).unbind(1), pairs, strict=True
            ):
                sums.index_add_(0, outputs, x.features[inputs] @ weight.T)
        return output.replace_feature(sums if self.bias is None else sums + self.bias)


class SubMConv3d(SparseConv3d):
    subm = True


class SparseInverseConv3d(SparseConv3d):
    def __init__(self, inputs: int, outputs: int, kernel: Triple, key: str, bias: bool) -> None:
        super().__init__(inputs, outputs, kernel, bias=bias, indice_key=key)

    def route(self, x: SparseConvTensor) -> tuple[Pairs, SparseConvTensor]:
        pairs, target = x.indice_dict[str(self.indice_key)]
        return [(b, a) for a, b in pairs], replace(target, indice_dict=x.indice_dict)
