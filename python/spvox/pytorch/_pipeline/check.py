"""Runs a pipeline in ONNX Runtime, and compares it with the model."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import spvox
from spvox.pytorch._pipeline.placeholders import error

_MOST_MATCHED = 20_000


class StableOrder(TorchFunctionMode):
    """`topk` takes the first of equal values, as in ONNX. PyTorch leaves that open."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        chosen: Callable[..., object] = _best if getattr(func, "__name__", "") == "topk" else func
        return chosen(*args, **kwargs or {})


def _best(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> object:
    values, rows = torch.sort(input, dim=dim, descending=largest, stable=True)
    return torch.return_types.topk((values.narrow(dim, 0, k), rows.narrow(dim, 0, k)))


def runner(model: onnx.ModelProto) -> Callable[[Tensor, str], list[Tensor]]:
    """Its second argument names the points in an error."""
    try:
        import onnxruntime  # type: ignore[import-untyped]
    except ImportError:
        raise error("it checks the file in ONNX Runtime; run pip install onnxruntime") from None
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    # In the file's order, an expectation fails before the nodes that rest on it.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("spvox.threads", str(torch.get_num_threads()))
    options.register_custom_ops_library(spvox.onnxruntime_library())

    def attempt(action: Callable[[], Any], when: str) -> Any:  # noqa: ANN401
        try:
            return action()
        except Exception as failure:  # the runtime's types have no common base
            raise error(f"the file fails in ONNX Runtime {when}: {failure}") from None

    session = attempt(
        lambda: onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        ),
        "as it loads",
    )

    def run(points: Tensor, which: str) -> list[Tensor]:
        arrays = attempt(lambda: session.run(None, {"points": points.cpu().numpy()}), f"on {which}")
        return [torch.from_numpy(array) for array in arrays]

    return run


def _is_near(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Rounding may change a few labels."""
    if actual.shape != expected.shape:
        return False
    if not expected.is_floating_point():
        return bool((actual != expected).sum() <= tolerance * expected.numel())
    finite = expected.isfinite()
    distance, size = (t.double().where(finite, 0).norm() for t in (actual - expected, expected))
    return bool(distance <= tolerance * size)


def _have_the_same_rows(actual: list[Tensor], expected: list[Tensor], tolerance: float) -> bool:
    """Rounding may exchange two boxes of near scores, and keep or drop a few."""
    if len({len(y) for y in actual}) > 1 or not 0 < len(actual[0]) <= _MOST_MATCHED:
        return False
    ours, theirs = (
        torch.cat([y.reshape(len(y), -1).double() for y in side], 1) for side in (actual, expected)
    )
    if ours.shape[1] != theirs.shape[1]:
        return False
    scale = theirs.abs().amax(0).clamp(min=1e-30)
    near = torch.cdist((ours / scale).float(), (theirs / scale).float(), torch.inf) <= tolerance
    return all(near.any(axis).float().mean() >= 0.9 for axis in (0, 1))


def compare(
    actual: list[Tensor], expected: dict[str, Tensor], points: int, which: str, tolerance: float
) -> None:
    pairs = dict(zip(expected, zip(actual, expected.values(), strict=True), strict=True))
    for name, (ours, theirs) in pairs.items():
        if _is_near(ours, theirs, tolerance):
            continue
        if theirs.ndim and ours.ndim and 0 < len(theirs) <= _MOST_MATCHED and len(theirs) != points:
            table = [pair for pair in pairs.values() if pair[1].shape[:1] == theirs.shape[:1]]
            if _have_the_same_rows([a for a, _ in table], [b for _, b in table], tolerance):
                continue
        raise error(
            f"on {which}, the file gives another '{name}' than the model, of the shape "
            f"{list(ours.shape)} for {list(theirs.shape)}; the model must compute it with "
            "PyTorch's functions, and may not depend on chance or on an earlier call"
        )
