"""A table from integers to numbers."""

import torch
from torch import Tensor

from spvox._backend.device import require_tensor
from spvox._errors import DeviceMismatch, InvalidArgument

__all__ = ["HashTable"]


class HashTable:
    """Keys are int32 or int64. It grows as needed, so `max_size` has no effect.

    It keeps its keys sorted, so its items have the same order on every device and in every run. Of
    equal keys, the last gives the value.
    """

    def __init__(
        self,
        device: torch.device,
        key_dtype: torch.dtype,
        value_dtype: torch.dtype,
        max_size: int = -1,
    ) -> None:
        if key_dtype not in (torch.int32, torch.int64):
            raise InvalidArgument(f"spvox::HashTable: keys must be int32 or int64, got {key_dtype}")
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self._keys = torch.empty(0, dtype=key_dtype, device=device)
        self._values = torch.empty(0, dtype=value_dtype, device=device)

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Without `values`, a new key gets 0 and an old one keeps its value."""
        self._check(keys, values)
        old = self._keys, self._values
        if values is None:
            old, (keys, values) = (keys, self._values.new_zeros(len(keys))), old
        self._keys, places = torch.unique(torch.cat([old[0], keys]), return_inverse=True)
        rows = torch.arange(len(places), device=places.device)
        last = rows.new_zeros(len(self._keys)).scatter_reduce_(0, places, rows, "amax")
        self._values = torch.cat([old[1], values])[last]

    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The value of each key, and whether the table lacks it. Those of absent keys stay as they
        are in `values`, which gets the result, or else are 0."""
        self._check(keys, values)
        values = self._values.new_zeros(len(keys)) if values is None else values
        if len(self._keys) == 0:
            return values, torch.ones_like(keys, dtype=torch.bool)
        places = torch.searchsorted(self._keys, keys.contiguous()).clamp_(max=len(self._keys) - 1)
        absent = self._keys[places] != keys
        return values.copy_(values.where(absent, self._values[places])), absent

    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        """Sets the values of the keys that it has. Gives 1, as uint8, for each of the others."""
        self._check(keys, values)
        absent = self.query(keys)[1]
        self.insert(keys[~absent], values[~absent])
        return absent.to(torch.uint8)

    def assign_arange_(self) -> Tensor:
        """Numbers the keys in the order of `items`, and gives their count."""
        self._values = torch.arange(len(self._keys), device=self._keys.device).to(self.value_dtype)
        return self._count()

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """All keys, their values, and their count."""
        return self._keys.clone(), self._values.clone(), self._count()

    def _count(self) -> Tensor:
        return self._keys.new_full([1], len(self._keys), dtype=torch.int64)

    def _check(self, keys: Tensor, values: Tensor | None) -> None:
        for name, given, own in ("keys", keys, self._keys), ("values", values, self._values):
            if given is None and name == "values":
                continue
            require_tensor("HashTable", name, given)
            assert given is not None
            if given.device != own.device:
                raise DeviceMismatch(
                    f"spvox::HashTable: the table is on {own.device} but the {name} are on "
                    f"{given.device}; move them with .to(device)"
                )
            if given.dtype != own.dtype or given.shape != (keys.numel(),):
                raise InvalidArgument(
                    f"spvox::HashTable: the {name} must be {own.dtype} of the shape "
                    f"[{keys.numel()}], got {given.dtype} of {list(given.shape)}"
                )
