"""Finding the cells of points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spvox._backend.signed_cells import distinct, floored
from spvox._errors import InvalidArgument
from spvox.minkowski._kernel import Size, checked_dimension
from spvox.minkowski._manager import CoordinateManager
from spvox.minkowski.utils._arrays import Array, as_positions, as_tensor, require_rows


def _divided(coordinates: Array, size: float | Sequence[float] | Array, axes: int) -> Array:
    """In MinkowskiEngine's arithmetic, which is NumPy's or PyTorch's, but for its rounding to fp32
    of large integers and of the sizes for fp64 tensors."""
    listed = isinstance(size, Sequence | np.ndarray | Tensor)
    sizes = np.asarray(size.cpu() if isinstance(size, Tensor) else size)
    if sizes.size not in (1, axes):
        raise InvalidArgument(
            f"spvox::sparse_quantize: quantization_size has {sizes.size} values; "
            f"give one, or {axes}"
        )
    if not isinstance(coordinates, Tensor):
        return np.asarray(coordinates) / (sizes if listed else size)

    def quotient(points: Tensor) -> Tensor:
        dtype = torch.promote_types(points.dtype, torch.float32)
        divisor: Any = torch.tensor(sizes, dtype=dtype).to(points.device) if listed else size
        return torch.div(points, divisor)

    if coordinates.is_floating_point():
        return quotient(coordinates)
    wide = quotient(coordinates.double())
    large = torch.maximum(coordinates.double().abs(), wide.abs()) >= 2**22
    return torch.where(large, wide, quotient(coordinates.float()))


def sparse_quantize(
    coordinates: Array,
    features: Array | None = None,
    labels: Array | None = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: float | Sequence[float] | Array | None = None,
    device: torch.device | str = "cpu",
) -> Any:  # noqa: ANN401
    """The distinct `floor(coordinates / quantization_size)`, in order of first appearance.

    After them come, where given or asked for: the features of each cell's first point; its label,
    or `ignore_label` if its points disagree; that point; and the cell of each point.
    """
    points = as_positions(coordinates)
    axes = checked_dimension("sparse_quantize", points.shape[1] if points.ndim == 2 else None)
    require_rows("sparse_quantize", len(points), features=features, labels=labels)
    if quantization_size is not None:
        points = as_tensor(_divided(coordinates, quantization_size, axes))
    indices = nn.functional.pad(floored("sparse_quantize", points.to(device)), [1, 0])
    cells, first, places = distinct(indices, [1, *[-1] * axes])
    if return_maps_only:
        return (first, places) if return_inverse else first

    results: list[Array] = [cells[:, 1:].contiguous()]
    if features is not None:
        rows = first.to(features.device) if isinstance(features, Tensor) else first.cpu().numpy()
        results.append(features[rows])
    if labels is not None:
        given = as_tensor(labels).to(device).flatten()
        agreed = given[first].to(torch.promote_types(given.dtype, torch.int32))
        results.append(agreed.index_fill(0, places[given != given[first][places]], ignore_label))
    results += [first] * return_index + [places] * return_inverse
    if labels is not None and isinstance(coordinates, np.ndarray):
        results = [part.cpu().numpy() if isinstance(part, Tensor) else part for part in results]
    return results[0] if len(results) == 1 else tuple(results)


def quantize(coords: Array) -> tuple[Array, Array]:
    """The first row of each distinct cell, and the cell of each row, as arrays of the same kind."""
    device = coords.device if isinstance(coords, Tensor) else "cpu"
    first, places = sparse_quantize(
        coords, return_inverse=True, return_maps_only=True, device=device
    )
    return (first, places) if isinstance(coords, Tensor) else (first.numpy(), places.numpy())


def quantize_label(coords: Array, labels: Array, ignore_label: int) -> tuple[Array, Array, Array]:
    """The same, and then the label of each cell, or `ignore_label` if its rows disagree."""
    device = coords.device if isinstance(coords, Tensor) else "cpu"
    _, agreed, first, places = sparse_quantize(
        coords, None, labels, ignore_label, return_index=True, return_inverse=True, device=device
    )
    return first, places, agreed


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Size = 1) -> tuple[Tensor, Tensor]:
    """`quantize` for coordinates with a batch index."""
    manager = CoordinateManager(coordinates.shape[-1] - 1)
    return manager.insert_and_map(coordinates, tensor_stride)[1]


def _matrix(operation: str, cells: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(cells, np.ndarray) or cells.ndim != 2:
        raise InvalidArgument(
            f"spvox::{operation}: it got a {type(cells).__name__} of the shape "
            f"{list(np.shape(cells))}; give a NumPy matrix"
        )
    return cells


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """The 64-bit FNV-1 hash of each row, with its numbers in the place of bytes."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in _matrix("fnv_hash_vec", arr).astype(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


def ravel_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """The row-major offset of each row in the smallest box that holds them all."""
    offsets = np.zeros(len(arr), np.uint64)
    for column in (_matrix("ravel_hash_vec", arr) - arr.min(0)).astype(np.uint64).T:
        offsets = offsets * (column.max() + np.uint64(1)) + column
    return offsets
