"""Quantising and batching point clouds, from NumPy or PyTorch, and initialising kernels."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spvox._backend.signed_cells import distinct, floored
from spvox._errors import InvalidArgument
from spvox.minkowski._kernel import checked_dimension
from spvox.minkowski._lacking import lacking

Array = Tensor | NDArray[Any]


def _tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(np.array(array))


def _positions(array: Array) -> Tensor:
    """PyTorch can do little with unsigned integers."""
    unsigned = isinstance(array, np.ndarray) and array.dtype.kind == "u"
    return _tensor(np.asarray(array, np.float64) if unsigned else array)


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


def _require_rows(operation: str, rows: int, **others: Array | None) -> None:
    for name, other in others.items():
        if other is not None and len(other) != rows:
            raise InvalidArgument(
                f"spvox::{operation}: there are {rows} coordinates but {len(other)} {name}; give "
                "one for each"
            )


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
    points = _positions(coordinates)
    axes = checked_dimension("sparse_quantize", points.shape[1] if points.ndim == 2 else None)
    _require_rows("sparse_quantize", len(points), features=features, labels=labels)
    if quantization_size is not None:
        points = _tensor(_divided(coordinates, quantization_size, axes))
    indices = nn.functional.pad(floored("sparse_quantize", points.to(device)), [1, 0])
    cells, first, places = distinct(indices, [1, *[-1] * axes])
    if return_maps_only:
        return (first, places) if return_inverse else first

    results: list[Array] = [cells[:, 1:].contiguous()]
    if features is not None:
        rows = first.to(features.device) if isinstance(features, Tensor) else first.cpu().numpy()
        results.append(features[rows])
    if labels is not None:
        given = _tensor(labels).to(device).flatten()
        agreed = given[first].to(torch.promote_types(given.dtype, torch.int32))
        results.append(agreed.index_fill(0, places[given != given[first][places]], ignore_label))
    results += [first] * return_index + [places] * return_inverse
    if labels is not None and isinstance(coordinates, np.ndarray):
        results = [part.cpu().numpy() if isinstance(part, Tensor) else part for part in results]
    return results[0] if len(results) == 1 else tuple(results)


def batched_coordinates(
    coords: Sequence[Array],
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> Tensor:
    """All rows, each after the index of its cloud. For int32 they are rounded down."""
    clouds = [_positions(cloud) for cloud in coords]
    if len({cloud.shape[1:] for cloud in clouds}) != 1 or clouds[0].ndim != 2:
        raise InvalidArgument(
            "spvox::batched_coordinates: it takes a list of matrices of one width, got the shapes "
            f"{[list(cloud.shape) for cloud in clouds[:8]]}"
        )
    if not dtype.is_floating_point:
        clouds = [floored("batched_coordinates", cloud) for cloud in clouds]
    rows = [nn.functional.pad(c.to(dtype), [1, 0], value=batch) for batch, c in enumerate(clouds)]
    return torch.cat(rows).to(device or "cpu")


def sparse_collate(
    coords: Sequence[Array],
    feats: Sequence[Array],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> tuple[Any, ...]:
    """The batched coordinates, the features, and the labels if there are any."""
    batched = batched_coordinates(coords, dtype, device or _tensor(coords[0]).device)
    features = torch.cat([_tensor(part) for part in feats])
    _require_rows("sparse_collate", len(batched), features=features)
    if labels is None:
        return batched, features
    arrays = isinstance(labels[0], Tensor | np.ndarray)
    return batched, features, torch.cat([*map(_tensor, labels)]) if arrays else list(labels)


def batch_sparse_collate(
    data: Sequence[Sequence[Any]],
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> tuple[Any, ...]:
    """`sparse_collate` as the `collate_fn` of a data loader."""
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """For a kernel of `[taps, in, out]`. A matrix counts as `[out, in]`, as in MinkowskiEngine."""
    if mode not in ("fan_in", "fan_out") or tensor.ndim not in (2, 3):
        raise InvalidArgument(
            "spvox::kaiming_normal_: it takes a kernel of 2 or 3 axes and the mode fan_in or "
            f"fan_out, got the shape {list(tensor.shape)} and {mode!r}"
        )
    taps, fan_in, fan_out = tensor.shape if tensor.ndim == 3 else (1, *tensor.shape[::-1])
    fan = taps * (fan_in if mode == "fan_in" else fan_out)
    gain = nn.init.calculate_gain(nonlinearity, a)  # type: ignore[arg-type]
    return nn.init.normal_(tensor, std=gain / math.sqrt(fan))


if not TYPE_CHECKING:
    __getattr__ = lacking("utils.")
