"""As much of `cumm.tensorview` as spconv's layers and voxel generators take and give."""

import enum
from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray


class Activation(enum.Enum):
    """A convolution's `act_type`."""

    None_ = 0
    ReLU = 1
    Sigmoid = 2
    LeakyReLU = 3


gemm = SimpleNamespace(Activation=Activation)


class Tensor:
    """A view of a NumPy array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def dim(self, axis: int) -> int:
        return self.shape[axis]

    def cpu(self) -> "Tensor":
        return self

    def numpy(self) -> NDArray[Any]:
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    return Tensor(array)
