"""Layers that choose rows."""

import torch

from spvox.pytorch._fx import leaf
from spvox.pytorch.core import SparseConvTensor
from spvox.pytorch.modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each cell."""

    @leaf
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        first = x._check("RemoveDuplicate").first_rows(x.features)
        return x.select_by_index(first == torch.arange(first.shape[0], device=first.device))
