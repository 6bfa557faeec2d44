// The CPU policy, with all of its primitives.
#pragma once

#include "spvox/backend.hpp"
#include "spvox/cpu/convolution.hpp"
#include "spvox/cpu/cpu.hpp"
#include "spvox/cpu/int8_convolution.hpp"
#include "spvox/cpu/pack_weights.hpp"
#include "spvox/cpu/pairs.hpp"
#include "spvox/cpu/reduce_windows.hpp"
#include "spvox/cpu/reverse_pairs.hpp"
#include "spvox/cpu/weight_gradient.hpp"

static_assert(spvox::detail::SuppliesMemory<spvox::Cpu>);
