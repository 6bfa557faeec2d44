"""Stands in for each module that MinkowskiEngine spreads its names over.

Only `become` imports this. MinkowskiEngine puts its own folder on the path, so that its modules
answer without the package's name too; here they are registered so, with its compiled module.
"""

import sys
from types import ModuleType
from typing import TYPE_CHECKING

from spvox import minkowski
from spvox.minkowski import *  # noqa: F403
from spvox.minkowski._kernel import convert_to_int_list as convert_to_int_list
from spvox.minkowski._lacking import lacking
from spvox.minkowski._row_layers import MinkowskiNonlinearityBase as MinkowskiNonlinearityBase
from spvox.minkowski._rows import Rows
from spvox.minkowski.utils.quantization import quantize, quantize_label

Tensor = Rows
quantize_np = quantize_th = quantize
quantize_label_np = quantize_label_th = quantize_label

_this, _backend = sys.modules[__name__], ModuleType("MinkowskiEngineBackend")
vars(_backend)["_C"] = _this
for _name, _module in {
    **dict.fromkeys(minkowski._SUBMODULES, _this),
    "MinkowskiFunctional": minkowski.MinkowskiFunctional,
    "MinkowskiOps": minkowski.MinkowskiOps,
    "MinkowskiEngineBackend": _backend,
    "MinkowskiEngineBackend._C": _this,
}.items():
    sys.modules.setdefault(_name, _module)

if not TYPE_CHECKING:
    __getattr__ = lacking("")
