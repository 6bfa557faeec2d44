// The CUDA policy, with all of its primitives. Those in runtime/ need no nvcc.
#pragma once

#include "spvox/detail/backend.hpp"
#include "spvox/detail/cuda/conv/convolution.cuh"
#include "spvox/detail/cuda/conv/reduce_windows.cuh"
#include "spvox/detail/cuda/conv/weight_gradient.cuh"
#include "spvox/detail/cuda/pairs/build.cuh"
#include "spvox/detail/cuda/pairs/distinct_keys.cuh"
#include "spvox/detail/cuda/pairs/map_indices.cuh"
#include "spvox/detail/cuda/pairs/reach_in_turn.cuh"
#include "spvox/detail/cuda/pairs/reverse.cuh"
#include "spvox/detail/cuda/reduce_columns.cuh"
#include "spvox/devices/graph.hpp"

static_assert(spvox::detail::SuppliesMemory<spvox::Cuda>);
