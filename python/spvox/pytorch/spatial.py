"""Layers that choose rows."""

from spvox.pytorch._cells import is_first_row
from spvox.pytorch.core import SparseConvTensor
from spvox.pytorch.modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each cell."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        checked = x._check("RemoveDuplicate")
        return x.select_by_index(is_first_row(x.features.detach(), checked.cells, checked.grid))
