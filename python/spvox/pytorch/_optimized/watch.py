"""Tells whether a module is still as it was when its network was made."""

from collections import Counter
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from spvox._backend.layers import WeightedLayer
from spvox._backend.operators import PLAIN_TYPES

HOOKED = "a module has a forward hook, as pruning and the older weight_norm add until removed"
_training, _version, _watch = map(attrgetter, ("training", "_version", "_watch"))
_base = vars(torch._C.TensorBase)
_gradient_reads: Counter[int] = Counter()
"""By the id of the parameter. A fused optimizer counts no change, but it reads the gradient."""


def _set_data(tensor: Tensor, values: Tensor) -> None:
    _base["data"].__set__(tensor, values)
    torch.autograd.graph.increment_version(tensor)


def _gradient(tensor: Tensor) -> Tensor | None:
    gradient: Tensor | None = _base["grad"].__get__(tensor)
    if gradient is not None:
        _gradient_reads[id(tensor)] += 1
    return gradient


class _Parameter(nn.Parameter):
    """A change through its `data` is counted like any other."""

    data: Any = property(Tensor.detach, _set_data)
    grad: Any = property(_gradient, _base["grad"].__set__, _base["grad"].__delete__)


class _Buffer(Tensor):
    """The same for a buffer. Its copies are plain."""

    data: Any = property(Tensor.detach, _set_data)
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:  # noqa: ANN401
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


_COUNTED: dict[type, type] = {nn.Parameter: _Parameter, Tensor: _Buffer}
PLAIN_TYPES.update(_COUNTED.values())


def _counted(tensor: Tensor) -> Tensor:
    if tensor.is_inference():
        with torch.inference_mode(False):
            copy = tensor.detach().clone()
            tensor = nn.Parameter(copy, False) if isinstance(tensor, nn.Parameter) else copy
    tensor.__class__ = _COUNTED.get(type(tensor), type(tensor))
    return tensor


class Watch:
    def __init__(self, root: nn.Module) -> None:
        self._modules, hooks = list(root.modules()), nn.modules.module
        self._weighted = [module for module in self._modules if isinstance(module, WeightedLayer)]
        self._hooks = [hooks._global_forward_hooks, hooks._global_forward_pre_hooks]
        self._stores: list[dict[str, Any]] = []
        for module in self._modules:
            self._hooks += module._forward_hooks, module._forward_pre_hooks
            self._stores += filter(None, (module._parameters, module._buffers, module._modules))
        self._attributes = [*map(vars, self._modules)]
        for store in self._stores + self._attributes:
            store.update({k: _counted(v) for k, v in store.items() if isinstance(v, Tensor)})
        self._members = [*chain(*map(dict.values, self._stores + self._attributes))]
        """They are kept, so that their ids stay theirs."""
        self._tensors = [member for member in self._members if isinstance(member, Tensor)]
        self.settle()

    def settle(self) -> None:
        """Takes its values as they are now."""
        self._settled = self._stamp()
        self._settings = [
            {name: value.copy() if type(value) is list else value for name, value in own.items()}
            for own in self._attributes
        ]

    def has_changed(self) -> bool:
        try:
            return self._stamp() != self._settled or self._attributes != self._settings
        except (RuntimeError, ValueError):  # one array has taken another's place
            return True

    def obstacle(self) -> str | None:
        """Why its modules must run as they are written, if they must."""
        if any(self._hooks):
            return HOOKED
        if any(map(_training, self._modules)):
            return "a module is in training mode"
        if any(map(_watch, self._weighted)):
            return "it is being calibrated"
        if torch.is_grad_enabled() and any(map(attrgetter("requires_grad"), self._tensors)):
            return "a parameter needs a gradient"
        return None

    def _stamp(self) -> list[object]:
        members = chain.from_iterable(map(dict.values, self._stores))
        reads = map(_gradient_reads.get, map(id, self._tensors)) if _gradient_reads else ()
        return [*map(id, members), *map(_version, self._tensors), *filter(None, reads)]
