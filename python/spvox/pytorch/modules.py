"""Containers, and the way from PyTorch's own layers to sparse tensors."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import spvox.pytorch  # for `_fusion`, which needs the classes here
from spvox._backend.counted_rows import call_on_rows
from spvox._backend.operators import is_eager
from spvox._errors import InvalidArgument
from spvox.pytorch._fx import as_node, leaf, proxy_among
from spvox.pytorch.core import SparseConvTensor

_Rows = TypeVar("_Rows", Tensor, SparseConvTensor)


class SparseModule(nn.Module):
    """`SparseSequential` gives such a module the sparse tensor, and any other its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class _TakesEither(nn.Module):
    """Lets one of PyTorch's layers take a sparse tensor too."""

    @leaf
    def forward(self, input: _Rows) -> _Rows:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        output: Tensor = super().forward(input)
        return output


class SparseBatchNorm(_TakesEither, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_TakesEither, nn.SyncBatchNorm):
    pass


def _keep_sparse(parent: nn.Module, name: str, new: nn.Module | None) -> None:
    """`convert_sync_batchnorm` puts a plain `SyncBatchNorm` in the place of any batch norm, and
    offers a class no say in that."""
    if type(new) is nn.SyncBatchNorm and isinstance(parent._modules.get(name), _TakesEither):
        new.__class__ = SparseSyncBatchNorm


nn.modules.module.register_module_module_registration_hook(_keep_sparse)


class SparseReLU(_TakesEither, nn.ReLU):
    pass


class SparseIdentity(_TakesEither, nn.Identity):
    pass


def is_spconv_module(module: nn.Module) -> bool:
    """Whether it takes a sparse tensor."""
    return isinstance(module, (SparseModule, _TakesEither))


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, member in module.named_modules():
        if isinstance(member, SparseModule):
            member._sparse_unique_name = name


class SparseSequential(SparseModule):
    """Modules in order, given by position, by keyword or as one `OrderedDict`.

    With gradients off, a convolution runs as one kernel with the batch norm and the ReLU after it,
    unless a hook would see the difference.

    Every module runs on an input with no rows too, so that each rank of a distributed job reaches
    the same parameters and the same collectives.
    """

    def __init__(self, *args: nn.Module | OrderedDict[str, nn.Module], **kwargs: nn.Module) -> None:
        super().__init__()
        for given in (*args, OrderedDict(kwargs)):
            if isinstance(given, OrderedDict):
                for name, module in given.items():
                    self.add(module, name)
            else:
                self.add(given)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise InvalidArgument(f"spvox::SparseSequential: {name!r} is taken; use another name")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter([module for module in self._modules.values() if module is not None])

    def __getitem__(self, idx: int) -> nn.Module:
        return list(self)[idx]

    def forward(self, input: Any) -> Any:  # noqa: ANN401
        if not torch.is_grad_enabled() and is_eager() and not _has_global_hooks():
            return spvox.pytorch._fusion.run_fused(self, input)
        for module in self._modules.values():
            if module is not None:
                input = call_member(module, input)
        return input


def _has_global_hooks() -> bool:
    hooks = nn.modules.module
    return bool(hooks._global_forward_hooks or hooks._global_forward_pre_hooks)


def call_member(module: nn.Module, x: Any) -> Any:  # noqa: ANN401
    """As a `SparseSequential` does."""
    if (proxy := proxy_among([x])) is not None and not is_spconv_module(module):
        rows = module(as_node(proxy, rows_of, (x,), {}))
        return as_node(proxy, with_rows, (x, rows), {})
    if proxy is not None or not isinstance(x, SparseConvTensor):
        return module(x)
    if is_spconv_module(module):
        return call_on_rows(module, x, x.features)
    return x.replace_feature(call_on_rows(module, x.features, x.features))


def rows_of(x: Any) -> Any:  # noqa: ANN401
    """A traced sequence learns only when it runs whether `x` is sparse."""
    return x.features if isinstance(x, SparseConvTensor) else x


def with_rows(x: Any, rows: Any) -> Any:  # noqa: ANN401
    return x.replace_feature(rows) if isinstance(x, SparseConvTensor) else rows


class ToDense(SparseModule):
    @leaf
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    @leaf
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x
