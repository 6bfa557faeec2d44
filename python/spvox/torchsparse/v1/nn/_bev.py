"""Layers that give a dense bird's-eye view."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from spvox._backend.cells import cell_keys
from spvox._backend.rows import sum_rows, take_rows
from spvox._errors import InvalidArgument
from spvox.torchsparse._sizes import Size, sizes
from spvox.torchsparse._tensor import require_sparse
from spvox.torchsparse.v1.tensor import SparseTensor


class _View(nn.Module):
    offset: Tensor
    shape: Tensor

    def __init__(self, shape: Size, offset: Sequence[int], dim: int) -> None:
        super().__init__()
        extents = sizes(type(self).__name__, "shape", shape)
        self.register_buffer("offset", torch.tensor([[*offset, 0]], dtype=torch.int32))
        self.register_buffer("shape", torch.tensor(extents, dtype=torch.int32))
        self.dim, self.bev_dims = dim, [axis for axis in range(3) if axis != dim]

    def _cells(self, x: SparseTensor, stride: Size) -> tuple[Tensor, list[int]]:
        """As the batch index, the two axes of the view and the height; and the grid of those."""
        require_sparse(type(self).__name__, x, SparseTensor)
        batch_size, axes = x._samples(type(self).__name__)[1], [*self.bev_dims, self.dim]
        steps = torch.tensor([*sizes(type(self).__name__, "stride", stride), 1]).to(self.offset)
        cells = ((x.coords - self.offset) // steps)[:, [3, *axes]]
        return cells, [batch_size, *self.shape[axes].tolist()]

    def _require_inside(self, cells: Tensor, grid: list[int]) -> None:
        if bool(((cells < 0) | (cells >= torch.tensor(grid, device=cells.device))).any()):
            raise InvalidArgument(
                f"spvox::{type(self).__name__}: a cell lies outside the shape "
                f"{self.shape.tolist()}; crop the input, or change the offset"
            )

    def _summed(self, feats: Tensor, cells: Tensor, grid: list[int]) -> Tensor:
        self._require_inside(cells, grid)
        dense: Tensor = sum_rows(feats, cell_keys(cells, grid), math.prod(grid))
        channels = math.prod(grid[3:]) * feats.shape[1]
        return dense.view(*grid[:3], channels).movedim(3, 1).contiguous()


class ToBEVHeightCompression(_View):
    """Gives `[batch, height * channels, *the other two axes]`. `shape` is in cells of the input's
    stride from `offset` on, and `dim` is the axis of height, which is clamped into it."""

    def __init__(
        self, channels: int, shape: Size, offset: Sequence[int] = (0, 0, 0), dim: int = 1
    ) -> None:
        super().__init__(shape, offset, dim)
        self.channels = channels

    def forward(self, input: SparseTensor) -> Tensor:
        cells, grid = self._cells(input, input.stride)
        cells[:, 3].clamp_(0, grid[3] - 1)
        return self._summed(input.feats, cells, grid)


class ToDenseBEVConvolution(_View):
    """Multiplies each row by the matrix of its height, adds the bias, and sums each column of
    cells. Gives `[batch, out_channels, *the other two axes]`. The height takes no `offset`, and
    its stride serves all axes."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        shape: Size,
        offset: Sequence[int] = (0, 0, 0),
        dim: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(shape, offset, dim)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.n_kernels = int(self.shape[dim])
        self.kernel = nn.Parameter(torch.empty(self.n_kernels, in_channels, out_channels))
        self.bias = nn.Parameter(torch.zeros(1, out_channels)) if bias else 0
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.kernel, -(self.in_channels**-0.5), self.in_channels**-0.5)

    def forward(self, input: SparseTensor) -> Tensor:
        stride = input.stride[self.dim]
        cells, grid = self._cells(input, stride)
        heights = input.coords[:, self.dim] // stride
        self._require_inside(heights, grid[3:])
        matrices = take_rows(self.kernel.flatten(1), heights).unflatten(1, self.kernel.shape[1:])
        feats = (input.feats[:, None] @ matrices)[:, 0] + self.bias
        return self._summed(feats, cells[:, :3], grid[:3])
