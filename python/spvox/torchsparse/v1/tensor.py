"""The tensors."""

from typing import Any

from torch import Tensor

from spvox.torchsparse._sizes import Axes, Size
from spvox.torchsparse._tensor import PointTensor, SparseBase, cat

__all__ = ["PointTensor", "SparseTensor", "cat"]


class SparseTensor(SparseBase):
    """`[rows, channels]` features at `[rows, 4]` coordinates: x, y and z, which are multiples of
    `stride`, and the batch index.

    The outputs of layers share its `cmaps`, which has the first coordinates of each stride, and
    its `kmaps`, by which a transposed layer finds its way back.
    """

    _is_divided = False

    def __init__(self, feats: Tensor, coords: Tensor, stride: Size = 1) -> None:
        super().__init__(feats, coords, stride)
        self.cmaps: dict[Axes, Tensor] = {}
        self.kmaps: dict[Any, Any] = {}

    @classmethod
    def _plain(cls, feats: Tensor, coords: Tensor, stride: Axes) -> "SparseTensor":
        return SparseTensor(feats, coords, stride)

    def _on(
        self, feats: Tensor, coords: Tensor, stride: Axes, spatial_range: Axes | None
    ) -> "SparseTensor":
        made = SparseTensor(feats, coords, stride)
        made.cmaps, made.kmaps = self.cmaps, self.kmaps
        return made

    @property
    def _kmaps(self) -> dict[Any, Any]:
        return self.kmaps

    def _cmaps_and_entry(self) -> tuple[dict[Axes, Any], object]:
        return self.cmaps, self.coords
