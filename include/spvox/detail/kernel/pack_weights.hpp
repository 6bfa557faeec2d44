// Copies convolution weights into the layout that a kernel reads.
#pragma once

#include <cstdint>
#include <utility>

#include "spvox/core/device.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

/// The input gradient is a convolution with input and output channels exchanged. Pairs that are
/// their own reverse take it with mirrored taps.
enum class Orientation : std::uint8_t { forward, transposed, transposed_and_mirrored };

/// Where the values of a product lie.
template <class Stored>
struct WeightSource {
  const Stored* first;
  std::int64_t tap_step;
  std::int64_t group_step;
  std::int64_t in_step;
  std::int64_t out_step;

  [[nodiscard]] SPVOX_HOST_DEVICE const Stored* at(int tap, int group, int in, int out) const {
    return first + tap * tap_step + group * group_step + in * in_step + out * out_step;
  }
};

/// Those of the forward product, in `[out_channels, taps, group_inputs]`.
template <class Stored>
WeightSource<Stored> source_of(const FilterShape& shape, const Stored* weight) {
  const std::int64_t output_step = std::int64_t{shape.taps} * shape.group_inputs;
  return {weight, shape.group_inputs, output_step * shape.group_outputs, 1, output_step};
}

/// A weight as its owner keeps it, `[out_channels, taps, group_inputs]`, for a product in `T`.
template <class T>
struct GivenWeight {
  FilterShape shape;
  Orientation orientation;
  const void* values;
  bool narrow;  // whether they are of `T`, and not of `Accumulator<T>`
  /// From one output's values to the next one's.
  std::int64_t output_step = std::int64_t{shape.taps} * shape.group_inputs;

  /// That of the product.
  [[nodiscard]] FilterShape turned() const {
    if (orientation == Orientation::forward) return shape;
    return {shape.taps, shape.groups, shape.group_outputs, shape.group_inputs};
  }

  /// Calls `body` with the values in their type.
  template <class Body>
  auto visit(const Body& body) const {  // NOLINT(modernize-use-nodiscard): it may give nothing
    if (narrow) return body(static_cast<const T*>(values));
    return body(static_cast<const Accumulator<T>*>(values));
  }

  template <class Stored>
  [[nodiscard]] WeightSource<Stored> source(const Stored* first) const {
    WeightSource<Stored> found{first, shape.group_inputs, output_step * shape.group_outputs, 1,
                               output_step};
    if (orientation != Orientation::forward) std::swap(found.in_step, found.out_step);
    if (orientation == Orientation::transposed_and_mirrored) {
      found.first += (shape.taps - 1) * found.tap_step;
      found.tap_step = -found.tap_step;
    }
    return found;
  }

  [[nodiscard]] GivenWeight centre_tap() const {
    GivenWeight centre = *this;
    centre.shape.taps = 1;
    centre.values = visit([&](const auto* first) -> const void* {
      return first + std::int64_t{shape.taps / 2} * shape.group_inputs;
    });
    return centre;
  }
};

template <class T, class Stored, class Element, class Layout>
struct PackWeights {
  FilterShape shape;  // of the product
  Layout layout;
  WeightSource<Stored> source;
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
    const int tap = line % shape.taps;
    for (int in = first; in < lesser(first + batch, shape.group_inputs); ++in) {
      // Through `T`, so that a device which computes in a wider type still uses the same weights.
      packed[layout.offset(tap, group, in, out)] =
          convert<Element>(convert<T>(*source.at(tap, group, in, out)));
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
