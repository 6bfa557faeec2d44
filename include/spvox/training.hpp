// spvox.hpp, and training on the CPU. training.cuh adds CUDA.
#pragma once

#include "spvox/spvox.hpp"
#include "spvox/train/all.hpp"
