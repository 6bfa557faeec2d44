"""The peer: spconv if it is installed, and else its interface in plain PyTorch."""

import importlib
import importlib.util
from typing import Any

import torch

HAS_SPCONV = importlib.util.find_spec("spconv") is not None
spconv: Any = importlib.import_module("spconv.pytorch" if HAS_SPCONV else "plain_torch")
NAME = (
    f"spconv {importlib.import_module('spconv').__version__}"
    if HAS_SPCONV
    else f"gather, matmul and index_add in PyTorch {torch.__version__}"
)

if HAS_SPCONV and not torch.cuda.is_available():
    spconv.ops.get_current_stream = lambda: 0  # its backward pass asks for one even on the CPU
