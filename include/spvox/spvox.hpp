// spvox on the CPU, for any C++20 compiler. spvox.cuh adds CUDA, and io/safetensors.hpp
// checkpoints.
#pragma once

#include "spvox/detail/inference.hpp"
#include "spvox/detail/readers/read_cloud.hpp"
