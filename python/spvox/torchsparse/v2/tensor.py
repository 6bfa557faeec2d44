"""The tensors, and what joins them or makes them dense."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._backend.rows import sum_rows
from spvox._errors import InvalidArgument
from spvox.torchsparse._sites import UNIT, Layout
from spvox.torchsparse._sizes import Axes, Size, make_ntuple
from spvox.torchsparse._tensor import PointTensor, SparseBase, cat, require_sparse
from spvox.torchsparse.v2._caches import cache_for_new_tensor

__all__ = ["PointTensor", "SparseTensor", "cat", "generative_add"]

_allows_negative = False


def get_allow_negative_coordinates() -> bool:
    return _allows_negative


def set_allow_negative_coordinates(allow_negative_coordinates: bool) -> None:
    """Lets the outputs of strided layers start from their least input, and not from 0."""
    global _allows_negative
    _allows_negative = allow_negative_coordinates


class SparseTensor(SparseBase):
    """`[rows, channels]` features at `[rows, 4]` coordinates: the batch index, and x, y and z in
    cells of its `stride`. `spatial_range` is the batch size and the three extents.

    The outputs of layers share its `_caches`, by which a transposed layer finds its way back.
    """

    _is_divided = True

    def __init__(
        self,
        feats: Tensor,
        coords: Tensor,
        stride: Size = 1,
        spatial_range: Sequence[int] | Tensor | None = None,
    ) -> None:
        super().__init__(feats, coords, stride)
        self.spatial_range = None if spatial_range is None else make_ntuple(spatial_range, 4)
        self._caches = cache_for_new_tensor()

    def dense(self) -> Tensor:
        """`[*spatial_range, channels]`. Of the rows that share a cell, it has the first."""
        if self.spatial_range is None:
            raise InvalidArgument("spvox::dense: the tensor has no spatial_range; give it one")
        sites = self._sites("dense", Layout(True, UNIT))
        if not sites.lie_within(self.spatial_range):
            raise InvalidArgument(
                f"spvox::dense: {sites.batch_size} samples with cells from {sites.bounds[0]} to "
                f"{sites.bounds[1]} do not fit the spatial_range {self.spatial_range}; enlarge it"
            )
        zeros = self.feats.new_zeros(*self.spatial_range, self.feats.shape[1])
        return zeros.index_put_(sites.cells.long().unbind(1), sites.on_cells(self.feats))

    @classmethod
    def _plain(cls, feats: Tensor, coords: Tensor, stride: Axes) -> "SparseTensor":
        return SparseTensor(feats, coords, stride)

    def _on(
        self, feats: Tensor, coords: Tensor, stride: Axes, spatial_range: Axes | None
    ) -> "SparseTensor":
        made = SparseTensor(feats, coords, stride)
        made.spatial_range, made._caches = spatial_range, self._caches
        return made

    @property
    def _kmaps(self) -> dict[Any, Any]:
        return self._caches.kmaps

    def _cmaps_and_entry(self) -> tuple[dict[Axes, Any], object]:
        return self._caches.cmaps, (self.coords, self.spatial_range)


def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """Their sum on the sorted cells of either, with the range and the maps of the larger."""
    for x in a, b:
        require_sparse("generative_add", x, SparseTensor)
        x._require_rows("generative_add")
    coords, places = torch.cat([a.coords, b.coords]).unique(dim=0, return_inverse=True)  # type: ignore[no-untyped-call]
    feats = sum_rows(torch.cat([a.feats, b.feats]), places, len(coords))
    larger = max(a, b, key=lambda x: len(x.coords))
    return larger._on(feats, coords, larger.stride, larger.spatial_range)
