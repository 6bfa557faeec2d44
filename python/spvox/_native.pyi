from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_Sizes = Sequence[int]
_Maybe = Tensor | None
version: str
cuda_architectures: str

class Turned: ...

class Pairs:
    def output(self) -> Cells: ...

class Cells:
    def describe(self) -> tuple[int, bool, list[int]]: ...
    def pairs(self, window: _Sizes, /) -> Pairs: ...
    def prepare(self, windows: Sequence[_Sizes], /) -> None: ...
    def pairs_onto(self, target: Cells, window: _Sizes, /) -> Pairs: ...
    def derive(self, kind: int, window: _Sizes, /) -> Cells: ...

class Device:
    def on_stream(self, stream: int, /) -> Device: ...
    def is_capturing(self) -> bool: ...
    def set_tuning(self, on: bool, /) -> None: ...
    def changed_row(self, is_current: bool, /) -> int: ...
    def seem_equal(self, indices: Tensor, copy: Tensor, /) -> bool: ...
    run_chain: Callable[[Tensor, _Maybe, list[Any], bool, Tensor, Turned | None], bool]
    def cells(self, indices: Tensor, grid: _Sizes, /) -> Cells: ...
    def listed_pairs(self, neighbors: Tensor, input_rows: int, /) -> Pairs: ...
    def __getattr__(self, operator: str) -> Callable[..., None]: ...

class Calibration:
    watch: Callable[[str, Device, Pairs | None, Tensor, Tensor, _Maybe, int], None]
    def choose_ranges(self) -> None: ...
    def report(self) -> list[tuple[str, float | None, float]]: ...

class Model:
    def __init__(self, *parts: Iterable[object]) -> None: ...

class CloudChunks:
    count: int
    header_bytes: int
    is_text: bool
    fields: list[tuple[bytes, int, int, bool]]
    point_bytes: list[int]
    def __init__(
        self, path: object, raw_fields: list[str], raw_type: int | None, point_axis: int | None
    ) -> None: ...
    def next(self, wanted: int, room: int) -> Any: ...  # noqa: ANN401

def map_origin(positions: list[list[float]]) -> list[float]: ...

class Network:
    in_channels: int
    shape: list[int]
    tensor_stride: list[int]
    run: Callable[[object, object, _Sizes | None, int | None], list[tuple[str, Any]]]
    def __init__(
        self, model: Model, name: str, gpu: int | None, threads: int | None, half: bool, int8: bool
    ) -> None: ...

class Program:
    run: Callable[
        [Device, Tensor, Cells | None, _Maybe, _Maybe, _Sizes, Sequence[bool]],
        list[tuple[Tensor, list[int], Tensor, Tensor]],
    ]
    def __init__(
        self,
        device: Device,
        model: Model,
        like: Tensor,
        tf32: bool,
        int8: bool,
        capacities: dict[str, int] | None,
    ) -> None: ...
    def report(self, waited: Device | None, /) -> None: ...

open_device: Callable[[torch.device, int | None, int, _Sizes, int, Callable[[int], None]], Device]
start_calibration: Callable[[float, bool, Sequence[str]], Calibration]
