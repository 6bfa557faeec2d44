"""Other inputs than the example. A pass on each must make the same graph."""

from collections.abc import Sequence

import torch

from spvox.pytorch._onnx.symbols import Node
from spvox.pytorch._onnx.trace import Voxels

_ROWS = 48


def probe(example: Voxels, grid: list[int], batch_size: int, rows: int = _ROWS) -> Voxels:
    """Seeded cells in no order, with two corners of the grid among them, and other features."""
    generator = torch.Generator().manual_seed(batch_size)
    shape = [min(sizes) for sizes in zip(grid, example.shape, strict=True)]
    if example.is_signed:
        shape = [round(4096 ** (1 / len(grid)))] * len(grid)
    extents = torch.tensor([batch_size, *shape], device="cpu")
    cells = (
        torch.randint(2**31, (rows + batch_size, len(extents)), generator=generator, device="cpu")
        % extents
    )
    cells[0], cells[-1] = 0, extents - 1
    cells = cells.unique(dim=0)  # type: ignore[no-untyped-call]
    cells = cells[torch.randperm(len(cells), generator=generator, device="cpu")]
    if rows == 0 or len(cells) == len(example.indices) > 1:
        cells = cells[: len(cells) - 1 if rows else 0]
    if example.is_signed:
        cells[:, 1:] = (cells[:, 1:] - shape[0] // 2) * torch.tensor(grid, device="cpu")
    features = torch.randn(len(cells), example.features.shape[1], generator=generator, device="cpu")
    return example._replace(
        features=features.to(example.features),
        indices=cells.to(example.indices),
        batch_size=batch_size,
    )


def first_difference(
    ours: Sequence[Node], theirs: Sequence[Node], ignored: str = ""
) -> Node | None:
    """Between two graphs, each in the order that it ran, but for the `ignored` attribute."""
    twins: dict[Node, Node] = {}
    for a, b in zip(ours, theirs, strict=False):
        attributes = [node.attributes | {"output_bound": 0, ignored: 0} for node in (a, b)]
        same = (a.type, [twins[node] for node in a.inputs], attributes[0]) == (
            b.type,
            b.inputs,
            attributes[1],
        )
        constants = zip(a.constants, b.constants, strict=False)
        if not same or not all(
            torch.equal(x.view(torch.int64), y.view(torch.int64)) for x, y in constants
        ):
            return a if a.place else b
        twins[a] = b
    longer = max(ours, theirs, key=len)
    return longer[len(twins)] if len(longer) > len(twins) else None
