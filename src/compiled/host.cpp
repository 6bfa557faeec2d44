// What the CPU alone has: the file readers, and the inner loops that feature types share, int8 too.
#include "spvox/compiled.hpp"
#include "spvox/detail/readers/read_cloud.hpp"

namespace spvox::detail {

SPVOX_HOST_INSTANCES(SPVOX_DEFINE_INSTANCE)
SPVOX_INT8_INSTANCES(SPVOX_DEFINE_INSTANCE, Cpu)

}  // namespace spvox::detail
