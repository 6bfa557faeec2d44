"""Functions and layers that join tensors, drop rows or change the kind of a tensor."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from spvox._backend.device import require_tensor
from spvox._backend.rows import sum_rows
from spvox._errors import InvalidArgument
from spvox.minkowski._lacking import lacking
from spvox.minkowski._row_layers import MinkowskiLinear as MinkowskiLinear
from spvox.minkowski._rows import Kind, Rows, require_kind
from spvox.minkowski._tensors import SparseTensor, TensorField, on_cells


def _join(name: str, given: Sequence[Any], join: Callable[[list[Tensor]], Tensor]) -> Any:  # noqa: ANN401
    """The tensors may also come as one list."""
    tensors = given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given
    for tensor in tensors or [None]:
        require_kind(name, tensor)
    return tensors[0]._joined(
        tensors[1:], join([tensors[0]._features_of(name, x) for x in tensors])
    )


def cat(*sparse_tensors: Kind | Sequence[Kind]) -> Kind:
    """The channels of tensors on the same rows, side by side."""
    joined: Kind = _join("cat", sparse_tensors, lambda features: torch.cat(features, 1))
    return joined


def sum(*sparse_tensors: Kind | Sequence[Kind]) -> Kind:
    joined: Kind = _join("sum", sparse_tensors, lambda terms: reduce(torch.add, terms))
    return joined


def mean(*sparse_tensors: Kind | Sequence[Kind]) -> Kind:
    joined: Kind = _join(
        "mean",
        sparse_tensors,
        lambda terms: reduce(torch.add, [term / len(terms) for term in terms]),
    )
    return joined


class MinkowskiUnion(nn.Module):
    """The sum of tensors, on all their cells."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        if not inputs:
            raise InvalidArgument("spvox::MinkowskiUnion: it got no tensor; give it one or more")
        for x in inputs:
            require_kind("MinkowskiUnion", x, SparseTensor)
            inputs[0]._require_manager("MinkowskiUnion", x)
        manager = inputs[0].coordinate_manager
        key, places = manager._union([x._key() for x in inputs])
        features = torch.cat([x.F for x in inputs])
        return on_cells(inputs[0], key, sum_rows(features, places, manager.size(key)))


class MinkowskiPruning(nn.Module):
    """Keeps the rows whose entry in `mask` is true, in their order."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        require_kind("MinkowskiPruning", input, SparseTensor)
        require_tensor("MinkowskiPruning", "mask", mask)
        if mask.dtype not in (torch.bool, torch.uint8) or mask.numel() != len(input):
            raise InvalidArgument(
                f"spvox::MinkowskiPruning: mask must have a bool for each of {len(input)} rows, "
                f"got {mask.dtype} of the shape {list(mask.shape)}"
            )
        key, rows = input.coordinate_manager._prune(input._key(), mask)
        return on_cells(input, key, input.F.index_select(0, rows))


class MinkowskiInterpolation(nn.Module):
    """`input.features_at_coordinates(tfield)`, and if asked, the pairs and their weights."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Tensor | tuple[object, ...]:
        require_kind("MinkowskiInterpolation", input, SparseTensor)
        features = input.features_at_coordinates(tfield)
        if not self.return_kernel_map and not self.return_weights:
            return features
        rows, weights = input._corner_rows("MinkowskiInterpolation", tfield)
        found, weights = rows >= 0, weights.to(torch.promote_types(tfield.dtype, torch.float32))
        pairs = [(rows[found], found.nonzero()[:, 0].int())] if self.return_kernel_map else []
        return features, *pairs, *([weights[found]] if self.return_weights else [])


class MinkowskiToSparseTensor(nn.Module):
    def forward(self, input: TensorField) -> SparseTensor:
        require_kind("MinkowskiToSparseTensor", input, TensorField)
        return input.sparse()


class MinkowskiToDenseTensor(nn.Module):
    def __init__(self, shape: torch.Size | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        require_kind("MinkowskiToDenseTensor", input, SparseTensor)
        return input.dense(self.shape)[0]


class MinkowskiToFeature(nn.Module):
    def forward(self, x: Rows) -> Tensor:
        require_kind("MinkowskiToFeature", x)
        return x.F


if not TYPE_CHECKING:
    __getattr__ = lacking("MinkowskiOps.")
