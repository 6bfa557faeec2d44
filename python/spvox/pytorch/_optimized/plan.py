"""A module's network, for one device and one choice of types."""

from collections import deque
from collections.abc import Mapping
from logging import Logger
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from spvox import _native
from spvox._backend import cuda
from spvox._backend.cells import coordinates_of
from spvox._backend.device import Device, device_of
from spvox._backend.indices import as_int32
from spvox._errors import InvalidArgument
from spvox._network import parsed
from spvox.minkowski import SparseTensor
from spvox.minkowski._keys import divides
from spvox.pytorch._onnx.counts import Count
from spvox.pytorch._onnx.probes import first_difference, probe
from spvox.pytorch._onnx.recording import LOCK, Pass, Sparse, compare_on, record, values_of
from spvox.pytorch._onnx.symbols import Node, Unexportable
from spvox.pytorch._onnx.trace import Voxels
from spvox.pytorch._optimized.results import OnCoords, OnGrid, OnSignedCells, Plain, network_sites
from spvox.pytorch.core import SparseConvTensor
from spvox.torchsparse import v2
from spvox.torchsparse._tensor import SparseBase
from spvox.torchsparse.v2._config import modes_in_force

_UNUSED = {"benchmark_record", "thrust_allocator", "int8_scale", "_timer"}
"""Attributes of spconv's tensors that wrappers copy."""


class Mode(NamedTuple):
    """What PyTorch's settings make of some features."""

    where: torch.device
    dtype: torch.dtype
    autocast: torch.dtype | None
    tf32: bool


def mode_of(features: Tensor) -> Mode:
    where, autocast = features.device, None
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(where.type):
        autocast = torch.get_autocast_dtype(where.type)
    return Mode(where, features.dtype, autocast, not features.is_cpu and cuda.allows_tf32())


def _torchsparse_settings() -> tuple[object, ...]:
    """The global ones that change a layer's cells."""
    return *modes_in_force(), v2.tensor.get_allow_negative_coordinates()


def _flattened(own: Pass) -> tuple[list[Any], Any]:
    return _pytree.tree_flatten(own.result, is_leaf=lambda leaf: isinstance(leaf, Sparse))


def _constants(own: Pass) -> object:
    """What its result holds beside tensors."""
    leaves, spec = _flattened(own)
    others = [None if isinstance(leaf, Tensor | Sparse) else leaf for leaf in leaves]
    for leaf in others:
        if isinstance(leaf, Count):
            raise Unexportable("a number in its result that follows from its input")
        if not isinstance(leaf, int | float | str | None):
            raise Unexportable(f"a result that holds a {type(leaf).__name__}")
    return spec, others


def _contents(root: object) -> list[object]:
    """All that can be reached through attributes, lists and dicts, short of tensors and code."""
    found, seen = [root], set()
    for value in found:
        if id(value) in seen or isinstance(value, Tensor | ModuleType | Logger):
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            found += value.values()
        elif isinstance(value, list | tuple | set | deque):
            found += value
        elif isinstance(value, nn.Module) or not callable(value):
            found += getattr(value, "__dict__", {}).values()
    return found


