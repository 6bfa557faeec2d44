"""Which line of a model is running."""

import linecache
import os
import sys
from pathlib import Path
from types import FrameType

import torch

_LIBRARIES = tuple(
    f"{folder}{os.sep}" for folder in (Path(torch.__file__).parent, Path(__file__).parents[2])
)


def is_library(frame: FrameType) -> bool:
    """Whether it is PyTorch's, or this package's."""
    return frame.f_code.co_filename.startswith(_LIBRARIES)


def model_line() -> str:
    """Such as `, at net.py:12 (y = x.relu())`. It is empty if only a library's modules run."""
    frame: FrameType | None = sys._getframe()
    while frame and is_library(frame):
        if frame.f_globals["__name__"] in (
            "spvox.pytorch._onnx.recording",
            "spvox.pytorch._pipeline.tracing",
        ):
            return ""
        frame = frame.f_back
    if not frame:
        return ""
    file, number = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(file, number).strip()[:100]
    return f", at {file}:{number}" + (f" ({source})" if source else "")
