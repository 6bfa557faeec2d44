// The two layouts of a dense map.
#pragma once

#include <cstdint>

namespace spvox {

enum class DenseLayout : std::uint8_t {
  /// `[batch, channels, shape...]`, as PyTorch's convolutions take it.
  channels_first,
  /// `[batch, shape..., channels]`.
  channels_last,
};

}  // namespace spvox
