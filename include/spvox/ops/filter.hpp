// Convolution weights, packed as a device's kernels read them.
#pragma once

#include <cstdint>
#include <utility>

#include "spvox/core/conv_problem.hpp"
#include "spvox/core/device.hpp"
#include "spvox/core/reducers.hpp"

namespace spvox::detail {

/// `[taps, channels]`.
struct DepthwiseLayout {
  FilterShape shape;

  [[nodiscard]] std::int64_t size() const { return offset(shape.taps, 0, 0, 0); }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int group, int /*in*/,
                                                      int /*out*/) const {
    return std::int64_t{tap} * shape.groups + group;
  }
};

/// The input gradient is a convolution with input and output channels exchanged. Submanifold pairs
/// are their own reverse, once the taps are mirrored.
enum class Orientation : std::uint8_t { forward, transposed, transposed_and_mirrored };

template <class T, class Element, class Layout>
struct PackWeights {
  FilterShape shape;
  Orientation orientation;
  Layout layout;
  const Accumulator<T>* weight;  // [out_channels, taps, group_inputs]
  Element* packed;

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

template <class T, class Device>
class Filter {
  using Element = typename FilterLayout<T, Device>::Element;

 public:
  /// `shape` is that of `weight`.
  Filter(const Device& device, const FilterShape& shape, const Accumulator<T>* weight,
         Orientation orientation = Orientation::forward)
      : shape_(shape) {
    if (orientation != Orientation::forward) std::swap(shape_.group_inputs, shape_.group_outputs);
    const auto pack = [&]<class Layout>(const Layout& layout) {
      auto packed = allocate_zeros<Element>(device, layout.size());
      const PackWeights<T, Element, Layout> body{shape, orientation, layout, weight, packed.get()};
      for_each(device, body.calls(), body);
      return packed;
    };
    packed_ =
        shape.depthwise() ? pack(DepthwiseLayout{shape_}) : pack(FilterLayout<T, Device>(shape_));
  }

  [[nodiscard]] const FilterShape& shape() const { return shape_; }

  void apply(const Device& device, const ConvProblem<T, Device>& problem) const {
    if (shape_.depthwise()) {
      reduce_windows(device, problem, Weighting<Element>{{packed_.get(), shape_.groups}});
    } else {
      convolve(device, problem, shape_, packed_.get());
    }
  }

 private:
  FilterShape shape_;
  Buffer<const Element> packed_;
};

}  // namespace spvox::detail
