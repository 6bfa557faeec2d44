// spvox on the CPU, for any C++20 compiler. spvox.cuh adds CUDA, and io/safetensors.hpp
// checkpoints.
#pragma once

#include "spvox/inference.hpp"
#include "spvox/io/read_cloud.hpp"
