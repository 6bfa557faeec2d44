"""The one class of TorchSparse's compiled module that models use."""

import torch
from torch import Tensor, nn

from spvox._errors import InvalidArgument
from spvox.torchsparse._nn_utils import get_kernel_offsets
from spvox.torchsparse._points import hashes, sphashquery

__all__ = ["GPUHashTable"]

_BLOCK = 128


class GPUHashTable:
    """From keys to 1 + their place in the call that inserted them, on either device.

    It takes a capacity, or zeroed int64 `keys` and int32 `values` in which it keeps its entries. A
    look-up gives 0 for an absent key, and pads its rows with zeros to a multiple of 128.
    """

    def __init__(self, keys: Tensor | int, values: Tensor | None = None) -> None:
        if not isinstance(keys, Tensor):
            values = torch.zeros(keys, dtype=torch.int32)
            keys = values.long()
        if values is None or keys.dtype != torch.int64 or values.shape != keys.shape:
            raise InvalidArgument(
                "spvox::GPUHashTable: give it a capacity, or int64 keys and as many int32 values"
            )
        self._keys, self._values = keys, values

    def insert_vals(self, keys: Tensor) -> None:
        """The newest entries lie first, and so hide older ones with their keys."""
        used = self._used(keys)
        if used + len(keys) > len(self._keys):
            raise InvalidArgument(
                f"spvox::GPUHashTable: {used + len(keys)} keys exceed its capacity of "
                f"{len(self._keys)}; make it larger"
            )
        places = torch.arange(1, len(keys) + 1, device=keys.device)
        for store, new in (self._keys, keys), (self._values, places):
            store[: used + len(keys)] = torch.cat([new, store[:used]])

    def lookup_vals(self, keys: Tensor) -> Tensor:
        used = self._used(keys)
        values = nn.functional.pad(self._values[:used], [1, 0])
        found = values[sphashquery(keys, self._keys[:used]) + 1]
        return torch.cat([found, found.new_zeros(-len(found) % _BLOCK, *found.shape[1:])])

    def insert_coords(self, coords: Tensor) -> None:
        """`coords` are x, y, z and the batch index."""
        self.insert_vals(hashes(coords, None, first_axis=0))

    def lookup_coords(
        self, coords: Tensor, kernel_sizes: Tensor, strides: Tensor, kernel_volume: int
    ) -> Tensor:
        """`[rows, taps]`, for the cells `coords * strides + get_kernel_offsets(kernel_sizes)`."""
        scaled = coords * nn.functional.pad(strides.to(coords), [0, 1], value=1)
        return self.lookup_vals(hashes(scaled, get_kernel_offsets(kernel_sizes), first_axis=0).T)

    def _used(self, like: Tensor) -> int:
        self._keys, self._values = self._keys.to(like.device), self._values.to(like.device)
        return int(self._values.count_nonzero())
