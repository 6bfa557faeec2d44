"""The import of `MinkowskiEngine` puts the backend in the place of this module."""

import importlib
import sys

del sys.modules[__name__]
importlib.import_module("MinkowskiEngine")
