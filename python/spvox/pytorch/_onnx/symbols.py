"""What a trace knows of each tensor that depends on the input."""

from dataclasses import dataclass, field

from torch import Tensor

Attribute = int | float | str | list[int] | list[float]


@dataclass(eq=False)
class Node:
    """`constants` follow `inputs` in the file. Nodes are numbered as they ran."""

    type: str
    name: str
    number: int
    inputs: list["Node"]
    attributes: dict[str, Attribute] = field(default_factory=dict)
    constants: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Merge:
    """Rows of several tensors, each added into its row of `targets`."""

    node: Node
    parts: list["Rows"]
    targets: Tensor


@dataclass(eq=False)
class Cells:
    """The rows that some tensors share. A merge's get their indices when a layer takes them."""

    indices: Tensor | None = None
    shape: list[int] = field(default_factory=list)
    merge: Merge | None = None
    in_order: bool = True
    """Whether the file gives the rows in the order that PyTorch does."""
    origin: "Cells | None" = None
    rulebook: str = ""
    """The name by which an inverse layer returns to `origin`."""
    reached: dict[tuple[object, ...], "Cells"] = field(default_factory=dict)
    """By window. Equal windows give the same cells, in the file too."""


@dataclass(frozen=True)
class Rows:
    """`[rows, channels]`: a row for each of `cells`, or with none, for each sample."""

    node: Node
    cells: Cells | None


@dataclass(frozen=True)
class Stack:
    """The rows of one part after those of another."""

    parts: list[Rows]


@dataclass(frozen=True)
class Dense:
    node: Node
    batch_first: bool = True


@dataclass(frozen=True)
class Opaque:
    """The file cannot hold it, which is an error only if an output needs it."""

    cause: str


Symbol = Rows | Stack | Dense | Opaque


class Unexportable(Exception):
    """Makes the result of the operation at hand `Opaque`."""
