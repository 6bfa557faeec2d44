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
from spvox.minkowski._modes import MinkowskiModuleBase
from spvox.minkowski._row_layers import MinkowskiLinear as MinkowskiLinear
from spvox.minkowski._rows import Kind, Rows, require_kind
from spvox.minkowski._tensors import SparseTensor as SparseTensor
from spvox.minkowski._tensors import TensorField as TensorField
from spvox.minkowski._tensors import on_cells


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


def var(*sparse_tensors: Kind | Sequence[Kind]) -> Kind:
    """The mean square distance of the tensors from their mean."""
    joined: Kind = _join(
        "var", sparse_tensors, lambda terms: torch.stack(terms).var(0, correction=0)
    )
    return joined


_sum = sum


class _Stack(nn.Sequential):
    _join: Callable[..., Any]

    def forward(self, input: Kind) -> Kind:
        joined: Kind = self._join([branch(input) for branch in self])
        return joined


class MinkowskiStackCat(_Stack):
    """`cat` of what each of its modules makes of the input."""

    _join = staticmethod(cat)


class MinkowskiStackSum(_Stack):
    """`sum` of what each of its modules makes of the input."""

    _join = staticmethod(sum)


class MinkowskiStackMean(_Stack):
    """`mean` of what each of its modules makes of the input."""

    _join = staticmethod(mean)


class MinkowskiStackVar(_Stack):
    """`var` of what each of its modules makes of the input."""

    _join = staticmethod(var)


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


class MinkowskiPruning(MinkowskiModuleBase):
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


class MinkowskiInterpolation(MinkowskiModuleBase):
    """`input.features_at_coordinates(tfield)`, and if asked, the pairs and their weights."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Tensor | tuple[object, ...]:
        require_kind("MinkowskiInterpolation", input, SparseTensor)
        features = input.features_at_coordinates(tfield)
        if not self.return_kernel_map and not self.return_weights:
            return features
        manager = input.coordinate_manager
        rows, points, weights = manager.interpolation_map_weight(input.coordinate_key, tfield)
        return (
            features,
            *[(rows, points)] * self.return_kernel_map,
            *[weights] * self.return_weights,
        )


def _require_map(operation: str, shape: Sequence[int]) -> None:
    if not 3 <= len(shape) <= 6:
        raise InvalidArgument(
            f"spvox::{operation}: it got the shape {list(shape)}; give one of batch, channels and "
            "1 to 4 axes"
        )


def dense_coordinates(shape: Sequence[int]) -> Tensor:
    """Every cell of a `[batch, channels, *space]` map, with the last axis fastest."""
    _require_map("dense_coordinates", shape)
    axes = [torch.arange(extent, dtype=torch.int32) for extent in (shape[0], *shape[2:])]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)


def to_sparse(
    x: Tensor,
    format: str | None = None,
    coordinates: object = None,
    device: torch.device | str | None = None,
) -> SparseTensor:
    """The cells of a dense map that are not all zeros. `format` has a letter for each axis: B for
    the first, C for the channels, by default the second, and X. `coordinates` has no effect."""
    require_tensor("to_sparse", "x", x)
    _require_map("to_sparse", x.shape)
    format = format or "BC".ljust(x.ndim, "X")
    if (len(format), format.rfind("B"), format.count("C")) != (x.ndim, 0, 1):
        raise InvalidArgument(
            f"spvox::to_sparse: the format is {format!r}; give {x.ndim} letters, such as "
            f"{'BC'.ljust(x.ndim, 'X')}, with B first and one C"
        )
    x = x.movedim(format.index("C"), -1)
    cells = (x != 0).any(-1).nonzero()
    return SparseTensor(x[cells.unbind(1)], cells, device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    """Every cell of a `[batch, channels, *space]` map, at `coordinates` if those are given."""
    require_tensor("to_sparse_all", "dense_tensor", dense_tensor)
    _require_map("to_sparse_all", dense_tensor.shape)
    cells = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    features = dense_tensor.movedim(1, -1).flatten(0, -2)
    return SparseTensor(features, cells, device=dense_tensor.device)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """`sparse()` of a field, or `to_sparse_all` of a dense map. As in MinkowskiEngine, it is
    `to_sparse` only where it has both `remove_zeros` and `coordinates`."""

    remove_zeros = True
    coordinates: Tensor | None = None

    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        if not isinstance(input, Tensor):
            require_kind("MinkowskiToSparseTensor", input, TensorField)
            return input.sparse()
        if self.remove_zeros and self.coordinates is not None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    """The map of `dense(shape)`."""

    def __init__(self, shape: torch.Size | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        require_kind("MinkowskiToDenseTensor", input, SparseTensor)
        return input.dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    """The features of a tensor."""

    def forward(self, x: Rows) -> Tensor:
        require_kind("MinkowskiToFeature", x)
        return x.F


if not TYPE_CHECKING:
    __getattr__ = lacking("MinkowskiOps.")
