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
    place: str = ""
    """Its module, and the line of the model."""


def needed(outputs: list[Node]) -> list[Node]:
    """In the order that they ran, from the input on."""
    found, unseen = set(outputs), list(outputs)
    while unseen:
        new = set(unseen.pop().inputs) - found
        found |= new
        unseen += new
    return sorted(found, key=lambda node: node.number)


@dataclass(frozen=True, eq=False)
class Indices:
    """Integers that are linear in the indices of `parts`: the rows of one after those of another,
    or with a `merge`, one row for each distinct value of its key.

    `factors` has a row for each column of each part, and the columns of the tensor. What works on
    the tensor's columns works on these alike, and a view of the tensor has a view of them.
    """

    parts: tuple["Cells", ...]
    factors: Tensor
    merge: "Merge | None" = None


@dataclass(frozen=True, eq=False)
class Merge:
    """A call of `torch.unique`. It also stands for the inverse that this gives."""

    key: Indices


@dataclass(eq=False)
class Cells:
    """The rows that some tensors share. A `merge` gets its shape when a layer takes it."""

    shape: list[int] = field(default_factory=list)
    spelling: Indices | None = None
    """Their indices in terms of other cells, if the model computed them."""
    merge: tuple[Merge, Node] | None = None
    move: Node | None = None
    """The node that brought one tensor's rows here, which in PyTorch stayed as they were."""
    in_order: bool = True
    """Whether the file gives the rows in the order that PyTorch does."""
    origin: "Cells | None" = None
    rulebook: str = ""
    """The name by which an inverse layer returns to `origin`."""
    reached: dict[tuple[object, ...], "Cells"] = field(default_factory=dict)
    """By window. Equal windows give the same cells, in the file too."""
    node: Node | None = None
    """The one that makes signed cells. Their `shape` is their tensor stride."""
    stride: tuple[int, ...] = ()
    """That which TorchSparse's tensors on them state."""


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
    extents: list[list[int]]
    """For each axis, those of the map that it joins; or one list of all, once an axis is split."""
    is_split: bool = False
    batch_first: bool = True


@dataclass(frozen=True)
class Zeros:
    """As many rows of zeros as the input led to."""


@dataclass(frozen=True)
class Opaque:
    """The file cannot hold it, which is an error only if an output needs it."""

    cause: str


Symbol = Rows | Stack | Dense | Indices | Merge | Zeros | Opaque


class Unexportable(Exception):
    """Makes the result of the operation at hand `Opaque`."""
