"""Between the engine's pairs and the tensors in which spconv hands them out."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spvox._backend.cells import (
    Place,
    adopt,
    first_rows,
    listed_place,
    may_repeat,
    neighbors,
    sizes_of,
)
from spvox._backend.codes import SUBMANIFOLD
from spvox._errors import InvalidArgument


class PairList(NamedTuple):
    """The tap, the input row and the output row of each pair, in the order of the taps."""

    taps: Tensor
    inputs: Tensor
    outputs: Tensor
    volume: int
    """The number of taps."""


def _numbered_within(counts: Tensor) -> Tensor:
    """0, 1, ... for each group of that many."""
    starts = (counts.cumsum(0) - counts).repeat_interleave(counts)
    return torch.arange(len(starts), device=counts.device) - starts


def _rows_in_cells(first: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """All rows whose `first` row is among `wanted`, each after its position there."""
    sizes = first.bincount(minlength=len(first))
    positions = torch.repeat_interleave(sizes[wanted])
    starts = (sizes.cumsum(0) - sizes)[wanted][positions]
    return positions, first.argsort(stable=True)[starts + _numbered_within(sizes[wanted])]


def _keeps_rows(window: Sequence[int], cells: Tensor, outputs: int) -> bool:
    kernel, stride, padding, *_ = sizes_of(window)
    pointwise = {*kernel, *stride} == {1} and not any(padding) and outputs == len(cells)
    return pointwise or window[0] == SUBMANIFOLD


def by_outputs(cells: Tensor, grid: Sequence[int], window: Sequence[int], outputs: int) -> Tensor:
    """`[taps, outputs]`: the first row of the cell that each reads, or -1."""
    kind = SUBMANIFOLD if _keeps_rows(window, cells, outputs) else window[0]
    table: Tensor = neighbors(cells, None, grid, [kind, *window[1:]], outputs)
    return table.T.contiguous()


def from_table(table: Tensor) -> PairList:
    """`table` is as `by_outputs` gives it."""
    taps, outputs = (table >= 0).nonzero(as_tuple=True)
    return PairList(taps, table[taps, outputs].long(), outputs, len(table))


def listed_pairs(cells: Tensor, grid: Sequence[int], window: Sequence[int], rows: int) -> PairList:
    """With every row of a cell. `rows` are those of the output."""
    taps, inputs, outputs, volume = from_table(by_outputs(cells, grid, window, rows))
    if may_repeat(cells, grid):
        pair, inputs = _rows_in_cells(first_rows(cells, cells, grid), inputs)
        taps, outputs = taps[pair], outputs[pair]
        if _keeps_rows(window, cells, rows):
            kept = (taps != volume // 2) | (inputs == outputs)
            taps, inputs, outputs = taps[kept], inputs[kept], outputs[kept]
    return PairList(taps, inputs, outputs, volume)


def pair_tensor(pairs: PairList, inputs: int) -> tuple[Tensor, Tensor]:
    """`[2, taps, inputs or more]`, padded with -1, and the number of pairs of each tap."""
    counts = pairs.taps.bincount(minlength=pairs.volume)
    room = max(inputs, int(counts.max()))
    packed = counts.new_full((2, pairs.volume, room), -1, dtype=torch.int32)
    packed[:, pairs.taps, _numbered_within(counts)] = torch.stack(pairs[1:3]).int()
    return packed, counts.int()


def first_readers(pairs: PairList, inputs: int) -> Tensor:
    """`[taps, inputs]`: the first output that reads each, or -1."""
    table = pairs.taps.new_full((pairs.volume * inputs,), -1)
    places = pairs.taps * inputs + pairs.inputs
    table.scatter_reduce_(0, places, pairs.outputs, "amin", include_self=False)
    return table.view(pairs.volume, inputs).int()


def from_pair_tensor(packed: Tensor, counts: Tensor, inverse: bool, subm: bool) -> PairList:
    """spconv counts only the first half of a submanifold layer's taps, and mirrors those."""
    if packed.ndim != 3 or len(packed) != 2 or counts.shape != packed.shape[1:2]:
        raise InvalidArgument(
            "spvox::indice_conv: indice_pairs must be [2, taps, room] and indice_pair_num [taps], "
            f"got {list(packed.shape)} and {list(counts.shape)}"
        )
    counts = counts.to(packed.device)
    if subm:
        counts = counts.maximum(counts.flip(0))
    used = torch.arange(packed.shape[2], device=packed.device) < counts[:, None]
    taps, places = (used & (packed >= 0).all(0)).nonzero(as_tuple=True)
    sides = packed[:, taps, places].long()
    return PairList(taps, sides[int(inverse)], sides[1 - int(inverse)], len(counts))


def with_centre(pairs: PairList, rows: int) -> PairList:
    """Each row reads itself through the middle tap, whatever is listed there."""
    own = torch.arange(rows, device=pairs.taps.device)
    centre, off = torch.full_like(own, pairs.volume // 2), pairs.taps != pairs.volume // 2
    taps, inputs, outputs = (
        torch.cat([listed[off], new])
        for listed, new in zip(pairs[:3], (centre, own, own), strict=True)
    )
    return PairList(taps, inputs, outputs, pairs.volume)


def _rank_among_equals(keys: Tensor) -> Tensor:
    ordered, order = keys.sort(stable=True)
    ranks = _numbered_within(torch.unique_consecutive(ordered, return_counts=True)[1])
    return torch.empty_like(ranks).index_put_((order,), ranks)


def place_of(pairs: PairList, inputs: int, outputs: int) -> tuple[Place, Tensor | None]:
    """The engine's tap has one input for an output, and one output for an input. Where rows share
    a cell, a tap therefore becomes several; the second result then has the original of each."""
    if bool(((pairs.inputs >= inputs) | (pairs.outputs >= outputs)).any()):
        raise InvalidArgument(
            f"spvox::indice_conv: the pairs reach input row {int(pairs.inputs.max())} and output "
            f"row {int(pairs.outputs.max())}, but there are {inputs} and {outputs}; give the "
            "features that they were made for"
        )
    columns, originals = pairs.taps, None
    ranks = [_rank_among_equals(rows * pairs.volume + columns) for rows in pairs[1:3]]
    if bool((ranks[0] + ranks[1]).any()):
        parts, columns = torch.unique(torch.stack([columns, *ranks], 1), dim=0, return_inverse=True)
        originals = parts[:, 0]
    width = pairs.volume if originals is None else len(originals)
    with torch.inference_mode(False):
        table = columns.new_full((outputs, width), -1, dtype=torch.int32)
    table[pairs.outputs, columns] = pairs.inputs.int()
    return listed_place(adopt(table), inputs), originals
