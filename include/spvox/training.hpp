// spvox.hpp, and training on the CPU. training.cuh adds CUDA.
#pragma once

#include "spvox/cpu/weight_gradient.hpp"
#include "spvox/spvox.hpp"
#include "spvox/train/checkpoint.hpp"
#include "spvox/train/optimizer.hpp"
#include "spvox/train/record_functions.hpp"
#include "spvox/train/record_layers.hpp"
#include "spvox/train/tape.hpp"
#include "spvox/train/teacher.hpp"
