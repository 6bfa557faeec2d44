"""Finds how a model moved cells, from where they were and where they are now.

Models do that with index arithmetic of any form. The file can say only that an axis is a multiple
of one of the old ones, so those are the maps that are tried, on every row of the example.
"""

import torch
from torch import Tensor

from spvox.pytorch._onnx.symbols import Cells, Merge, Unexportable

_LARGER = "the example has too few cells to show how indices were changed; use a whole scan"


def _scale(old: Tensor, new: Tensor, extent: int) -> int | None:
    """0 if these rows allow any scale, and None if they allow none."""
    if not old.any():
        return None if new.any() else int(extent == 1)
    scale = int(new.max()) // int(old.max())
    return scale if scale > 0 and torch.equal(old * scale, new) else None


def settle(cells: Cells, merge: Merge, indices: Tensor, shape: list[int]) -> None:
    """Gives `cells`, which `merge` made, these indices, and completes its node."""
    sources = [(p.cells.indices, p.cells.shape) for p in merge.parts if p.cells is not None]
    olds = [old.long() for old, _ in sources if old is not None]
    dim = len(sources[0][1]) if sources else 0
    if len(olds) != len(merge.parts) or any(len(grid) != dim for _, grid in sources):
        raise Unexportable("a sum of rows that are not those of sparse tensors of one dimension")
    distinct = torch.unique(indices, dim=0)
    if not len(distinct) == len(indices) == len(torch.unique(merge.targets)):
        raise Unexportable("indices that repeat, or that no row is added to")
    news = torch.split(indices.long()[merge.targets], [len(old) for old in olds])
    moved = Unexportable("a change of indices other than dropping, reordering or stretching axes")
    if len(shape) > dim or not torch.equal(torch.cat(olds)[:, 0], torch.cat(news)[:, 0]):
        raise moved

    axes, scales = [], []
    for axis, extent in enumerate(shape):
        fits = {}
        for source in range(dim):
            found = [
                _scale(old[:, 1 + source], new[:, 1 + axis], grid[source])
                for old, new, (_, grid) in zip(olds, news, sources, strict=True)
            ]
            if None not in found and found[0] in (0, extent / sources[0][1][source]):
                fits[source] = [scale or 0 for scale in found]
        if not fits:
            raise moved
        unmoved = len(shape) == dim and axis in fits
        source = axis if unmoved else min(fits)
        if (len(fits) > 1 and not unmoved) or 0 in fits[source]:
            raise Unexportable(_LARGER)
        axes.append(source)
        scales.append(fits[source])

    merge.node.attributes |= {
        "axes": axes,
        "scales": [scale for part in zip(*scales, strict=True) for scale in part],
        "input_spatial_shape": sources[0][1],
        "output_bound": output_bound(indices),
    }
    cells.indices, cells.shape = indices.clone(), shape
    cells.in_order = torch.equal(distinct, indices)


def output_bound(indices: Tensor) -> int:
    """Room for twice the example's rows, and at least what NVIDIA's engine assumes."""
    return max(2 * len(indices), 150_000)
