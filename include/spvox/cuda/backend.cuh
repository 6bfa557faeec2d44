// The CUDA policy, with all of its primitives. Those in runtime/ need no nvcc.
#pragma once

#include "spvox/backend.hpp"
#include "spvox/cuda/conv/convolution.cuh"
#include "spvox/cuda/conv/reduce_windows.cuh"
#include "spvox/cuda/conv/weight_gradient.cuh"
#include "spvox/cuda/pairs/build.cuh"
#include "spvox/cuda/pairs/distinct_keys.cuh"
#include "spvox/cuda/pairs/first_members.cuh"
#include "spvox/cuda/pairs/reach_in_turn.cuh"
#include "spvox/cuda/pairs/reverse.cuh"
#include "spvox/cuda/runtime/graph.hpp"

static_assert(spvox::detail::SuppliesMemory<spvox::Cuda>);
