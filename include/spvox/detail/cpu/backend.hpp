// The CPU policy, with all of its primitives.
#pragma once

#include "spvox/detail/backend.hpp"
#include "spvox/detail/cpu/convolution.hpp"
#include "spvox/detail/cpu/int8_convolution.hpp"
#include "spvox/detail/cpu/pack_weights.hpp"
#include "spvox/detail/cpu/pairs.hpp"
#include "spvox/detail/cpu/reduce_columns.hpp"
#include "spvox/detail/cpu/reduce_windows.hpp"
#include "spvox/detail/cpu/reverse_pairs.hpp"
#include "spvox/detail/cpu/weight_gradient.hpp"
#include "spvox/devices/cpu.hpp"

static_assert(spvox::detail::SuppliesMemory<spvox::Cpu>);
