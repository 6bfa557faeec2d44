"""All that the package knows of `torch.cuda`."""

import torch

from spvox._errors import InvalidArgument


def current_stream(device: torch.device) -> int:
    """Its `cudaStream_t`."""
    if device.type != "cuda":
        raise InvalidArgument(f"spvox: there are no kernels for {device}; use the CPU or CUDA")
    return torch._C._cuda_getCurrentRawStream(device.index)


wants_tuning = torch._C._get_cudnn_benchmark
"""Gives `torch.backends.cudnn.benchmark`, without the cost of its descriptor."""


def allows_tf32() -> bool:
    """PyTorch's choice for matrix products, which by default is no, as spconv's is."""
    flags = torch.backends.cuda.matmul
    # From 2.9 on, the older flag raises an error once the newer one has been set.
    precision = getattr(flags, "fp32_precision", None)
    return bool(flags.allow_tf32 if precision is None else precision == "tf32")
