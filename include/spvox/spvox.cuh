// spvox on the CPU and on CUDA, for nvcc.
#pragma once

#include "spvox/cuda/convolution.cuh"
#include "spvox/cuda/cuda.cuh"
#include "spvox/cuda/distinct_keys.cuh"
#include "spvox/cuda/graph.cuh"
#include "spvox/cuda/reduce_windows.cuh"
#include "spvox/cuda/reverse_pairs.cuh"
#include "spvox/spvox.hpp"
