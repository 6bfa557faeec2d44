"""Layers that work on each sample of a batch: global pooling, broadcasts and instance norm."""

import torch
from torch import Tensor, nn

from spvox._backend.device import require_same_device, sum_type
from spvox._backend.groups import normalize_groups, pool_groups
from spvox._backend.rows import take_rows
from spvox._errors import InvalidArgument
from spvox.minkowski._keys import CoordinateMapKey
from spvox.minkowski._modes import BroadcastMode, MinkowskiModuleBase, PoolingMode, reduction_of
from spvox.minkowski._rows import Kind, Rows, require_kind
from spvox.minkowski._tensors import SparseTensor, on_cells


def _require_channels(layer: nn.Module, features: Tensor, name: str, other: Tensor) -> None:
    if features.shape[1] != other.shape[1]:
        raise InvalidArgument(
            f"spvox::{type(layer).__name__}: the input has {features.shape[1]} channels but {name} "
            f"has {other.shape[1]}; give them the same"
        )


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """One row for each of the input's samples, in order of batch index, or for each cell of a
    target that a global pooling or `origin()` gave. It takes the mean, unless `mode` says else."""

    pooling_mode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        if mode is not None:
            reduction_of(type(self).__name__, mode, "GLOBAL")
            self.pooling_mode = mode

    @property
    def _reduction(self) -> int:
        return reduction_of(type(self).__name__, self.pooling_mode, "GLOBAL")

    def forward(
        self, input: Rows, coordinates: SparseTensor | CoordinateMapKey | None = None
    ) -> SparseTensor:
        name, target = type(self).__name__, coordinates
        require_kind(name, input)
        manager = input.coordinate_manager
        if isinstance(target, SparseTensor):
            input._require_manager(name, target)
            target = target.coordinate_key
        if target is not None and (
            not isinstance(target, CoordinateMapKey) or any(target.tensor_stride)
        ):
            raise InvalidArgument(
                f"spvox::{name}: the target is not one of samples; give it the result of a global "
                "pooling, or manager.origin()"
            )
        key = target or manager._origin_of(input._key())
        if not key.is_key_set():
            key._become(manager._origin_of(input._key()))
        rows, count = input._sample_rows(key), manager.size(key)
        return on_cells(input, key, pool_groups(input.F, None, rows, count, self._reduction))


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    """The mean of each sample."""


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    """The sum of each sample."""

    pooling_mode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    """The maximum of each sample."""

    pooling_mode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX


class MinkowskiBroadcast(MinkowskiModuleBase):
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
    """Each row plus that of its sample."""

    operation_type = BroadcastMode.ELEMENTWISE_ADDITON

    def _combine(self, own: Tensor, shared: Tensor) -> Tensor:
        _require_channels(self, own, "input_glob", shared)
        return own + shared


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    """Each row times that of its sample."""

    operation_type = BroadcastMode.ELEMENTWISE_MULTIPLICATION

    def _combine(self, own: Tensor, shared: Tensor) -> Tensor:
        _require_channels(self, own, "input_glob", shared)
        return own * shared


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    """Each row followed by that of its sample."""

    def _combine(self, own: Tensor, shared: Tensor) -> Tensor:
        return torch.cat([own, shared], 1)


def normalized(x: Rows, eps: float) -> Tensor:
    """Each channel of each sample, in the type of its sums."""
    key = x.coordinate_manager._origin_of(x._key())
    rows, count = x._sample_rows(key), x.coordinate_manager.size(key)
    y: Tensor = normalize_groups(x.F.to(sum_type(x.dtype)), None, rows, count, eps)
    return y


class MinkowskiInstanceNorm(MinkowskiModuleBase):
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
        y = normalized(input, self.eps)
        return input._with((y * self.weight + self.bias).to(input.dtype))


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    """The same with a larger `eps`."""

    eps = 1e-6
