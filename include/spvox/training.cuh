// spvox.cuh, and training on the CPU and on CUDA.
#pragma once

#include "spvox/cuda/weight_gradient.cuh"
#include "spvox/spvox.cuh"
#include "spvox/training.hpp"
