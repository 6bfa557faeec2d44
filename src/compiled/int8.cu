// CUDA's kernels for int8.
#include "spvox/compiled.hpp"
#include "spvox/detail/cuda/conv/convolution.cuh"

namespace spvox::detail {

SPVOX_INT8_INSTANCES(SPVOX_DEFINE_INSTANCE, Cuda)

}  // namespace spvox::detail
