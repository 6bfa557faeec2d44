"""Arguments that may come from NumPy or from PyTorch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spvox._errors import InvalidArgument

Array = Tensor | NDArray[Any]


def as_tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(np.array(array))


def as_positions(array: Array) -> Tensor:
    """PyTorch can do little with unsigned integers."""
    unsigned = isinstance(array, np.ndarray) and array.dtype.kind == "u"
    return as_tensor(np.asarray(array, np.float64) if unsigned else array)


def require_rows(operation: str, rows: int, **others: Array | None) -> None:
    for name, other in others.items():
        if other is not None and len(other) != rows:
            raise InvalidArgument(
                f"spvox::{operation}: there are {rows} coordinates but {len(other)} {name}; give "
                "one for each"
            )
