"""The eager way through convolutions: a look-up of their pairs, and one native call for them all.

It takes only what is ordinary. For anything else it gives None, and the layers then go one by one
through the operators, which serve every case and name every error.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from spvox._backend.cells import Coordinates, Pairs
from spvox._backend.chain import Link, record_link, run_chain
from spvox._backend.codes import INVERSE, STRIDED
from spvox._backend.device import Device, device_of
from spvox._backend.layers import checked_operands
from spvox._backend.operators import PLAIN_TYPES, are_plain
from spvox.pytorch.core import IndiceData, SparseConvTensor, _Checked

if TYPE_CHECKING:
    from spvox.pytorch.conv import SparseConvolution

Unit = tuple["SparseConvolution", tuple[Any, ...] | None, float | None]
"""A layer, with the norm and the slope of its link."""


def run_units(x: SparseConvTensor, units: Sequence[Unit]) -> SparseConvTensor | None:
    """Only for eager code. With gradients on, it takes one bare layer."""
    features, checked, first = x.features, x._checked, units[0][0]
    if type(features) not in PLAIN_TYPES or features.is_meta:
        return None
    training, uncompared = torch.is_grad_enabled(), None
    if checked and checked.seems_of(x) and not (training and _is_in_backward()):
        uncompared = checked.indices
        if torch._C._is_any_autocast_enabled():
            features = _operand(first, features)
    else:
        first._require_sparse(x)
        features = _operand(first, features)
        if not are_plain((features, x.indices)):
            return None
        checked = x._check(type(first).__name__)

    device = device_of(features)
    known = checked.coordinates
    if known is None or known.device is not device:
        known = checked.coordinates_on(device)
        if known.device.home is not device.home:
            return None
        if uncompared is None:
            known.enter_model(first)

    links: list[Link] = []
    records = x.indice_dict
    for conv, norm, slope in units:
        if conv._watch is not None or conv.ndim != len(checked.grid) - 1:
            return None
        if conv.inverse:
            if not (back := _way_back(conv, records.get(conv.indice_key or ""), known, device)):
                return None
            pairs, source, known, window = back
            checked = source
        else:
            source, window = checked, conv._window(records)
            keeps_rows = conv.subm or conv._is_pointwise()
            route = window if conv.subm else conv._window(records, keeps_rows)
            pairs = known.built.get(route) or known.pairs(route)
            if not keeps_rows:
                known = pairs.output
                checked = _Checked.of(known, features)
            records, window = conv._record(records, source, checked, window), route
        own = conv._parameters
        weight: Any = own["weight"] if "weight" in own else conv.weight  # noqa: SIM401
        bias = own["bias"] if "bias" in own else conv.bias  # noqa: SIM401
        if conv.conv1x1 or conv._layout != "KRSC":
            weight = conv._by_outputs(weight, window)
        links.append((pairs.native, weight, bias, conv.groups, norm, slope))

    shape = known.rows, weight.shape[0]
    if training and (
        features.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    ):
        call, place = (device, uncompared, links, shape), (source.cells, source.grid, window)
        result = record_link(features, weight, bias, call, place)
    else:
        result = run_chain(device, features, uncompared, links, shape)
    return None if result is None else x._on(checked, result, records)


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _operand(conv: "SparseConvolution", features: Tensor) -> Tensor:
    name = type(conv).__name__
    return checked_operands(name, conv.in_channels, features, conv.weight, conv.bias)[0]


def _way_back(
    conv: "SparseConvolution", data: object, known: Coordinates, device: Device
) -> tuple[Pairs, _Checked, Coordinates, tuple[int, ...]] | None:
    """If the input is just as the layer that `conv` undoes gave it."""
    if not isinstance(data, IndiceData) or data._window[0] != STRIDED:
        return None
    source = data._source
    if data.ksize != conv.kernel_size or not source.is_current(source.indices, source.grid):
        return None
    fine = source.coordinates_on(device)
    made = fine.built.get(tuple(data._window))
    if made is None or made.output is not known:
        return None
    window = INVERSE, *data._window[1:]
    return fine.pairs(window), source, fine, window
