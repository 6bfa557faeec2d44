"""Checking the gradients of the `Function` classes."""

from typing import Any

import torch


def gradcheck(func: Any, inputs: Any, *args: float, **options: Any) -> bool:  # noqa: ANN401
    """PyTorch's `gradcheck` of `func.apply`. `args` are `eps`, `atol` and `rtol`."""
    options |= dict(zip(("eps", "atol", "rtol")[: len(args)], args, strict=True))
    return torch.autograd.gradcheck(func.apply, inputs, **options)
