"""What the tensors of both versions share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from spvox._backend.device import require_same_device
from spvox._errors import InvalidArgument
from spvox.torchsparse._sites import Layout, Sites, sites_at
from spvox.torchsparse._sizes import Axes, Size, make_ntuple

_Self = TypeVar("_Self", bound="_Rows")
Kind = TypeVar("Kind", bound="SparseBase")


class _Rows:
    """The moves change the tensor itself, and return it."""

    F: Tensor
    C: Tensor

    def to(self: _Self, device: torch.device | str | int, non_blocking: bool = False) -> _Self:
        self.F, self.C = (t.to(device, non_blocking=non_blocking) for t in (self.F, self.C))
        return self

    def cpu(self: _Self) -> _Self:
        return self.to("cpu")

    def cuda(self: _Self) -> _Self:
        self.F, self.C = self.F.cuda(), self.C.cuda()
        return self

    def half(self: _Self) -> _Self:
        self.F = self.F.half()
        return self

    def detach(self: _Self) -> _Self:
        self.F = self.F.detach()
        if self.C.requires_grad:  # integers stay the same tensor, and so keep their pairs
            self.C = self.C.detach()
        return self


def _alias(name: str) -> Any:  # noqa: ANN401
    return property(lambda x: getattr(x, name), lambda x, value: setattr(x, name, value))


class SparseBase(_Rows):
    _is_divided: ClassVar[bool]
    spatial_range: Axes | None = None
    F, C = _alias("feats"), _alias("coords")

    def __init__(self, feats: Tensor, coords: Tensor, stride: Size = 1) -> None:
        self.feats, self.coords, self.stride = feats, coords, make_ntuple(stride, 3)

    @property
    def s(self) -> Axes:
        return self.stride

    @s.setter
    def s(self, stride: Size) -> None:
        self.stride = make_ntuple(stride, 3)

    def __add__(self: Kind, other: "SparseBase") -> Kind:
        """Row by row, on the coordinates of the first."""
        return self._with(self.feats + other.feats)

    @classmethod
    @abstractmethod
    def _plain(cls: type[Kind], feats: Tensor, coords: Tensor, stride: Axes) -> Kind:
        """A `SparseTensor` of its version, and of no subclass."""

    @abstractmethod
    def _on(
        self: Kind, feats: Tensor, coords: Tensor, stride: Axes, spatial_range: Axes | None
    ) -> Kind:
        """Such a tensor that shares its maps."""

    @property
    @abstractmethod
    def _kmaps(self) -> dict[Any, Any]: ...

    @abstractmethod
    def _cmaps_and_entry(self) -> tuple[dict[Axes, Any], object]:
        """Its `cmaps`, and what stands for it there."""

    def _enter_in_cmaps(self, replacing: bool = False) -> None:
        cmaps, entry = self._cmaps_and_entry()
        if replacing or self.stride not in cmaps:
            cmaps[self.stride] = entry

    def _with(self: Kind, feats: Tensor) -> Kind:
        return self._on(feats, self.coords, self.stride, self.spatial_range)

    def _layout(self) -> Layout:
        """In 2.1 the stride is a mere label, which a generative layer may bring down to 0."""
        return Layout(self._is_divided, tuple(max(n, 1) for n in make_ntuple(self.stride, 3)))

    def _sites(self, operation: str, layout: Layout | None = None) -> Sites:
        sites = sites_at(operation, self.coords, layout or self._layout())
        self._require_rows(operation)
        return sites

    def _require_rows(self, operation: str) -> None:
        require_same_device(operation, self.feats, indices=self.coords)
        if self.feats.ndim != 2 or self.feats.shape[0] != self.coords.shape[0]:
            raise InvalidArgument(
                f"spvox::{operation}: feats must be [{len(self.coords)}, channels], with a row for "
                f"each of the coords, got the shape {list(self.feats.shape)}"
            )

    def _samples(self, operation: str) -> tuple[Tensor, int]:
        """The batch index of each row, and the number of samples."""
        batch_size = self._sites(operation).batch_size
        return self.coords[:, 0 if self._is_divided else 3].contiguous(), batch_size


def require_sparse(operation: str, x: object, kind: type[SparseBase] = SparseBase) -> None:
    if not isinstance(x, kind):
        raise InvalidArgument(
            f"spvox::{operation}: the input must be a SparseTensor of the same version of "
            f"TorchSparse, got {type(x).__module__}.{type(x).__name__}"
        )


class PointTensor(_Rows):
    """Features `F` at positions `C`, with dicts in which a model keeps its look-ups by stride."""

    def __init__(
        self,
        feats: Tensor,
        coords: Tensor,
        idx_query: dict[Any, Tensor] | None = None,
        weights: dict[Any, Tensor] | None = None,
    ) -> None:
        self.F, self.C = feats, coords
        self.idx_query = {} if idx_query is None else idx_query
        self.weights = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def __add__(self, other: "PointTensor") -> "PointTensor":
        total = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        total.additional_features = self.additional_features
        return total


def cat(inputs: Sequence[Kind]) -> Kind:
    """Their channels side by side, row by row, on the coordinates of the first."""
    return inputs[0]._with(torch.cat([x.feats for x in inputs], 1))
