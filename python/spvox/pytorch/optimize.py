"""Runs the sparse part of a model in `spvox::Network`."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, SupportsIndex, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from spvox._errors import InvalidArgument
from spvox.minkowski import SparseTensor
from spvox.minkowski._window_layers import _WindowLayer
from spvox.pytorch._calibrate import copy_of
from spvox.pytorch._onnx import torchsparse
from spvox.pytorch._onnx.recording import Sparse, named_results, values_of, voxels_of
from spvox.pytorch._onnx.trace import Voxels
from spvox.pytorch._optimized.plan import padded_input
from spvox.pytorch._optimized.region import Region, cause_of
from spvox.pytorch._optimized.watch import HOOKED
from spvox.pytorch._window_layer import WindowLayer
from spvox.pytorch.core import SparseConvTensor
from spvox.torchsparse._convolution import Convolution
from spvox.torchsparse._tensor import SparseBase

__all__ = ["check_capacities", "network_report", "optimize_for_inference"]

_Model = TypeVar("_Model", bound=nn.Module)
_CAUSE, _OTHER_CALL = "_not_a_network", "it is not called with one sparse tensor"
_Inputs = dict[nn.Module, Voxels | None]
"""Of each module that ran: its first input, if it always took one sparse tensor."""


def optimize_for_inference(
    model: _Model, example: object, *, capacities: bool | int | Mapping[str, int] | None = None
) -> _Model:
    """A copy of `model` in evaluation mode, with the same call and the same state dict.

    It runs `model(example)`. Each largest module that takes one sparse tensor, and that
    `export_onnx` could write, then runs as one network: with folded norms, fused residual blocks,
    and in int8 where it was calibrated. The rest stays in PyTorch. So does a call that needs
    gradients, has hooks to serve, or has rows that share a cell.

    `capacities` are the most rows that each strided layer may give: one number for all, numbers by
    the layers' names, or True for twice the example's and at least 150,000. A call then never
    waits, and `torch.cuda.graph` can capture it. A sparse result is padded to its capacity with
    zeros and indices of -1, and its `voxel_num` counts the rows in use; so may the input's. A later
    call, or `check_capacities`, raises `CapacityError` after an overflow.
    """
    if not isinstance(model, nn.Module):
        raise _error(f"the model must be a torch.nn.Module, got {type(model).__name__}")
    numbers = _numbers(capacities)
    with torch.inference_mode(False), torch.no_grad():
        with _Detaching():
            optimized = copy.deepcopy(model).eval().requires_grad_(False)
        _remove_regions(optimized)
        if numbers is not None:
            example = _pytree.tree_map(_in_use, example, is_leaf=lambda x: isinstance(x, Sparse))
        inputs = _inputs_of(optimized, example)
        if not any(map(_has_window, inputs)):
            raise _error("no convolution or pooling of spvox ran on the example; import its layers")
        _place_regions(optimized, "", inputs, None, set())
        if numbers is not None:
            _bound(optimized, example, inputs, numbers)
    return optimized


def network_report(model: nn.Module) -> dict[str, str | None]:
    """For an optimized `model`, by the names of its modules: None for each that is a network, and
    for each that holds sparse layers and is none, the reason."""
    causes = {module: vars(module)[_CAUSE] for module in model.modules() if _CAUSE in vars(module)}
    causes |= {region.module: region.cause() for region in _regions(model)}
    return {name: causes[module] for name, module in model.named_modules() if module in causes}


def check_capacities(model: nn.Module) -> None:
    """Waits for the current stream. Raises `CapacityError` if a call or a replay of the optimized
    `model` has overflowed since the last report, and `InvalidArgument` if one had a bad index."""
    for region in _regions(model):
        region.report()


def _error(message: str) -> InvalidArgument:
    return InvalidArgument(f"spvox::optimize_for_inference: {message}")


def _numbers(capacities: object) -> dict[str, int] | None:
    """By name, with "*" for all others."""
    if capacities is None or isinstance(capacities, bool):
        return {} if capacities else None
    given: Mapping[str, Any] = capacities if isinstance(capacities, Mapping) else {"*": capacities}
    if not all(isinstance(n, SupportsIndex) and 1 <= int(n) <= 2 * 10**9 for n in given.values()):
        raise _error(f"a capacity must be an integer of 1 to 2,000,000,000, got {capacities!r}")
    return {name: int(number) for name, number in given.items()}


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` take a model that has kept a result of its last training step."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _regions(model: nn.Module) -> Iterator[Region]:
    forwards = (vars(module).get("forward") for module in model.modules())
    return (forward for forward in forwards if isinstance(forward, Region))


def _remove_regions(model: nn.Module) -> None:
    for region in list(_regions(model)):
        del region.module.forward
    for module in model.modules():
        vars(module).pop(_CAUSE, None)


def _has_window(module: nn.Module) -> bool:
    return isinstance(module, WindowLayer | _WindowLayer | Convolution)


def _in_use(x: object) -> object:
    if not isinstance(x, SparseConvTensor) or x.voxel_num is None:
        return x
    rows = int(padded_input(x)[1] or 0)
    return SparseConvTensor(x.features[:rows], x.indices[:rows], x.spatial_shape, x.batch_size)


def _inputs_of(model: nn.Module, example: object) -> _Inputs:
    inputs: _Inputs = {}

    def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = args[0] if len(args) == 1 and not kwargs else None
        pooled = isinstance(x, SparseTensor) and not any(x.tensor_stride)
        foreign = isinstance(x, SparseBase) and not torchsparse.is_plain(x)
        if not isinstance(x, Sparse) or pooled or foreign:
            inputs[module] = None
        elif module not in inputs:
            given = voxels_of(x)
            inputs[module] = given._replace(
                features=given.features.clone(), indices=given.indices.clone()
            )

    with ExitStack() as stack:
        for module in model.modules():
            if any(map(_has_window, module.modules())):
                stack.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        model(copy_of(example))
    return inputs


def _divided_key(members: list[nn.Module], inputs: _Inputs) -> str | None:
    """A network sees no keys but its own, and in spconv 1 the first layer of a key decides."""
    by_key: dict[str | None, list[WindowLayer]] = {}
    for layer in inputs:
        if isinstance(layer, WindowLayer) and not layer.inverse:
            by_key.setdefault(layer.indice_key, []).append(layer)
    for key, layers in by_key.items():
        shared = any(layer._shares_pairs() for layer in layers)
        differ = shared and len({layer._window({}) for layer in layers}) > 1
        if key and differ and len({layer in members for layer in layers}) > 1:
            return key
    return None


def _place_regions(
    module: nn.Module,
    name: str,
    inputs: _Inputs,
    capacities: dict[str, int] | None,
    done: set[nn.Module],
    cause: str = _OTHER_CALL,
) -> None:
    """`cause` is why the nearest module around it is no network."""
    if module in done:
        return
    done.add(module)
    lone = _has_window(module) and getattr(module, "input_range", None) is None
    if lone and capacities is None:
        return  # it gains nothing, and a sequence could no longer fuse it
    if given := inputs.get(module):
        members = list(module.modules())
        try:
            if any(m._forward_hooks or m._forward_pre_hooks for m in members):
                cause = HOOKED
            elif key := _divided_key(members, inputs):
                cause = f"the pairs of {key!r} also serve a layer of another shape outside it"
            elif "forward" in vars(module):
                cause = "it has a forward of its own"
            else:
                Region(module, name, given, capacities)  # which becomes its forward
                done.update(members)
                return
        except Exception as error:  # whatever the model's own code raises on its own
            cause = cause_of(error)
    if module in inputs:
        vars(module)[_CAUSE] = cause if inputs[module] else _OTHER_CALL
    if capacities is not None and _has_window(module) and module in inputs:
        raise _error(
            f"with capacities every layer must be in a network, but '{name}' is not: "
            f"{cause}; put it, with the layers that it returns to, in a module that takes one "
            "sparse tensor"
        )
    for key, child in module.named_children():
        _place_regions(child, f"{name}.{key}" if name else key, inputs, capacities, done, cause)


def _bound(model: nn.Module, example: object, inputs: _Inputs, capacities: dict[str, int]) -> None:
    """What runs in PyTorch between the networks, or after them, must not count the padding."""
    expected, named = model(copy_of(example)), set(capacities) - {"*"}
    _remove_regions(model)
    _place_regions(model, "", inputs, capacities, set())
    finders = sorted({name for region in _regions(model) for name in region.finders})
    if unknown := named - set(finders):
        raise _error(
            f"capacities names {sorted(unknown)}, but the layers that find rows are {finders}"
        )
    for region in _regions(model):
        region.set_poison(True)
    try:
        result = model(copy_of(example))
    except InvalidArgument as error:
        check_capacities(model)
        raise _error(f"the model does not take padded tensors: {error}") from error
    check_capacities(model)
    for region in _regions(model):
        region.set_poison(False)
    found, wanted = (dict(named_results(y, "")) for y in (result, expected))
    for name, y in wanted.items():
        if name not in found or not _agree(found[name], y):
            raise _error(
                f"with capacities, '{name}' would count the padding of a sparse tensor; return the "
                "tensor itself, or its dense()"
            )


def _agree(ours: Tensor | Sparse, theirs: Tensor | Sparse) -> bool:
    a, b = values_of(ours), values_of(theirs)
    if isinstance(ours, SparseConvTensor) and ours._padded():
        a = a[: int(ours.voxel_num or 0)]
    if a.shape != b.shape:
        return False
    a, b = (y.double().where(b.isfinite(), 0) for y in (a, b))
    return bool((a - b).norm() <= 0.02 * b.norm())
