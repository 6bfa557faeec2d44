from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_Sizes = Sequence[int]
_Maybe = Tensor | None
version: str
cuda_architectures: str

class Watch:
    def take(self) -> int: ...

class Pairs:
    def output(self) -> Cells: ...

class Cells:
    def describe(self) -> tuple[int, bool, list[int]]: ...
    def pairs(self, window: _Sizes, /) -> Pairs: ...
    def pairs_onto(self, target: Cells, window: _Sizes, /) -> Pairs: ...
    def derive(self, kind: int, window: _Sizes, /) -> Cells: ...

class Device:
    def on_stream(self, stream: int, /) -> Device: ...
    def is_capturing(self) -> bool: ...
    def watch(self) -> Watch: ...
    def cells(self, indices: Tensor, grid: _Sizes, /) -> Cells: ...
    def __getattr__(self, operator: str) -> Callable[..., None]: ...

class Calibration:
    watch: Callable[[str, Device, Pairs | None, Tensor, Tensor, _Maybe, int], None]
    def choose_ranges(self) -> None: ...
    def report(self) -> list[tuple[str, float | None, float]]: ...

class Model:
    def __init__(self, *parts: Iterable[object]) -> None: ...

class Network:
    in_channels: int
    shape: list[int]
    tensor_stride: list[int]
    run: Callable[[object, object, _Sizes | None, int | None], list[tuple[str, Any]]]
    def __init__(
        self, model: Model, name: str, gpu: int | None, threads: int | None, half: bool, int8: bool
    ) -> None: ...

open_device: Callable[
    [torch.device, int | None, int, Callable[[int], int], Callable[[int], object]], Device
]
start_calibration: Callable[[float, bool, Sequence[str]], Calibration]
