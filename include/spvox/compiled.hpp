// All of spvox, training included, for a program that links the CMake target `spvox::compiled`. It
// needs no nvcc, and has `Cuda` if the library was built with it.
//
// The library holds the kernels for the types in detail/instances.hpp. Others are compiled in
// your program as they are without it: on the CPU by any compiler, and on CUDA by nvcc in a file
// that also includes spvox.cuh.
#pragma once

#include "spvox/detail/cells/compare_indices.hpp"
#include "spvox/detail/cells/listed_pairs.hpp"
#include "spvox/detail/inference.hpp"
#include "spvox/detail/instances.hpp"
#include "spvox/detail/ops/fold_norms.hpp"
#include "spvox/detail/ops/padded_pass.hpp"
#include "spvox/detail/ops/row_functions.hpp"
#include "spvox/train/all.hpp"

#ifdef SPVOX_COMPILED_CUDA
#include "spvox/devices/graph.hpp"
#endif

namespace spvox::detail {

SPVOX_HOST_INSTANCES(SPVOX_DECLARE_INSTANCE)
extern template class Operands<Cpu>;
SPVOX_ALL_INSTANCES(SPVOX_DECLARE_INSTANCE, Cpu)
#ifdef SPVOX_COMPILED_CUDA
SPVOX_ALL_INSTANCES(SPVOX_DECLARE_INSTANCE, Cuda)
extern template class Operands<Cuda>;
#endif

}  // namespace spvox::detail
