"""Convolution layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, SupportsIndex

import torch
from torch import Tensor, nn

from spvox._backend.codes import INVERSE, STRIDED, SUBMANIFOLD, TRANSPOSED
from spvox._backend.layers import WeightedLayer, checked_operands, suits_linear
from spvox._backend.operators import is_eager
from spvox._cumm.tensorview import Activation
from spvox.pytorch._activation import activated, activation_of
from spvox.pytorch._direct import run_units
from spvox.pytorch._fx import as_node, proxy_among
from spvox.pytorch._layouts import adapted, weight_shape
from spvox.pytorch._window_layer import Size, WindowLayer
from spvox.pytorch.core import ConvAlgo, SparseConvTensor

_NO_ACTIVATION = Activation.None_


class SparseConvolution(WindowLayer, WeightedLayer):
    """Any convolution. `weight` is `[out_channels, *kernel_size, in_channels / groups]`.

    As in spconv, the values of a weight with one tap, stride 1 and one group lie in `[in, out]`
    order under that shape. `algo`, `fp32_accum` and `large_kernel_fast_algo` have no effect.

    It loads the weights of any version of spconv.

    `act_type`, an `Activation`, is applied to the result, with `act_alpha` as a leaky ReLU's slope.
    """

    act_type: Activation = Activation.None_
    act_alpha = act_beta = 0.0
    _layout: ClassVar[str] = "KRSC"

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Size = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        kind = (
            SUBMANIFOLD if subm else INVERSE if inverse else TRANSPOSED if transposed else STRIDED
        )
        sizes = kernel_size, stride, padding, dilation, output_padding
        super().__init__(ndim, kind, sizes, indice_key, algo, record_voxel_count, name)
        counts = in_channels, out_channels, groups
        positive = all(isinstance(count, SupportsIndex) and count >= 1 for count in counts)
        if not positive or in_channels % groups or out_channels % groups:
            raise self._error(
                "in_channels and out_channels must be positive integer multiples of groups, "
                f"got {in_channels}, {out_channels} and {groups}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.fp32_accum = fp32_accum
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        self._activation()
        one_tap = math.prod(self.kernel_size) == 1
        self.conv1x1 = one_tap and groups == 1 and (subm or math.prod(self.stride) == 1)
        shape = weight_shape(self, self._layout)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.weight[0].numel())
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        options = f"groups={self.groups}, bias={self.bias is not None}"
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, {options}"

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """`add_input`, on the output's rows, is added to the result before its activation."""
        y, activation = None, None if self.act_type is _NO_ACTIVATION else self._activation()
        if not self.conv1x1 and is_eager() and isinstance(input, SparseConvTensor):
            fuses = activation and add_input is None and not torch.is_grad_enabled()
            slope = self._slope() if fuses else None
            y = run_units(input, ((self, None, slope),))
            if y is not None and slope is not None:
                return y
        if y is None:
            if (proxy := proxy_among([input, add_input])) is not None:
                node: SparseConvTensor = as_node(proxy, self, (input, add_input), {})
                return node
            y = self._through_operators(input)
        y = y if add_input is None else y + add_input
        if activation is None:
            return y
        name = type(self).__name__
        return y.replace_feature(activated(name, y.features, activation, self.act_alpha))

    def _activation(self) -> Activation | None:
        return activation_of(type(self).__name__, self.act_type)

    def _slope(self) -> float | None:
        """That of its activation, if a kernel can apply it."""
        slopes = {Activation.ReLU: 0.0, Activation.LeakyReLU: float(self.act_alpha), None: None}
        return slopes.get(self._activation())

    def _by_outputs(self, weight: Tensor, window: Sequence[int]) -> Tensor:
        """As `[out, *kernel_size, in / groups]`, for the kernel of `window`."""
        if not self.conv1x1:
            return weight
        matrix = weight.reshape(self.in_channels, self.out_channels).T
        return matrix.reshape(self.out_channels, *self.kernel_size, self.in_channels)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        if isinstance(saved := state_dict.get(prefix + "weight"), Tensor):
            metadata, errors = rest[0], rest[-1]
            state_dict[prefix + "weight"] = adapted(self, prefix, saved, metadata, errors)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _through_operators(self, input: SparseConvTensor) -> SparseConvTensor:
        self._require_sparse(input)
        bias: Tensor | None = self.bias
        features, weight = checked_operands(
            type(self).__name__, self.in_channels, input.features, self.weight, bias
        )
        keeps_rows = self._is_pointwise() and not self.inverse
        if self.conv1x1 and keeps_rows and suits_linear(features, weight):
            y = input if self.subm or self.indice_key is None else self._route(input, True)[1]
            features = self._multiply(features, self._by_outputs(weight, ()).flatten(1), bias)
        else:
            place, y = self._route_back(input) if self.inverse else self._route(input, keeps_rows)
            weight = self._by_outputs(weight, place[3])
            rows = y.indices.shape[0]
            features = self._multiply(features, weight, bias, place, self.groups, rows)
        return y.replace_feature(features)


class _Strided(SparseConvolution):
    """An output wherever the window holds an input, or for a transposed layer, reaches from one."""

    _ndim: ClassVar[int]
    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        *,
        use_hash: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
    ) -> None:
        super().__init__(
            *(self._ndim, in_channels, out_channels, kernel_size, stride, padding, dilation),
            groups=groups,
            bias=bias,
            transposed=self._transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            act_type=act_type,
            act_alpha=act_alpha,
            name=name,
        )


class _Submanifold(SparseConvolution):
    """The output has the input's rows. `stride` and `padding` have no effect."""

    _ndim: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        *,
        use_hash: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
    ) -> None:
        super().__init__(
            *(self._ndim, in_channels, out_channels, kernel_size, stride, padding, dilation),
            groups=groups,
            bias=bias,
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            act_type=act_type,
            act_alpha=act_alpha,
            name=name,
        )


class _Inverse(SparseConvolution):
    """The output has the rows of the input of the layer with that `indice_key`."""

    _ndim: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        *,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
    ) -> None:
        super().__init__(
            *(self._ndim, in_channels, out_channels, kernel_size),
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            act_type=act_type,
            act_alpha=act_alpha,
            name=name,
        )


class SparseConv1d(_Strided):
    _ndim = 1


class SparseConv2d(_Strided):
    _ndim = 2


class SparseConv3d(_Strided):
    _ndim = 3


class SparseConv4d(_Strided):
    _ndim = 4


class SparseConvTranspose1d(_Strided):
    _ndim, _transposed = 1, True


class SparseConvTranspose2d(_Strided):
    _ndim, _transposed = 2, True


class SparseConvTranspose3d(_Strided):
    _ndim, _transposed = 3, True


class SparseConvTranspose4d(_Strided):
    _ndim, _transposed = 4, True


class SubMConv1d(_Submanifold):
    _ndim = 1


class SubMConv2d(_Submanifold):
    _ndim = 2


class SubMConv3d(_Submanifold):
    _ndim = 3


class SubMConv4d(_Submanifold):
    _ndim = 4


class SparseInverseConv1d(_Inverse):
    _ndim = 1


class SparseInverseConv2d(_Inverse):
    _ndim = 2


class SparseInverseConv3d(_Inverse):
    _ndim = 3


class SparseInverseConv4d(_Inverse):
    _ndim = 4
