"""`torchsparse.utils.tensor_cache`: the maps that the tensors of one pass share."""

import enum
from typing import Any

from torch import Tensor

from spvox._errors import InvalidArgument
from spvox.torchsparse._sizes import Axes


class TensorCacheMode(enum.Enum):
    """Whether a new tensor gets maps of its own, or the global ones."""

    SEPARATE_TENSOR_CACHE = 0
    GLOBAL_TENSOR_CACHE = 1


class TensorCache:
    """`cmaps` has the first coordinates and range of each stride, and `kmaps` the way back for
    transposed layers. `hashmaps` stays empty."""

    def __init__(self) -> None:
        self.cmaps: dict[Axes, tuple[Tensor, Axes | None]] = {}
        self.kmaps: dict[Any, Any] = {}
        self.hashmaps: dict[Any, Any] = {}


_mode = TensorCacheMode.SEPARATE_TENSOR_CACHE
_shared: TensorCache | None = None


def get_tensor_cache_mode() -> TensorCacheMode:
    return _mode


def set_tensor_cache_mode(mode: TensorCacheMode) -> None:
    global _mode
    if not isinstance(mode, TensorCacheMode):
        raise InvalidArgument(f"spvox::set_tensor_cache_mode: got {mode!r}; give a TensorCacheMode")
    _mode = mode


def get_global_tensor_cache() -> TensorCache | None:
    return _shared


def set_global_tensor_cache(tensor_cache: TensorCache | None) -> None:
    global _shared
    _shared = tensor_cache


def clear_global_tensor_cache() -> None:
    set_global_tensor_cache(None)


def is_global() -> bool:
    return _mode is TensorCacheMode.GLOBAL_TENSOR_CACHE


def cache_for_new_tensor() -> TensorCache:
    if not is_global():
        return TensorCache()
    cache = _shared or TensorCache()
    set_global_tensor_cache(cache)
    return cache
