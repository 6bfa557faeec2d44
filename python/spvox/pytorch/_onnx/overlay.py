"""The cells of a sparse tensor whose indices the model computed.

The file can say only that an axis is a multiple of one of the old ones, and that the rows which
then meet add up.
"""

import torch
from torch import Tensor

from spvox.pytorch._onnx.index_functions import NOT_LINEAR
from spvox.pytorch._onnx.symbols import Cells, Indices, Node, Rows, Unexportable
from spvox.pytorch._onnx.trace import Trace, spelling_of
from spvox.pytorch.core import SparseConvTensor


def sparse_rows(trace: Trace, x: SparseConvTensor) -> tuple[Rows, Cells]:
    """The features of `x`, on its indices as they are now."""
    if trace.symbol(x.features) is None or trace.symbol(x.indices) is None:
        raise Unexportable(
            "features or indices that do not follow from the input by PyTorch's functions"
        )
    rows, indices = trace.expect(Rows, x.features), trace.expect(Indices, x.indices)
    cells, shape = rows.cells, list(x.spatial_shape)
    if cells is None:
        raise Unexportable("a sparse tensor of the samples' rows")
    if int(x.batch_size) != trace.batch_size:
        raise Unexportable("a batch_size other than the input's")
    indices = Indices(indices.parts, indices.factors.clone(), indices.merge)
    if cells.merge and not cells.shape:
        _settle(cells, indices, x)
    own = spelling_of(cells)
    change = (
        _change(own.factors, indices.factors)
        if (own.parts, own.merge) == (indices.parts, indices.merge)
        else None
    )
    if change is None:
        raise Unexportable("indices that are not those of their features")
    same = change.tolist() == torch.eye(len(change)).tolist()
    if same and cells is trace.cells and not trace.grid_is_fixed:
        cells.shape = shape
    trace.grid_is_fixed = True
    if same and cells.shape == shape:
        return rows, cells

    key = rows.node, str(change.tolist()), *shape
    if key not in trace.overlays:
        node = trace.node("Overlay", [rows.node])
        axes = describe_overlay(node, [cells], change, x)
        if any(extent > 1 for axis, extent in enumerate(cells.shape) if axis not in axes):
            raise Unexportable("indices that may repeat; merge their rows by unique and index_add")
        trace.overlays[key] = Rows(
            node, Cells(shape, indices, move=node, in_order=is_sorted(x.indices))
        )
    moved = trace.overlays[key]
    assert moved.cells is not None
    return moved, moved.cells


def _settle(cells: Cells, indices: Indices, x: SparseConvTensor) -> None:
    """Gives merged rows their cells, each of which must stand for one value of the key."""
    assert cells.merge is not None
    merge, node = cells.merge
    if indices.merge is not merge:
        raise Unexportable("indices that are not those of their features")
    describe_overlay(node, list(indices.parts), indices.factors, x)
    if _change(indices.factors, merge.key.factors.view(len(indices.factors), -1)) is None:
        raise Unexportable("indices that may repeat; merge their rows by unique and index_add")
    cells.shape, cells.spelling, cells.in_order = (
        list(x.spatial_shape),
        indices,
        is_sorted(x.indices),
    )


def _change(old: Tensor, new: Tensor) -> Tensor | None:
    """The matrix that takes the `old` factors to the `new`, if there is one. The first factor of
    each old column must be the only one of its row."""
    if new.ndim != 2:
        return None
    sources, columns = (old != 0).int().argmax(0), torch.arange(old.shape[1], device="cpu")
    change = new[sources].double() / old[sources, columns][:, None]
    return change if torch.equal(old.double() @ change, new.double()) else None


def describe_overlay(
    node: Node, parts: list[Cells], factors: Tensor, x: SparseConvTensor
) -> list[int]:
    """Completes the node that takes `parts` to the indices of `x`. Gives the axes that it keeps."""
    shape, dim = list(x.spatial_shape), len(parts[0].shape)
    if any(len(part.shape) != dim for part in parts) or factors.shape[1:] != (1 + len(shape),):
        raise Unexportable(NOT_LINEAR)
    by_part = factors.double().view(len(parts), 1 + dim, -1)
    scales, sources = by_part.max(1)
    single = ((by_part != 0).sum(1) == 1).all() and (scales >= 1).all() and (scales % 1 == 0).all()
    batch, *axes = (sources[0] - 1).tolist()
    moved = batch != -1 or (scales[:, 0] != 1).any() or len({batch, *axes}) <= len(axes)
    if not single or moved or (sources != sources[0]).any():
        raise Unexportable(NOT_LINEAR)
    steps = scales[:, 1:].long().tolist()
    grid = [parts[0].shape[axis] * step for axis, step in zip(axes, steps[0], strict=True)]
    reach = [
        (part.shape[axis] - 1) * step < extent
        for part, own in zip(parts, steps, strict=True)
        for axis, step, extent in zip(axes, own, grid, strict=True)
    ]
    if shape != grid or not all(reach):
        raise Unexportable(
            f"the spatial_shape {shape}, where the file has the first tensor's, {grid}, "
            "which must hold all others"
        )
    node.attributes |= {
        "axes": axes,
        "scales": [step for own in steps for step in own],
        "input_spatial_shape": parts[0].shape,
        "output_bound": output_bound(x.indices),
    }
    return axes


def is_sorted(indices: Tensor) -> bool:
    """As the file gives new cells. A probe in no order keeps this from holding by chance."""
    return torch.equal(torch.unique(indices, dim=0), indices)


def output_bound(indices: Tensor) -> int:
    """Room for twice the example's rows, and at least what NVIDIA's engine assumes."""
    return max(2 * len(indices), 150_000)
