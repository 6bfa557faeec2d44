// All that training adds to inference.
#pragma once

#include "spvox/ops/loss/cross_entropy.hpp"
#include "spvox/ops/loss/mean_squared_error.hpp"
#include "spvox/train/checkpoint.hpp"
#include "spvox/train/tape.hpp"
#include "spvox/train/teacher.hpp"
