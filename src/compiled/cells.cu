// CUDA's kernels for points, coordinates and pairs. No other file of the library pays for CUB.
#include "spvox/compiled.hpp"
#include "spvox/detail/cuda/backend.cuh"

namespace spvox::detail {

SPVOX_CELL_INSTANCES(SPVOX_DEFINE_INSTANCE, Cuda)
template class Operands<Cuda>;

}  // namespace spvox::detail
