"""The peer: spconv if it is installed, and else its interface in plain PyTorch.

The environment variable SPARSE_MODULE names another module with that interface.
"""

import importlib
import importlib.util
import os
from typing import Any

import torch

MODULE = os.environ.get("SPARSE_MODULE") or (
    "spconv.pytorch" if importlib.util.find_spec("spconv") else "plain_torch"
)
HAS_SPCONV = MODULE == "spconv.pytorch"
spconv: Any = importlib.import_module(MODULE)
NAME = (
    f"spconv {importlib.import_module('spconv').__version__}"
    if HAS_SPCONV
    else f"{MODULE} on PyTorch {torch.__version__}"
)

if HAS_SPCONV and not torch.cuda.is_available():
    spconv.ops.get_current_stream = lambda: 0  # its backward pass asks for one even on the CPU
