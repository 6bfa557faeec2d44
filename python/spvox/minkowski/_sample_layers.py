"""Layers that work on each sample of a batch: global pooling, broadcasts and instance norm."""

import torch
from torch import Tensor, nn

from spvox._backend.device import require_same_device, sum_type
from spvox._backend.groups import normalize_groups
from spvox._backend.rows import take_rows
from spvox._errors import InvalidArgument
from spvox.minkowski._rows import Kind, Rows, reduce_rows, require_kind
from spvox.minkowski._rows import SparseTensorQuantizationMode as Mode
from spvox.minkowski._tensors import SparseTensor, on_cells


def _require_channels(layer: nn.Module, features: Tensor, name: str, other: Tensor) -> None:
    if features.shape[1] != other.shape[1]:
        raise InvalidArgument(
            f"spvox::{type(layer).__name__}: the input has {features.shape[1]} channels but {name} "
            f"has {other.shape[1]}; give them the same"
        )


class MinkowskiGlobalPooling(nn.Module):
    """One row for each of the input's samples, in order of batch index. This one takes the mean."""

    _mode = Mode.UNWEIGHTED_AVERAGE

    def forward(self, input: Rows) -> SparseTensor:
        require_kind(type(self).__name__, input)
        key = input.coordinate_manager._origin_of(input._key())
        count = input.coordinate_manager.size(key)
        return on_cells(
            input, key, reduce_rows(input.F, input._sample_rows(key), count, self._mode)
        )


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    _mode = Mode.UNWEIGHTED_SUM


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    _mode = Mode.MAX_POOL


class MinkowskiBroadcast(nn.Module):
    """Gives each row of `input` the row of its sample in `input_glob`, from a global pooling."""

    def _combine(self, own: Tensor, shared: Tensor) -> Tensor:
        return shared

    def forward(self, input: Kind, input_glob: SparseTensor) -> Kind:
        name = type(self).__name__
        require_kind(name, input)
        require_kind(name, input_glob, SparseTensor)
        input._require_manager(name, input_glob)
        if any(input_glob.tensor_stride):
            raise InvalidArgument(
                f"spvox::{name}: input_glob has the tensor stride {input_glob.tensor_stride}; give "
                "it the result of a global pooling, or the coordinate_map_key manager.origin()"
            )
        shared = take_rows(input_glob.F, input._sample_rows(input_glob.coordinate_key))
        return input._with(self._combine(input.F, shared))


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    def _combine(self, own: Tensor, shared: Tensor) -> Tensor:
        _require_channels(self, own, "input_glob", shared)
        return own + shared


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    def _combine(self, own: Tensor, shared: Tensor) -> Tensor:
        _require_channels(self, own, "input_glob", shared)
        return own * shared


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def _combine(self, own: Tensor, shared: Tensor) -> Tensor:
        return torch.cat([own, shared], 1)


class MinkowskiInstanceNorm(nn.Module):
    """Normalises each channel of each sample. `weight` and `bias` are `[1, num_features]`."""

    eps = 1e-8

    def __init__(self, num_features: int, dimension: int | None = None) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Kind) -> Kind:
        require_kind(type(self).__name__, input)
        require_same_device(type(self).__name__, input.F, weight=self.weight)
        _require_channels(self, input.F, "the layer", self.weight)
        key = input.coordinate_manager._origin_of(input._key())
        rows, count = input._sample_rows(key), input.coordinate_manager.size(key)
        y = normalize_groups(input.F.to(sum_type(input.dtype)), None, rows, count, self.eps)
        return input._with((y * self.weight + self.bias).to(input.dtype))


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6
