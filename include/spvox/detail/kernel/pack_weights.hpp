// Copies convolution weights into the layout that a kernel reads.
#pragma once

#include <cstdint>

#include "spvox/core/device.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

/// The input gradient is a convolution with input and output channels exchanged. Pairs that are
/// their own reverse take it with mirrored taps.
enum class Orientation : std::uint8_t { forward, transposed, transposed_and_mirrored };

template <class T, class Stored, class Element, class Layout>
struct PackWeights {
  FilterShape shape;
  Orientation orientation;
  Layout layout;
  const Stored* weight;  // [out_channels, taps, group_inputs]
  Element* packed = nullptr;

  /// A call packs this many input channels, which share its divisions.
  static constexpr int batch = 16;

  [[nodiscard]] std::int64_t calls() const {
    return std::int64_t{shape.out_channels()} * shape.taps * ceil_div(shape.group_inputs, batch);
  }

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const int batches = ceil_div(shape.group_inputs, batch);
    const auto line = static_cast<int>(i / batches);
    const int first = static_cast<int>(i - std::int64_t{line} * batches) * batch;
    const int group = line / shape.taps / shape.group_outputs;
    const int out = line / shape.taps % shape.group_outputs;
    const bool mirrored = orientation == Orientation::transposed_and_mirrored;
    const int tap = mirrored ? shape.taps - 1 - line % shape.taps : line % shape.taps;
    for (int in = first; in < lesser(first + batch, shape.group_inputs); ++in) {
      const std::int64_t offset = orientation == Orientation::forward
                                      ? layout.offset(tap, group, in, out)
                                      : layout.offset(tap, group, out, in);
      // Through `T`, so that a device which computes in a wider type still uses the same weights.
      packed[offset] =
          convert<Element>(convert<T>(weight[std::int64_t{line} * shape.group_inputs + in]));
    }
  }
};

/// Serves any layout. A backend may overload it for its own.
template <class Device, class T, class Stored, class Element, class Layout>
Buffer<Element> run_packing(const Device& device, PackWeights<T, Stored, Element, Layout> body) {
  auto packed = allocate_zeros<Element>(device, body.layout.size());
  body.packed = packed.get();
  for_each(device, body.calls(), body);
  return packed;
}

}  // namespace spvox::detail
