// What the opaque handles hold.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include "spvox/c_api.h"
#include "spvox/compiled.hpp"

namespace spvox::c {

template <class... Devices>
struct Backends {
  using AnyDevice = std::variant<Devices...>;

  template <template <class> class Object>
  using Any = std::variant<Object<Devices>...>;

  using AnyWeight = std::variant<PackedWeight<double, Devices>..., PackedWeight<float, Devices>...,
                                 PackedWeight<Tf32, Devices>..., PackedWeight<Half, Devices>...,
                                 PackedWeight<BFloat16, Devices>...>;
};

#ifdef SPVOX_COMPILED_CUDA
using Built = Backends<Cpu, Cuda>;
#else
using Built = Backends<Cpu>;
#endif

}  // namespace spvox::c

// NOLINTBEGIN(readability-identifier-naming): the C header names them
struct spvox_device {
  spvox::c::Built::AnyDevice held;
};

struct spvox_coordinates {
  spvox::c::Built::Any<spvox::detail::Cells> held;
};

struct spvox_pairs {
  spvox::c::Built::Any<spvox::detail::Pairs> held;
  std::optional<spvox::c::Built::AnyDevice> runs_on{};  // if not on their own
};

struct spvox_weight {
  spvox::c::Built::AnyWeight held;
};

struct spvox_watch {
  /// Host memory that the device can write. It does so only for a row that differs.
  std::shared_ptr<std::uint32_t> first_row;
};
// NOLINTEND(readability-identifier-naming)
