"""The way from a model to `spvox::Network`."""

from os import PathLike

from torch import nn

from spvox._files import replace_file
from spvox.pytorch._onnx.recording import Sparse, record, voxels_of

__all__ = ["export_onnx"]


def export_onnx(model: nn.Module, example: Sparse, path: str | PathLike[str]) -> None:
    """Runs `model(example)` in evaluation mode, and writes what it did, with the norms folded.

    The input is called `input`, and a single result `output`. The members of a dict have its keys,
    and those of a tuple are `output.0` and so on. The model also runs on a few small inputs, on
    which it must do the same, and the file must give its results. Raises `InvalidArgument`, and
    writes nothing, if they could differ on some input. An earlier file is replaced in one step.
    """
    replace_file(path, record(model, voxels_of(example)).contents)
