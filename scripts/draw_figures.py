"""Draws the figures of docs/how_it_works.md, from the pairs that the package finds."""

from pathlib import Path

import torch

import spvox.pytorch as spconv

SIDE, WIDTH, TOP, LEFTS = 7, 224, 34, (10, 304)
CELLS = [(0, 1), (1, 1), (1, 2), (2, 2), (2, 3), (3, 3), (5, 5), (5, 6), (6, 1)]
FILLED, CHOSEN, LINE = "#a9c9ea", "#f4b266", "#a8430c"


def text(x: float, y: float, words: object, size: int = 13) -> str:
    return f'<text x="{x:g}" y="{y:g}" font-size="{size}" text-anchor="middle">{words}</text>'


def figure(
    titles: tuple[str, str], tensors: tuple[spconv.SparseConvTensor, ...], pairs: list[list[int]]
) -> str:
    """Each pair is an input row and an output row. Those of the busiest output are drawn."""
    outputs = [output for _, output in pairs]
    busiest = max(sorted(set(outputs)), key=outputs.count)
    drawn = [pair for pair in pairs if pair[1] == busiest]
    shapes, numbers, middles = [], [], {}
    for side, (title, tensor, left) in enumerate(zip(titles, tensors, LEFTS, strict=True)):
        cells, size = tensor.indices[:, 1:].tolist(), WIDTH / tensor.spatial_shape[0]
        numbers.append(text(left + WIDTH / 2, 22, title, 15))
        for y, x in torch.cartesian_prod(*map(torch.arange, tensor.spatial_shape)).tolist():
            colour, corner = "white", (left + x * size, TOP + y * size)
            if [y, x] in cells:
                row = cells.index([y, x])
                colour = CHOSEN if any(pair[side] == row for pair in drawn) else FILLED
                middles[side, row] = corner[0] + size / 2, corner[1] + size / 2
                numbers.append(text(corner[0] + 9, corner[1] + 13, row))
            place = f'x="{corner[0]:g}" y="{corner[1]:g}" width="{size:g}" height="{size:g}"'
            shapes.append(f'<rect {place} fill="{colour}" stroke="#999"/>')
    for source, target in drawn:
        (x, y), (to_x, to_y) = middles[0, source], middles[1, target]
        shapes.append(f'<path d="M{x:g} {y + 5:g}L{to_x:g} {to_y + 5:g}" stroke="{LINE}"/>')
    start = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="538" height="268" font-family="sans-serif">'
    )
    ground = '<rect width="538" height="268" fill="white"/>'
    return "\n".join([start, ground, *shapes, *numbers, "</svg>\n"])


def pairs_of(tensor: spconv.SparseConvTensor, key: str) -> list[list[int]]:
    listed = tensor.indice_dict[key].indice_pairs.flatten(1).T.tolist()
    return [pair for pair in listed if pair[0] >= 0]


if __name__ == "__main__":
    indices = torch.tensor([[0, *cell] for cell in CELLS])
    x = spconv.SparseConvTensor(torch.ones(len(CELLS), 1), indices, [SIDE, SIDE], 1)
    same = spconv.SubMConv2d(1, 1, 3, indice_key="same")(x)
    down = spconv.SparseConv2d(1, 1, 3, 2, 1, indice_key="down")(x)
    up = spconv.SparseInverseConv2d(1, 1, 3, "down")(down)
    reversed_pairs = [pair[::-1] for pair in pairs_of(down, "down")]
    figures = {
        "submanifold": figure(
            ("input", "output: the same cells"), (x, same), pairs_of(same, "same")
        ),
        "strided": figure(("input", "output: a coarser grid"), (x, down), pairs_of(down, "down")),
        "inverse": figure(("input", "output: the earlier cells"), (down, up), reversed_pairs),
    }
    for name, drawing in figures.items():
        (Path(__file__).parents[1] / f"docs/{name}.svg").write_text(drawing)
