"""One pass of a model under PyTorch's tracer, as an ONNX graph with placeholders."""

import io
import warnings
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn

from spvox._errors import Error
from spvox.pytorch._onnx.file import DOMAIN, VERSION
from spvox.pytorch._onnx.recording import named_results, values_of
from spvox.pytorch._pipeline.operators import further_operators
from spvox.pytorch._pipeline.placeholders import error, tracer_set
from spvox.pytorch._pipeline.recorder import PipelineRecorder
from spvox.pytorch._pipeline.regions import RegionTrace
from spvox.pytorch.core import SparseConvTensor
from spvox.pytorch.voxelize import Voxelize

_OPSET = 17
_BY_TRACING: dict[str, Any] = {"dynamo": False} if torch.__version__ >= "2.5" else {}
"""`torch.export` refuses the branches and the sizes with which real models decode their boxes."""


def results_of(result: object) -> dict[str, Tensor]:
    """Of a sparse tensor of another interface, only the features."""
    found: dict[str, Tensor] = {}
    for name, y in named_results(result, ""):
        if isinstance(y, SparseConvTensor):
            found |= {f"{name}.features": y.features, f"{name}.indices": y.indices}
        else:
            found[name] = values_of(y)
    return found


class Traced(NamedTuple):
    model: onnx.ModelProto
    trace: RegionTrace
    voxelizers: list[Voxelize]


class _Watched(nn.Module):
    recorder: PipelineRecorder

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, points: Tensor) -> tuple[Tensor, ...]:
        state = torch._C._get_tracing_state()
        with tracer_set(None):
            trace = RegionTrace(state)
            trace.outside(points)
        self.recorder = PipelineRecorder(trace)
        with self.recorder.watching(self.model, ""):
            result = self.model(points)
        return *results_of(result).values(), *self.recorder.expectations


def traced(model: nn.Module, points: Tensor, names: list[str]) -> Traced:
    """The expectations are outputs only until the exporter has dropped what nothing reads."""
    watched, file = _Watched(model), io.BytesIO()
    with warnings.catch_warnings(), further_operators(_OPSET):
        warnings.simplefilter("ignore")  # they are of what the expectations and the check cover
        try:
            torch.onnx.export(
                *(watched, (points.clone(),), file),  # type: ignore[arg-type]
                input_names=["points"],
                output_names=names,
                dynamic_axes={"points": {0: "points"}},
                opset_version=_OPSET,
                custom_opsets={DOMAIN: VERSION},
                autograd_inlining=False,
                **_BY_TRACING,
            )
        except Error:
            raise
        except Exception as failure:
            raise error(
                f"PyTorch's exporter fails: {str(failure).splitlines()[0]}; write that part of the "
                "model with other functions, or return what comes before it"
            ) from failure
    graph = onnx.load_model_from_string(file.getvalue())
    del graph.graph.output[len(names) :]
    return Traced(graph, watched.recorder._trace, watched.recorder.voxelizers)
