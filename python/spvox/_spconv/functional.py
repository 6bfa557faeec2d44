"""spconv 1's functions. Each takes the arguments of `ops.indice_conv` up to `num_activate_out`."""

from typing import Any

from torch import Tensor

from spvox._spconv.ops import indice_conv as _convolve
from spvox.pytorch.functional import corner_pool, indice_maxpool, sparse_add, sparse_add_hash_based

__all__ = [
    "corner_pool",
    "indice_conv",
    "indice_inverse_conv",
    "indice_maxpool",
    "indice_subm_conv",
    "sparse_add",
    "sparse_add_hash_based",
]


def indice_conv(*arguments: Any) -> Tensor:  # noqa: ANN401
    return _convolve(*arguments[:5])


def indice_inverse_conv(*arguments: Any) -> Tensor:  # noqa: ANN401
    return _convolve(*(*arguments[:5], True))


def indice_subm_conv(*arguments: Any) -> Tensor:  # noqa: ANN401
    return _convolve(*(*arguments[:5], False, True))
