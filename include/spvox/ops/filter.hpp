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

  // Through `T`, so that a device which computes in a wider type still uses the same weights.
  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto in = static_cast<int>(i % shape.group_inputs);
    const auto tap = static_cast<int>(i / shape.group_inputs % shape.taps);
    const auto out = static_cast<int>(i / shape.group_inputs / shape.taps);
    const int group = out / shape.group_outputs;
    const int within = out % shape.group_outputs;
    const bool mirrored = orientation == Orientation::transposed_and_mirrored;
    const std::int64_t offset =
        orientation == Orientation::forward
            ? layout.offset(tap, group, in, within)
            : layout.offset(mirrored ? shape.taps - 1 - tap : tap, group, within, in);
    packed[offset] = convert<Element>(convert<T>(weight[i]));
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
      for_each(device, shape.weights(),
               PackWeights<T, Element, Layout>{shape, orientation, layout, weight, packed.get()});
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
