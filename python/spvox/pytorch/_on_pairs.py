"""spconv's low-level operators, which take the pairs as tensors. All have gradients.

`filters` are `[out_channels, *kernel_size, in_channels]`. The arguments that choose spconv's
kernels or time them have no effect. Each call converts its pairs, so layers are faster.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from spvox._backend.codes import CLAMPED_MAX, MAX, MEAN
from spvox._backend.convolve import convolve
from spvox._backend.device import require_same_device, sum_type
from spvox._backend.layers import checked_operands
from spvox._backend.pool import pool
from spvox._cumm.tensorview import Activation
from spvox._errors import InvalidArgument
from spvox.pytorch._activation import activated
from spvox.pytorch._pair_tensors import (
    PairList,
    from_pair_tensor,
    from_table,
    place_of,
    with_centre,
)


def _convolve(
    features: Tensor, filters: Tensor, bias: Tensor | None, pairs: PairList, rows: int
) -> Tensor:
    require_same_device("indice_conv", features, indices=pairs.taps)
    features, filters = checked_operands("indice_conv", filters.shape[-1], features, filters, bias)
    if filters.shape[1:-1].numel() != pairs.volume:
        raise InvalidArgument(
            f"spvox::indice_conv: the pairs have {pairs.volume} taps but the filters have the "
            f"kernel {list(filters.shape[1:-1])}; give the filters that they were made for"
        )
    place, originals = place_of(pairs, len(features), rows)
    weight = filters.reshape(len(filters), pairs.volume, features.shape[1])
    weight = weight if originals is None else weight[:, originals]
    bias = None if bias is None else bias.to(sum_type(features.dtype))
    y: Tensor = convolve(features, weight, bias, *place, 1, rows)
    return y


def _pool(features: Tensor, pairs: PairList, rows: int, reduction: int) -> Tensor:
    require_same_device("indice_maxpool", features, indices=pairs.taps)
    y: Tensor = pool(features, *place_of(pairs, len(features), rows)[0], reduction, rows)
    return y


def _gradients(run: Callable[..., Tensor], seed: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        leaves = [operand.detach().requires_grad_() for operand in operands]
        return torch.autograd.grad(run(*leaves), leaves, seed)


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
    algo: object = None,
    timer: object = None,
    bias: Tensor | None = None,
    act_alpha: float = 0.0,
    act_beta: float = 0.0,
    act_type: Activation = Activation.None_,
) -> Tensor:
    """`[num_activate_out, out_channels]`. With `inverse`, the pairs lead from their outputs."""
    pairs = from_pair_tensor(indice_pairs, indice_pair_num, inverse, subm)
    pairs = with_centre(pairs, num_activate_out) if subm else pairs
    y = _convolve(features, filters, bias, pairs, num_activate_out)
    return activated("indice_conv", y, act_type, act_alpha)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
    algo: object = None,
    timer: object = None,
) -> tuple[Tensor, ...]:
    """The gradients of the features and of the filters, for the output's `out_bp`."""
    pairs = indice_pairs, indice_pair_num, len(out_bp), inverse, subm
    return _gradients(lambda x, w: indice_conv(x, w, *pairs), out_bp, features, filters)


def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    """It is at least zero, as a layer with `ConvAlgo.Native` is."""
    pairs = from_pair_tensor(indice_pairs, indice_pair_num, False, False)
    return _pool(features, pairs, num_activate_out, CLAMPED_MAX)


def indice_maxpool_backward(
    features: Tensor,
    out_features: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
) -> Tensor:
    pairs = indice_pairs, indice_pair_num, len(out_bp)
    return _gradients(lambda x: indice_maxpool(x, *pairs), out_bp, features)[0]


def implicit_gemm(
    features: Tensor,
    filters: Tensor,
    pair_fwd: Tensor,
    pair_mask_fwd_splits: object,
    mask_argsort_fwd_splits: object,
    num_activate_out: int,
    masks: object,
    is_train: bool,
    is_subm: bool,
    timer: object = None,
    fp32_accum: bool | None = None,
    bias: Tensor | None = None,
    act_alpha: float = 0.0,
    act_beta: float = 0.0,
    act_type: Activation = Activation.None_,
) -> tuple[Tensor, None, int]:
    """The output, and two stand-ins for what spconv's gradient needs."""
    y = _convolve(features, filters, bias, from_table(pair_fwd), num_activate_out)
    return activated("implicit_gemm", y, act_type, act_alpha), None, 0


def implicit_gemm_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    pair_fwd: Tensor,
    *masks: object,
    **more: object,
) -> tuple[Tensor, ...]:
    """The gradients of the features and of the filters."""
    pairs = None, from_table(pair_fwd), len(out_bp)
    return _gradients(lambda x, w: _convolve(x, w, *pairs), out_bp, features, filters)


def indice_maxpool_implicit_gemm(
    features: Tensor, indice_pairs_fwd: Tensor, indice_pairs_bwd: Tensor, num_activate_out: int
) -> Tensor:
    return _pool(features, from_table(indice_pairs_fwd), num_activate_out, MAX)


def indice_avgpool_implicit_gemm(
    features: Tensor,
    indice_pairs_fwd: Tensor,
    indice_pairs_bwd: Tensor,
    num_activate_out: int,
    calc_count: bool = False,
) -> Tensor:
    return _pool(features, from_table(indice_pairs_fwd), num_activate_out, MEAN)
