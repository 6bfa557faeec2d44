// spvox on the CPU and on CUDA, for nvcc.
#pragma once

#include "spvox/detail/cuda/backend.cuh"
#include "spvox/spvox.hpp"
