"""Layers that apply a module of PyTorch to the features."""

from typing import Any

import torch
from torch import nn

from spvox._backend.counted_rows import call_on_rows
from spvox.minkowski._modes import MinkowskiModuleBase
from spvox.minkowski._rows import Kind, require_kind


class _OnFeatures(nn.Module):
    """Holds the module under the name that its state-dict keys have in MinkowskiEngine."""

    MODULE: type[nn.Module]
    _member = "module"

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # noqa: ANN401
        super().__init__()
        self.add_module(self._member, self.MODULE(*args, **kwargs))

    def forward(self, input: Kind) -> Kind:
        require_kind(type(self).__name__, input)
        return input._with(call_on_rows(getattr(self, self._member), input.F, input.F))


class MinkowskiNonlinearityBase(_OnFeatures, MinkowskiModuleBase):
    """A subclass names a class of PyTorch as its `MODULE`, and takes that one's arguments."""


class MinkowskiLinear(_OnFeatures):
    """`nn.Linear` on the features."""

    MODULE, _member = nn.Linear, "linear"


class MinkowskiBatchNorm(_OnFeatures):
    """`nn.BatchNorm1d` on the features."""

    MODULE: type[nn.Module] = nn.BatchNorm1d
    _member = "bn"


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """`nn.SyncBatchNorm` on the features."""

    MODULE = nn.SyncBatchNorm

    @staticmethod
    def convert_sync_batchnorm(module: nn.Module, process_group: object = None) -> nn.Module:
        """Has every batch norm in `module` take its statistics over all processes."""
        converted: nn.Module = nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)  # type: ignore[no-untyped-call]
        return converted


class MinkowskiSinusoidal(MinkowskiModuleBase):
    """`sin(x @ kernel + bias) * coef`."""

    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.rand(in_channel, out_channel))
        self.bias = nn.Parameter(torch.rand(1, out_channel))
        self.coef = nn.Parameter(torch.rand(1, out_channel))

    def forward(self, input: Kind) -> Kind:
        require_kind(type(self).__name__, input)
        return input._with(torch.addmm(self.bias, input.F, self.kernel).sin() * self.coef)


def _wrapping(module: type[nn.Module]) -> type[_OnFeatures]:
    doc = f"`nn.{module.__name__}` on the features."
    members = {"MODULE": module, "__module__": __name__, "__doc__": doc}
    return type(f"Minkowski{module.__name__}", (MinkowskiNonlinearityBase,), members)


MinkowskiAlphaDropout = _wrapping(nn.AlphaDropout)
MinkowskiCELU = _wrapping(nn.CELU)
MinkowskiDropout = _wrapping(nn.Dropout)
MinkowskiELU = _wrapping(nn.ELU)
MinkowskiGELU = _wrapping(nn.GELU)
MinkowskiHardshrink = _wrapping(nn.Hardshrink)
MinkowskiHardsigmoid = _wrapping(nn.Hardsigmoid)
MinkowskiHardswish = _wrapping(nn.Hardswish)
MinkowskiHardtanh = _wrapping(nn.Hardtanh)
MinkowskiLeakyReLU = _wrapping(nn.LeakyReLU)
MinkowskiLogSigmoid = _wrapping(nn.LogSigmoid)
MinkowskiLogSoftmax = _wrapping(nn.LogSoftmax)
MinkowskiPReLU = _wrapping(nn.PReLU)
MinkowskiRReLU = _wrapping(nn.RReLU)
MinkowskiReLU = _wrapping(nn.ReLU)
MinkowskiReLU6 = _wrapping(nn.ReLU6)
MinkowskiSELU = _wrapping(nn.SELU)
MinkowskiSiLU = _wrapping(nn.SiLU)
MinkowskiSigmoid = _wrapping(nn.Sigmoid)
MinkowskiSoftmax = _wrapping(nn.Softmax)
MinkowskiSoftmin = _wrapping(nn.Softmin)
MinkowskiSoftplus = _wrapping(nn.Softplus)
MinkowskiSoftshrink = _wrapping(nn.Softshrink)
MinkowskiSoftsign = _wrapping(nn.Softsign)
MinkowskiTanh = _wrapping(nn.Tanh)
MinkowskiTanhshrink = _wrapping(nn.Tanhshrink)
MinkowskiThreshold = _wrapping(nn.Threshold)
