// The CPU's kernels for points, coordinates and pairs.
#include "spvox/compiled.hpp"

namespace spvox::detail {

SPVOX_CELL_INSTANCES(SPVOX_DEFINE_INSTANCE, Cpu)
template class Operands<Cpu>;

}  // namespace spvox::detail
