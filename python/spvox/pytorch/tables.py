"""Layers that take or give a list of sparse tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from spvox._errors import InvalidArgument
from spvox.pytorch._fx import leaf
from spvox.pytorch.core import SparseConvTensor
from spvox.pytorch.functional import sparse_add
from spvox.pytorch.modules import SparseModule


def _aligned_features(operation: str, tensors: Sequence[SparseConvTensor]) -> list[Tensor]:
    layouts = [(x._grid(), x.features.shape[0]) for x in tensors]
    if not tensors or any(layout != layouts[0] for layout in layouts[1:]):
        raise InvalidArgument(
            f"spvox::{operation}: give it tensors on the same indices, got the grids and rows "
            f"{layouts}; AddTableMisaligned adds others"
        )
    return [x.features for x in tensors]


class JoinTable(SparseModule):
    """Joins the channels of tensors on the same indices."""

    @leaf
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        features = _aligned_features("JoinTable", input)
        return input[0].replace_feature(torch.cat(features, 1))


class AddTable(SparseModule):
    """Adds tensors on the same indices."""

    @leaf
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = _aligned_features("AddTable", input)
        return input[0].replace_feature(sum(others, first))


class AddTableMisaligned(SparseModule):
    """`functional.sparse_add`."""

    @leaf
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives its input to each of its modules."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: SparseConvTensor) -> list[SparseConvTensor]:
        return [module(input) for module in self._modules.values() if module is not None]
