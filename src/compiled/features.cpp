// The CPU's kernels for one feature type. The build compiles this file once for each, and names its
// list and its type.
#include "spvox/compiled.hpp"

namespace spvox::detail {

SPVOX_LIST(SPVOX_DEFINE_INSTANCE, SPVOX_TYPE, Cpu)

}  // namespace spvox::detail
