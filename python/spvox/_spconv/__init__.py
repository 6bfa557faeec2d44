"""What `spconv` is on spvox. Its top level is spconv 1, and `spconv.pytorch` is spconv 2."""

from spvox.pytorch import *  # noqa: F403

# isort: split
import spvox._spconv.functional
import spvox._spconv.ops  # noqa: F401
from spvox._spconv.conv import *  # noqa: F403
from spvox._spconv.pool import *  # noqa: F403

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]
_SUBMODULES = {
    "pytorch": "spvox.pytorch",
    "utils": "spvox.utils",
    **{name: f"spvox.pytorch.{name}" for name in ("identity", "modules", "spatial", "tables")},
}
