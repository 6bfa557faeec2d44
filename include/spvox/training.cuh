// spvox.cuh, and training on the CPU and on CUDA.
#pragma once

#include "spvox/spvox.cuh"
#include "spvox/training.hpp"