class Plan:
    """Making one raises `Unexportable` or `InvalidArgument` if the module cannot be a network.

    `capacities` are by the names of modules, and gain a number for each that finds rows.
    """

    poisons_padding = False
    """With NaN, which shows what depends on it."""

    def __init__(
        self, module: nn.Module, name: str, example: Voxels, capacities: dict[str, int] | None
    ) -> None:
        if example.features.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise Unexportable(f"features of {example.features.dtype}")
        before = _contents(module)
        contents, nodes, own = record(module, example, name)
        if own.changes_input or [*map(id, before)] != [*map(id, _contents(module))]:
            raise Unexportable("a change to its input or to its own attributes")
        if own.trace.cells.shape != example.shape:
            raise Unexportable("a grid other than its input's")
        self._shape, self._is_bounded = example.shape, capacities is not None
        self._form, self._is_signed = example.form, example.is_signed
        self._settings = example.form and _torchsparse_settings()
        self._channels, self._asks_for_rows = example.features.shape[1], own.trace.asks_for_no_rows
        self._attributes = {*vars(own.input), *_UNUSED}
        with torch.inference_mode(False), torch.no_grad(), LOCK:
            self._read_result(own, is_whole=not name)
            self._try_others(module, own)

        self._int8 = any("precision" in node.attributes for node in nodes.values())
        self._dtype = self._type_for(own)
        bounds = None if capacities is None else _bounds(nodes, capacities)
        self.finders = [nodes[finder].name for finder in bounds or ()]
        like = example.features.new_empty(0, dtype=self._dtype)
        tf32 = mode_of(like).tf32 and self._dtype == torch.float32 and not self._int8
        model = parsed(contents, "the model")
        self.program = _native.Program(
            device_of(like).native, model, like, tf32, self._int8, bounds
        )

    def _read_result(self, own: Pass, is_whole: bool) -> None:
        self._leaves, self._spec = _flattened(own)
        self._outputs: list[tuple[int, torch.dtype, Any]] = []
        for place, y in enumerate(self._leaves):
            if isinstance(y, Tensor | Sparse):
                kind: Any
                if isinstance(y, Tensor):
                    kind = Plain(own, y, self._is_bounded)
                elif type(y) is not type(own.input) or not self._attributes.issuperset(vars(y)):
                    raise Unexportable("a sparse result with attributes of its own")
                elif isinstance(y, SparseConvTensor):
                    kind = OnGrid(own, y, is_whole)
                elif isinstance(y, SparseBase):
                    kind = OnCoords(own, y, self._is_bounded)
                else:
                    kind = OnSignedCells(own, y, is_whole, self._is_bounded)
                self._outputs.append((place, values_of(y).dtype, kind))
                self._leaves[place] = None

    def _try_others(self, module: nn.Module, own: Pass) -> None:
        """Finds out which inputs it serves."""
        given, constants = own.given, _constants(own)
        base = Pass(module, probe(given, given.shape, max(given.batch_size, 1)), is_probe=True)
        base.find_outputs()  # the norms of the example's pass are folded by now
        for other in (
            base,
            compare_on(module, base, probe(given, given.shape, given.batch_size + 1)),
        ):
            if other and _constants(other) != constants:
                raise Unexportable("a number in its result that follows from its input")
        strides = [tuple(cells.shape) for cells in own.trace.cell_sets.values()]
        self._goes_finer = not all(divides(tuple(given.shape), stride) for stride in strides)
        self._takes_any_grid = False
        if given.is_signed or given.form:
            return
        larger = [extent + 37 for extent in given.shape]  # which no stride divides
        try:
            other = Pass(
                module,
                probe(given._replace(shape=larger), larger, base.given.batch_size),
                is_probe=True,
            )
            other.find_outputs()
            differs = first_difference(base.graph(), other.graph(), "input_spatial_shape")
            follows = other.trace.cells.shape == larger
            self._takes_any_grid = follows and not differs and _constants(other) == constants
        except Exception:  # a model need not take another grid
            pass

    def _type_for(self, own: Pass) -> torch.dtype:
        """A network has one. Where the module has several, only fp32 is as safe as they are."""
        computed = (own.trace.types.get(node) for node in own.graph()[1:])
        types = {dtype for dtype in computed if dtype} or {own.given.features.dtype}
        if torch.float64 in types or (len(types) > 1 and not (self._is_bounded or self._int8)):
            raise Unexportable(f"layers that compute in {' and '.join(sorted(map(str, types)))}")
        dtype = types.pop() if len(types) == 1 else torch.float32
        return torch.float32 if self._int8 and dtype == torch.bfloat16 else dtype

    def obstacle(self, x: Sparse) -> str | None:
        """Why it cannot take this input, if it cannot."""
        features = values_of(x)
        if features.ndim != 2 or features.shape[1] != self._channels:
            return f"the features are not [rows, {self._channels}]"
        if self._asks_for_rows and features.shape[0] == 0:
            return "the module has code of its own for an input with no rows"
        if not self._attributes.issuperset(vars(x)):
            return "the input has attributes of its own"
        if isinstance(x, SparseBase):
            return self._obstacle_in_coords(x)
        if isinstance(x, SparseTensor):
            if x.tensor_stride != self._shape:
                return f"the tensor stride is not {self._shape}"
            if self._goes_finer and (x._key().finer or x.coordinate_manager._named):
                return "a transposed layer may land on cells that the input came from"
        elif (shape := x._grid()[1:]) != self._shape and not (
            self._takes_any_grid and len(shape) == len(self._shape)
        ):
            return f"the spatial_shape is not {self._shape}"
        return None

    def _obstacle_in_coords(self, x: SparseBase) -> str | None:
        extents = x.spatial_range and list(x.spatial_range[1:])
        if (type(x), x.stride) != self._form or extents != (
            None if self._is_signed else self._shape
        ):
            return "the stride or the spatial_range is not the example's"
        if _torchsparse_settings() != self._settings:
            return "the global conv_config, or the rule for negative coordinates, has changed"
        sites = network_sites(x)
        if x.spatial_range and not sites.lie_within(x.spatial_range):
            return "a cell lies outside the spatial_range"
        return None if sites.first is None else "rows share a cell"

    def run(self, x: Sparse) -> Any:  # noqa: ANN401
        """`NotImplemented` if rows share a cell, or if a capture needs the layers' own pairs."""
        features, known = values_of(x), dict[Any, Any]()
        device = device_of(features)
        if not self._is_bounded and device.is_capturing():
            return NotImplemented
        cells, indices, count, grid = None, None, None, list[int]()
        if isinstance(x, SparseTensor):
            own = x._key().cells
            cells = coordinates_of(own.cells, own.grid()).native
            indices = own.cells if self._is_bounded else None
        elif isinstance(x, SparseBase):
            sites = network_sites(x)
            if self._is_bounded:
                indices, grid = sites.cells, list(x.spatial_range or ())
            if not grid:
                cells = coordinates_of(sites.cells, x.spatial_range or sites.grid()).native
        elif self._is_bounded:
            indices, count, grid = *padded_input(x), x._grid()
        else:
            known[()] = x._check("optimize_for_inference")
            coordinates = known[()].coordinates_on(device)
            if coordinates.repeats or coordinates.rows != features.shape[0]:
                return NotImplemented
            cells = coordinates.native

        wanted = [kind.needs_indices(x, self._is_bounded) for *_, kind in self._outputs]
        features = features if features.dtype == self._dtype else features.to(self._dtype)
        outputs = self._launch(device, features, cells, indices, count, grid, wanted)
        leaves = list(self._leaves)
        for (place, dtype, kind), (values, *rest) in zip(self._outputs, outputs, strict=True):
            typed = values if dtype == self._dtype else values.to(dtype)
            leaves[place] = kind.made(x, (typed, *rest), known)
            if self.poisons_padding:
                used = count if isinstance(kind, Plain) and kind.is_on_input else rest[-1]
                typed[len(typed) if used is None else int(used) :] = torch.nan
        return leaves[0] if self._spec.is_leaf() else _pytree.tree_unflatten(leaves, self._spec)

    def _launch(self, device: Device, *arguments: Any) -> list[Any]:  # noqa: ANN401
        """A GPU reports the faults of earlier calls, and the CPU those of this one."""
        if self._is_bounded and not device.is_capturing():
            self.program.report(None)
        outputs = self.program.run(device.native, *arguments)
        if self._is_bounded and device.home.gpu is None:
            self.program.report(None)
        return outputs


def _bounds(nodes: Mapping[str, Node], capacities: dict[str, int]) -> dict[str, int]:
    """By the names of the nodes."""
    bounds = {}
    for name, node in nodes.items():
        if isinstance(bound := node.attributes.get("output_bound"), int):
            bounds[name] = capacities.setdefault(node.name, capacities.get("*", bound))
    return bounds


def padded_input(x: SparseConvTensor) -> tuple[Tensor, Tensor | None]:
    x._require_parts("optimize_for_inference")
    count = x.voxel_num
    if count is not None and (
        not isinstance(count, Tensor) or count.dtype != torch.int32 or count.numel() != 1
    ):
        raise InvalidArgument(
            "spvox::optimize_for_inference: voxel_num must be None, or a tensor of one int32 with "
            f"the number of rows in use, got {count!r}"
        )
    indices = x.indices if x.indices.dtype == torch.int32 else as_int32(x.indices)
    return indices, count if count is None or count.ndim == 1 else count.view(1)
