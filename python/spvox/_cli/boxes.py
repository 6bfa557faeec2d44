"""A detector's outputs as a table, in JSON or CSV."""

import csv
import io
import json
import math
from typing import TypeAlias

import numpy as np

from spvox._cli.arrays import Array, free_name, scalar_names
from spvox._cli.model import Model

Table: TypeAlias = dict[str, list[float | int | str | None]]
_BOX = "x", "y", "z", "length", "width", "height", "yaw"


def box_output(model: Model) -> str | None:
    """One of 7 or more columns with "box" in its name, or else one of 7 or 9."""
    widths = {
        name: shape[1]
        for name, shape in model.shapes.items()
        if len(shape) == 2 and isinstance(shape[1], int) and shape[1] >= len(_BOX)
        if name not in model.point_outputs and not name.endswith(".features")
    }
    named = [name for name in widths if "box" in name.lower()]
    return next(iter(named or [name for name, width in widths.items() if width in (7, 9)]), None)


def _numbers(column: Array) -> list[float | int | str | None]:
    """Each has the fewest digits that its type needs."""
    if column.dtype.kind != "f":
        return [int(value) for value in column]
    return [float(str(value)) if math.isfinite(value) else None for value in column]


def table_of(model: Model, outputs: dict[str, Array], origin: Array) -> Table:
    """The first other output with a float for each box is its score, and the first with an integer
    its label, unless their names tell."""
    boxes = outputs.pop(box_output(model) or "")
    table: Table = {}
    for i, column in enumerate(boxes.T):
        placed = np.round(column + origin[i : i + 1], 6) if i < 3 and origin.any() else column
        table[_BOX[i] if i < len(_BOX) else f"value_{i}"] = _numbers(placed)
    own = {name: y for name, y in outputs.items() if y.shape[:1] == boxes.shape[:1]}
    for role, kinds in ("score", "f"), ("label", "iu"):
        fitting = [name for name, y in own.items() if y.ndim == 1 and y.dtype.kind in kinds]
        for name in ([name for name in fitting if role in name.lower()] or fitting)[:1]:
            labels = own.pop(name)
            table[role] = _numbers(labels)
            if role == "label" and model.class_names:
                table["class"] = [model.class_name(int(label)) for label in labels]
    taken = set(table)
    for name, y in own.items():
        columns = y.reshape(len(y), math.prod(y.shape[1:])).T
        names = scalar_names(name, np.dtype((y.dtype, (len(columns),) * (len(columns) > 1))))
        table |= {free_name(n, taken): _numbers(c) for n, c in zip(names, columns, strict=True)}
    return table


def as_json(table: Table) -> bytes:
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    return json.dumps(rows, indent=1).encode() + b"\n"


def as_csv(table: Table) -> bytes:
    """Texts are quoted. One that a spreadsheet would take for a formula starts with `'`."""

    def cell(value: object) -> object:
        acts = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if acts else value

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row) for row in [list(table), *zip(*table.values(), strict=True)])
    return text.getvalue().encode()
