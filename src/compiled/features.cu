// CUDA's kernels for one feature type. The build compiles this file once for each, and names its
// list and its type.
#include "spvox/compiled.hpp"
#include "spvox/detail/cuda/conv/convolution.cuh"
#include "spvox/detail/cuda/conv/reduce_windows.cuh"
#include "spvox/detail/cuda/conv/weight_gradient.cuh"
#include "spvox/detail/cuda/reduce_columns.cuh"

namespace spvox::detail {

SPVOX_LIST(SPVOX_DEFINE_INSTANCE, SPVOX_TYPE, Cuda)

}  // namespace spvox::detail
