// All that training adds to inference.
#pragma once

#include "spvox/ops/cross_entropy.hpp"
#include "spvox/ops/mean_squared_error.hpp"
#include "spvox/train/checkpoint.hpp"
#include "spvox/train/tape.hpp"
#include "spvox/train/teacher.hpp"
