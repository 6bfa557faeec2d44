"""Says what this build of spvox holds."""

import spvox
from spvox._c_api import library

architectures = spvox.cuda_architectures()
print(f"spvox {spvox.__version__}, C interface {library.spvox_c_api_version()}")
print(f"back ends: {'cpu, cuda' if architectures else 'cpu'}")
print(f"CUDA architectures: {' '.join(architectures) or 'none; install it with nvcc on the PATH'}")
