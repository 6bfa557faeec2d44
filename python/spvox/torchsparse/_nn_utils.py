"""`torchsparse.nn.utils`."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from spvox.torchsparse._sizes import Size, sizes
from spvox.torchsparse._tensor import Kind, require_sparse

__all__ = ["fapply", "get_kernel_offsets"]


def fapply(input: Kind, fn: Callable[..., Tensor], *args: object, **kwargs: object) -> Kind:
    """`fn(input.feats, ...)`, on the same coordinates."""
    require_sparse("fapply", input)
    return input._with(fn(input.feats, *args, **kwargs))


def get_kernel_offsets(
    size: Size, stride: Size = 1, dilation: Size = 1, device: torch.device | str = "cpu"
) -> Tensor:
    """`[taps, 3]` in int32, in a weight's order: x is fastest for an odd number, and else z."""
    given = {"size": size, "stride": stride, "dilation": dilation}
    counts, *steps = (sizes("get_kernel_offsets", *item) for item in given.items())
    axes = [
        [(tap - (n - 1) // 2) * step * gap for tap in range(n)]
        for n, step, gap in zip(counts, *steps, strict=True)
    ]
    order = -1 if math.prod(counts) % 2 else 1
    offsets = [offset[::order] for offset in itertools.product(*axes[::order])]
    return torch.tensor(offsets, dtype=torch.int32, device=device)
