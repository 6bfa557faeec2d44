"""The ways from a model to an ONNX file."""

from collections.abc import Sequence
from os import PathLike

from torch import Tensor, nn

from spvox._errors import InvalidArgument
from spvox._files import replace_file
from spvox.pytorch._onnx.recording import Sparse, record, voxels_of
from spvox.pytorch.voxelize import Voxelize

__all__ = ["export_onnx", "export_pipeline"]


def export_onnx(
    model: nn.Module,
    example: Sparse,
    path: str | PathLike[str],
    *,
    voxelize: Voxelize | None = None,
) -> None:
    """Runs `model(example)` in evaluation mode, and writes what it did for `spvox::Network`.

    The input is called `input`, and a single result `output`. The members of a dict have its keys,
    and those of a tuple are `output.0` and so on. The model also runs on a few small inputs, on
    which it must do the same, and the file must give its results. Raises `InvalidArgument`, and
    writes nothing, if they could differ on some input. An earlier file is replaced in one step.

    The file records the settings of `voxelize`, so that a program can give it points.
    """
    if not isinstance(voxelize, Voxelize | None):
        raise InvalidArgument(
            f"spvox::export_onnx: voxelize must be a Voxelize, got {type(voxelize).__name__}"
        )
    settings = None if voxelize is None else voxelize._settings()
    replace_file(path, record(model, voxels_of(example), settings=settings).contents)


def export_pipeline(
    model: nn.Module,
    points: Tensor,
    path: str | PathLike[str],
    output_names: Sequence[str] | None = None,
    *,
    fields: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    dtype: str | None = None,
) -> None:
    """Writes `model(points)`, in evaluation mode, as one file for ONNX Runtime.

    `points` are `[count, fields]` in fp32, and the file takes any count. Each `Voxelize`, each
    `boxes.nms` and each run of sparse layers is one node of `spvox.onnxruntime_library()`. The
    sparse layers run in `dtype`: "f32", "f16" or "int8", by default as the model does, or in int8
    if it was calibrated. The names of the `fields` and the `class_names` are recorded in the file.

    The file must give the model's results on `points` and on a part of them. If not, or if a part
    of the model cannot be exported, this raises `InvalidArgument` and writes nothing.
    """
    from spvox.pytorch._pipeline.export import pipeline_of  # onnx is slow to import

    replace_file(path, pipeline_of(model, points, output_names, fields, class_names, dtype))
