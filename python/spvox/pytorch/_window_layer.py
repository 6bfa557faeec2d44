"""What convolution and pooling layers share: a window, and the way from input to output cells."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from spvox._backend.cells import Window, output_cells, sizes_of
from spvox._backend.codes import INVERSE, STRIDED, SUBMANIFOLD, TRANSPOSED
from spvox._backend.indices import traced_copy
from spvox._backend.layers import Place, expand_nd
from spvox._errors import InvalidArgument
from spvox.pytorch.core import ConvAlgo, IndiceData, SparseConvTensor, _Checked
from spvox.pytorch.modules import SparseModule
from spvox.pytorch.ops import get_conv_output_size, get_deconv_output_size

Size = int | Iterable[int]
_VOXEL_COUNT = "max_num_voxels_during_training"


def _public_copy(cells: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        copy: Tensor = traced_copy(cells)
        return copy
    with torch.inference_mode(False):  # so that PyTorch counts its changes
        return cells.clone()


class WindowLayer(SparseModule):
    def __init__(
        self,
        ndim: int,
        kind: int,
        sizes: tuple[Size, Size, Size, Size, Size],
        indice_key: str | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if not 1 <= ndim <= 4:
            raise self._error(f"ndim must be 1 to 4, got {ndim}")
        self.ndim = ndim
        self.subm, self.transposed = kind == SUBMANIFOLD, kind == TRANSPOSED
        self.inverse = kind == INVERSE
        self.kernel_size = self._sizes("kernel_size", sizes[0], 1)
        self.stride = self._sizes("stride", sizes[1], 1)
        self.padding = self._sizes("padding", sizes[2], 0)
        self.dilation = self._sizes("dilation", sizes[3], 1)
        self.output_padding = self._sizes("output_padding", sizes[4], 0)
        if self.subm and any(extent % 2 == 0 for extent in self.kernel_size):
            raise self._error(f"kernel_size must be odd to have a centre, got {self.kernel_size}")
        self.indice_key, self.algo = indice_key, algo
        self.record_voxel_count = record_voxel_count and kind in (STRIDED, TRANSPOSED)
        if self.record_voxel_count:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def get_max_num_voxels(self) -> Tensor | None:
        """With `record_voxel_count`, the most rows that an output has had."""
        return self._buffers.get(_VOXEL_COUNT)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        if self.record_voxel_count:
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _error(self, message: str) -> InvalidArgument:
        return InvalidArgument(f"spvox::{type(self).__name__}: {message}")

    def _sizes(self, name: str, given: Size, least: int) -> list[int]:
        try:
            sizes = expand_nd(self.ndim, given)
        except (InvalidArgument, TypeError):
            raise self._error(f"{name} must be one integer or {self.ndim}, got {given}") from None
        if not all(least <= size < 2**31 for size in sizes):
            raise self._error(f"{name} must be {least} to 2^31 - 1, got {sizes}")
        return sizes

    def _require_sparse(self, x: SparseConvTensor) -> None:
        if not isinstance(x, SparseConvTensor):
            raise self._error(f"the input must be a SparseConvTensor, got {type(x).__name__}")
        if len(x.spatial_shape) != self.ndim:
            raise self._error(
                f"the input must have {self.ndim} axes, got the spatial_shape {x.spatial_shape}"
            )

    def _is_pointwise(self) -> bool:
        """Whether each row reads itself alone."""
        single = all(size == 1 for size in self.kernel_size)
        moves = any(size != 1 for size in self.stride) or any(self.padding + self.output_padding)
        return single and (self.subm or not moves)

    def _shares_pairs(self) -> bool:
        """Whether it takes the window of an earlier layer with its key."""
        return False

    def _window(self, records: dict[str, IndiceData], keeps_rows: bool = False) -> Window:
        """The one that it uses on a tensor with those `records`."""
        moves = TRANSPOSED if self.transposed else STRIDED
        kind = SUBMANIFOLD if self.subm or keeps_rows else moves
        return (
            kind,
            *self.kernel_size,
            *self.stride,
            *self.padding,
            *self.dilation,
            *self.output_padding,
        )

    def _record(
        self, records: dict[str, IndiceData], source: _Checked, target: _Checked, window: Window
    ) -> dict[str, IndiceData]:
        """`records` with this layer's, if it has a key. `window` is as `_window()` gives it."""
        if self.record_voxel_count and target is not source:
            getattr(self, _VOXEL_COUNT).clamp_(min=target.cells.shape[0])
        if self.indice_key is None:
            return records
        # A submanifold layer needs no record, so it never replaces one that may yet be undone.
        if self.subm and not getattr(records.get(self.indice_key), "is_subm", True):
            return records
        records = dict(records)
        records[self.indice_key] = IndiceData(source, target, window, self.algo)
        return records

    def _route(
        self, x: SparseConvTensor, keeps_rows: bool = False
    ) -> tuple[Place, SparseConvTensor]:
        """What the operator needs to find its pairs, and the output, as yet with `x`'s features."""
        source = target = x._check(type(self).__name__)
        window = self._window(x.indice_dict)
        if not self.subm and not keeps_rows:
            cells = output_cells(source.cells, source.grid, list(window))
            sizes = sizes_of(window)
            if self.transposed:
                shape = get_deconv_output_size(source.grid[1:], *sizes)
            else:
                shape = get_conv_output_size(source.grid[1:], *sizes[:4])
            target = _Checked(_public_copy(cells), [source.grid[0], *shape], cells)
        y = x._on(target, x.features, self._record(x.indice_dict, source, target, window))
        route = self._window(x.indice_dict, keeps_rows) if keeps_rows else window
        return (source.cells, None, source.grid, list(route)), y

    def _route_back(self, x: SparseConvTensor) -> tuple[Place, SparseConvTensor]:
        """The same for an inverse layer."""
        key, data = self.indice_key, x.find_indice_pair(self.indice_key)
        if key is None or data is None or data._window[0] != STRIDED:
            known = [k for k, d in x.indice_dict.items() if d._window[0] == STRIDED]
            raise self._error(
                f"no SparseConv or pooling layer before it has the indice_key {key!r}; "
                f"give it one of {known}"
            )
        if data.ksize != self.kernel_size:
            raise self._error(
                f"kernel_size is {self.kernel_size} but the layer of {key!r} has {data.ksize}; "
                "give them the same"
            )
        if x._grid() != data._target.grid:
            raise self._error(
                f"the input has the batch_size and spatial_shape {x._grid()} but the layer of "
                f"{key!r} gave {data._target.grid}; undo the layers in reverse order"
            )
        source = data._source
        cells = x._cells_without_wait(type(self).__name__)
        if not source.is_current(source.indices, source.grid):
            source = _Checked(_public_copy(source.cells), source.grid, source.cells)
        y = x._on(source, x.features, x.indice_dict)
        if source is not data._source:  # so that a tensor made from its parts finds the pairs
            own = IndiceData(source, data._target, data._window, data.algo)
            y.indice_dict = {**x.indice_dict, key: own}
        return (source.cells, cells, source.grid, [INVERSE, *data._window[1:]]), y
