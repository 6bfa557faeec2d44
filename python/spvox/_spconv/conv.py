"""The convolutions of spconv 1."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from spvox._backend.cells import Window, sizes_of
from spvox.pytorch import conv
from spvox.pytorch._layouts import SPCONV1_VERSION
from spvox.pytorch.core import IndiceData, _Checked

__all__ = [
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


class SparseConvolution(conv.SparseConvolution):
    """As spconv 2's, but for three things.

    `weight` is `[*kernel_size, in_channels, out_channels]`.

    A layer whose `indice_key` has been used takes those pairs, whatever its own kernel. Its taps
    go with theirs in order, and any further ones are not read. Keys are left in the input's
    `indice_dict`, so all branches from one tensor share them.

    A layer of one tap keeps its rows, whatever its stride.
    """

    _layout, _version = "RSCK", SPCONV1_VERSION

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # noqa: ANN401
        for unused in "use_hash", "fused_bn":
            kwargs.pop(unused, None)
        super().__init__(*args, **kwargs)
        if math.prod(self.kernel_size) == 1:
            self.subm, self.transposed, self.inverse = True, False, False
            self.conv1x1 = self.groups == 1

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(self.weight[..., 0].numel())
            nn.init.uniform_(self.bias, -bound, bound)

    def _shares_pairs(self) -> bool:
        return self.indice_key is not None and not (self.inverse or self._is_pointwise())

    def _window(self, records: dict[str, IndiceData], keeps_rows: bool = False) -> Window:
        own = super()._window(records, keeps_rows)
        earlier = records.get(self.indice_key or "") if self._shares_pairs() else None
        if earlier is None or earlier._window[0] != own[0] or len(earlier._window) != len(own):
            return own
        return tuple(earlier._window)

    def _record(
        self, records: dict[str, IndiceData], source: _Checked, target: _Checked, window: Window
    ) -> dict[str, IndiceData]:
        key = self.indice_key
        if key is None or not self._shares_pairs() or (self.subm and key in records):
            return records
        recorded = super()._record(records, source, target, window)
        if key in records:
            return recorded
        records[key] = recorded[key]
        records[key]._is_shared = True
        return records

    def _by_outputs(self, weight: Tensor, window: Sequence[int]) -> Tensor:
        kernel = sizes_of(window)[0] if self._shares_pairs() else self.kernel_size
        if kernel != self.kernel_size:
            taps = weight.flatten(0, -3)[: math.prod(kernel)]
            if len(taps) < math.prod(kernel):
                raise self._error(
                    f"the pairs of {self.indice_key!r} have the kernel_size {kernel}, which has "
                    f"more taps than {self.kernel_size}; give this layer another indice_key"
                )
            weight = taps.unflatten(0, kernel)  # type: ignore[no-untyped-call]
        return weight.movedim(-1, 0).contiguous()


class SparseConv1d(SparseConvolution, conv.SparseConv1d):
    """`spvox.pytorch.SparseConv1d` by the rules of spconv 1."""


class SparseConv2d(SparseConvolution, conv.SparseConv2d):
    """`spvox.pytorch.SparseConv2d` by the rules of spconv 1."""


class SparseConv3d(SparseConvolution, conv.SparseConv3d):
    """`spvox.pytorch.SparseConv3d` by the rules of spconv 1."""


class SparseConv4d(SparseConvolution, conv.SparseConv4d):
    """`spvox.pytorch.SparseConv4d` by the rules of spconv 1."""


class SparseConvTranspose1d(SparseConvolution, conv.SparseConvTranspose1d):
    """`spvox.pytorch.SparseConvTranspose1d` by the rules of spconv 1."""


class SparseConvTranspose2d(SparseConvolution, conv.SparseConvTranspose2d):
    """`spvox.pytorch.SparseConvTranspose2d` by the rules of spconv 1."""


class SparseConvTranspose3d(SparseConvolution, conv.SparseConvTranspose3d):
    """`spvox.pytorch.SparseConvTranspose3d` by the rules of spconv 1."""


class SparseConvTranspose4d(SparseConvolution, conv.SparseConvTranspose4d):
    """`spvox.pytorch.SparseConvTranspose4d` by the rules of spconv 1."""


class SparseInverseConv1d(SparseConvolution, conv.SparseInverseConv1d):
    """`spvox.pytorch.SparseInverseConv1d` by the rules of spconv 1."""


class SparseInverseConv2d(SparseConvolution, conv.SparseInverseConv2d):
    """`spvox.pytorch.SparseInverseConv2d` by the rules of spconv 1."""


class SparseInverseConv3d(SparseConvolution, conv.SparseInverseConv3d):
    """`spvox.pytorch.SparseInverseConv3d` by the rules of spconv 1."""


class SparseInverseConv4d(SparseConvolution, conv.SparseInverseConv4d):
    """`spvox.pytorch.SparseInverseConv4d` by the rules of spconv 1."""


class SubMConv1d(SparseConvolution, conv.SubMConv1d):
    """`spvox.pytorch.SubMConv1d` by the rules of spconv 1."""


class SubMConv2d(SparseConvolution, conv.SubMConv2d):
    """`spvox.pytorch.SubMConv2d` by the rules of spconv 1."""


class SubMConv3d(SparseConvolution, conv.SubMConv3d):
    """`spvox.pytorch.SubMConv3d` by the rules of spconv 1."""


class SubMConv4d(SparseConvolution, conv.SubMConv4d):
    """`spvox.pytorch.SubMConv4d` by the rules of spconv 1."""
