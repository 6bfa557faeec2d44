"""From FlexGEMM's arguments to checked cells."""

from collections.abc import Sequence

from torch import Tensor

from spvox._errors import InvalidArgument
from spvox.pytorch.core import SparseConvTensor, _Checked


def checked_cells(
    operation: str,
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    earlier: _Checked | None = None,
) -> _Checked:
    """They share the pairs of the `earlier` ones, if they equal those."""
    if len(shape) != 5:
        raise InvalidArgument(
            f"spvox::{operation}: shape must be [batch, channels, width, height, depth], "
            f"got {list(shape)}"
        )
    return SparseConvTensor(feats, coords, shape[2:], shape[0], _checked=earlier)._check(operation)
