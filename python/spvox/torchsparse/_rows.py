"""Activations, norms, global pooling and cropping: what works on rows or on samples."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from spvox._backend.codes import MAX, MEAN
from spvox._backend.device import sum_type
from spvox._backend.groups import pool_groups
from spvox._backend.rows import take_rows
from spvox._errors import InvalidArgument
from spvox.torchsparse._nn_utils import fapply
from spvox.torchsparse._tensor import Kind, SparseBase, require_sparse


def relu(input: Kind, inplace: bool = True) -> Kind:
    return fapply(input, nn.functional.relu, inplace=inplace)


def leaky_relu(input: Kind, negative_slope: float = 0.1, inplace: bool = True) -> Kind:
    return fapply(input, nn.functional.leaky_relu, negative_slope, inplace=inplace)


def silu(input: Kind, inplace: bool = True) -> Kind:
    return fapply(input, nn.functional.silu, inplace=inplace)


def pool_samples(x: SparseBase, reduction: int) -> Tensor:
    require_sparse("global pooling", x)
    pooled: Tensor = pool_groups(x.feats, None, *x._samples("global pooling"), reduction)
    return pooled


def global_avg_pool(inputs: SparseBase) -> Tensor:
    """`[samples, channels]`, with zeros for a sample that has no rows."""
    return pool_samples(inputs, MEAN)


def global_max_pool(inputs: SparseBase) -> Tensor:
    """`[samples, channels]`, with zeros for a sample that has no rows."""
    return pool_samples(inputs, MAX)


def spcrop(
    input: Kind, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
) -> Kind:
    """The rows whose first three columns are at least `coords_min` and below `coords_max`. In 2.1
    those are the batch index, x and y. The result has new maps, and no `spatial_range`."""
    require_sparse("spcrop", input)
    columns = input.coords[:, :3]
    inside = torch.ones_like(columns, dtype=torch.bool)
    for bound, compare in (coords_min, torch.ge), (coords_max, torch.lt):
        if bound is not None:
            inside &= compare(columns, torch.as_tensor(bound).to(columns))
    kept = inside.all(1)
    return input._plain(input.feats[kept], input.coords[kept], input.stride)


class _OnFeatures(nn.Module):
    def forward(self, input: Kind) -> Kind:
        require_sparse(type(self).__name__, input)
        return input._with(super().forward(input.feats))


class ReLU(_OnFeatures, nn.ReLU):  # type: ignore[misc]
    """`torch.nn.ReLU` of the features."""


class LeakyReLU(_OnFeatures, nn.LeakyReLU):  # type: ignore[misc]
    """`torch.nn.LeakyReLU` of the features."""


class SiLU(_OnFeatures, nn.SiLU):  # type: ignore[misc]
    """`torch.nn.SiLU` of the features."""


class BatchNorm(_OnFeatures, nn.BatchNorm1d):  # type: ignore[misc]
    """`torch.nn.BatchNorm1d` of the features."""


class InstanceNorm(_OnFeatures, nn.InstanceNorm1d):  # type: ignore[misc]
    """`torch.nn.InstanceNorm1d` of the features, which normalises each row over its channels. For
    each channel of each sample, use a `GroupNorm` with a group for each channel."""


class GroupNorm(nn.GroupNorm):
    """Normalises each group of channels over the rows of each sample."""

    def forward(self, input: Kind) -> Kind:  # type: ignore[override]
        require_sparse("GroupNorm", input)
        samples, count = input._samples("GroupNorm")
        if input.feats.shape[1] != self.num_channels:
            raise InvalidArgument(
                f"spvox::GroupNorm: feats must be [rows, {self.num_channels}], "
                f"got the shape {list(input.feats.shape)}"
            )

        def mean(values: Tensor) -> Tensor:
            by_sample = pool_groups(values.mean(2), None, samples, count, MEAN)
            spread: Tensor = take_rows(by_sample, samples)
            return spread[..., None]

        x = input.feats.to(sum_type(input.feats.dtype))
        x = torch.unflatten(x, 1, (self.num_groups, self.num_channels // self.num_groups))
        centred = x - mean(x)
        y = (centred * (mean(centred.square()) + self.eps).rsqrt()).flatten(1)
        return input._with((y * self.weight + self.bias if self.affine else y).to(input.feats))


class GlobalAvgPool(nn.Module):
    """Gives `[samples, channels]`."""

    def forward(self, input: SparseBase) -> Tensor:
        return global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    """Gives `[samples, channels]`."""

    def forward(self, input: SparseBase) -> Tensor:
        return global_max_pool(input)


class SparseCrop(nn.Module):
    """`spcrop` as a layer."""

    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: Kind) -> Kind:
        return spcrop(input, self.coords_min, self.coords_max)
