"""Sets up a model of spconv's interface to run as fast as that interface allows."""

from itertools import pairwise

import torch
from torch import nn

from library import HAS_SPCONV, spconv


def is_convolution(module: nn.Module) -> bool:
    return hasattr(module, "subm")


def fold_norm(conv: nn.Module, norm: nn.BatchNorm1d) -> None:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    if list(conv.kernel_size) == [1, 1, 1]:  # spconv reads such a weight as [in, out]
        conv.weight.view(-1, len(scale)).mul_(scale)
    else:
        conv.weight.view(len(scale), -1).mul_(scale[:, None])
    bias = 0 if conv.bias is None else conv.bias
    conv.bias = nn.Parameter(norm.bias + scale * (bias - norm.running_mean))


def remove(parent: nn.Module, name: str) -> None:
    if isinstance(parent, spconv.SparseSequential):
        delattr(parent, name)
    else:
        setattr(parent, name, nn.Identity())


def fuse_for_inference(model: nn.Module) -> None:
    """Moves each norm, and a ReLU right after it, into the convolution before them."""
    for parent in list(model.modules()):
        children = [*parent.named_children(), ("", None)]
        for (_, conv), ((norm_name, norm), (next_name, following)) in zip(
            children, pairwise(children[1:]), strict=False
        ):
            if not (is_convolution(conv) and isinstance(norm, nn.BatchNorm1d)):
                continue
            fold_norm(conv, norm)
            remove(parent, norm_name)
            if isinstance(following, nn.ReLU) and hasattr(conv, "act_type"):
                conv.act_type = type(conv.act_type).ReLU
                remove(parent, next_name)


def set_up(model: nn.Module, training: bool, dtype: torch.dtype) -> None:
    """Only the convolutions take `dtype`: that spares the casts of autocast, with its numerics."""
    model.train(training)
    if HAS_SPCONV and not next(model.parameters()).is_cuda:  # a rehearsal
        for conv in filter(is_convolution, model.modules()):
            conv.algo = spconv.ConvAlgo.Native
            conv.train()  # only then does it take a bias there
        return
    if not training:
        with torch.no_grad():
            fuse_for_inference(model)
    for conv in filter(is_convolution, model.modules()):
        conv.to(dtype)
        if hasattr(spconv, "ConvAlgo"):  # as large_kernel_fast_algo: 5^3 kernels default to Native
            conv.algo = spconv.ConvAlgo.MaskImplicitGemm
