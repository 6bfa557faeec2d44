// The first position at which a kernel found its input wrong.
#pragma once

#include <cstdint>

#include "spvox/core/device.hpp"
#include "spvox/core/portable.hpp"

namespace spvox::detail {

/// It is the lowest of those noted, so a report does not depend on the order of threads.
class FirstFault {
 public:
  static constexpr std::uint32_t none = ~0U;

  struct View {
    std::uint32_t* position;

    SPVOX_HOST_DEVICE void note(std::int64_t i) const {
      atomic_min(*position, static_cast<std::uint32_t>(i));
    }
  };

  template <class Device>
  explicit FirstFault(const Device& device) : position_(allocate<std::uint32_t>(device, 1)) {
    fill_bytes(device, position_.get(), 0xff, sizeof(std::uint32_t));
  }

  [[nodiscard]] View view() const { return {position_.get()}; }

 private:
  Buffer<std::uint32_t> position_;
};

}  // namespace spvox::detail
