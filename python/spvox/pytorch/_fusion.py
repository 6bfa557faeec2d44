"""Runs the members of a `SparseSequential` in as few native calls and kernels as will go.

A module is passed over only if nobody could tell: it is exactly one of the classes named here, and
has no hook and no `forward` of its own.
"""

from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from spvox.pytorch._direct import Unit, run_units
from spvox.pytorch.conv import SparseConvolution
from spvox.pytorch.core import SparseConvTensor
from spvox.pytorch.modules import (
    SparseBatchNorm,
    SparseReLU,
    SparseSequential,
    SparseSyncBatchNorm,
    call_member,
)

_CONVOLVE, _IN_ORDER = SparseConvolution.forward, SparseSequential.forward
_CALL = nn.Module.__call__
_NORMS: set[type[nn.Module]] = {
    nn.BatchNorm1d,
    nn.SyncBatchNorm,
    SparseBatchNorm,
    SparseSyncBatchNorm,
}
_RELUS: set[type[nn.Module]] = {nn.ReLU, SparseReLU}
_FORWARDS = {kind: kind.forward for kind in _NORMS | _RELUS | {nn.LeakyReLU}}


def _members(sequence: nn.Module) -> Iterator[tuple[Any, Callable[..., Any] | None]]:
    """Those of inner sequences too. Each has its class's `forward`, if that is all that it runs."""
    for module in sequence._modules.values():
        if module is None:
            continue
        watched = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
        kind = type(module)
        forward = None if watched or kind.__call__ is not _CALL else kind.forward
        if forward is _IN_ORDER:
            yield from _members(module)
        else:
            yield module, forward


def _statistics(norm: Any) -> tuple[Any, ...] | None:  # noqa: ANN401
    """As a link has them, unless it takes those of its input."""
    learnt, running = norm._parameters, norm._buffers
    mean, variance = running.get("running_mean"), running.get("running_var")
    if norm.training or mean is None or variance is None or len(learnt) != 2:
        return None
    return learnt.get("weight"), learnt.get("bias"), mean, variance, norm.eps


def run_fused(sequence: SparseSequential, x: Any) -> Any:  # noqa: ANN401
    """Only for eager code with gradients off, and no global hooks."""
    units: list[Unit] = []
    modules: list[nn.Module] = []  # that the units stand for
    open_ended = False  # whether the last unit could take a further step
    for module, forward in _members(sequence):
        if forward is _CONVOLVE and (units or isinstance(x, SparseConvTensor)):
            open_ended = module._activation() is None
            slope = None if open_ended else module._slope()
            if open_ended or slope is not None:
                units.append((module, None, slope))
                modules.append(module)
                continue
        elif open_ended and forward and forward is _FORWARDS.get(type(module)):
            (conv, norm, _), kind = units[-1], type(module)
            if kind in _NORMS and norm is None and (found := _statistics(module)):
                units[-1] = conv, found, None
                modules.append(module)
                continue
            if kind in _RELUS or kind is nn.LeakyReLU:
                units[-1] = conv, norm, 0.0 if kind in _RELUS else float(module.negative_slope)
                modules.append(module)
                open_ended = False
                continue
        x = call_member(module, _finish(x, units, modules))
        units, modules, open_ended = [], [], False
    return _finish(x, units, modules)


def _finish(x: Any, units: list[Unit], modules: list[nn.Module]) -> Any:  # noqa: ANN401
    if len(modules) > 1 and (y := run_units(x, units)) is not None:
        return y
    for module in modules:
        x = call_member(module, x)
    return x
