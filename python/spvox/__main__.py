"""Says what this build of spvox holds."""

import spvox

architectures = spvox.cuda_architectures()
print(f"spvox {spvox.__version__}")
print(f"back ends: {'cpu, cuda' if architectures else 'cpu'}")
print(f"CUDA architectures: {' '.join(architectures) or 'none; install it with nvcc on the PATH'}")
