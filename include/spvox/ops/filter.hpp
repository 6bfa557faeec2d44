// Convolution weights, packed as a device's kernels read them.
#pragma once

#include <cstdint>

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

template <class T, class Element, class Layout>
struct PackWeights {
  FilterShape shape;
  Layout layout;
  const Accumulator<T>* weight;  // [out_channels, taps, group_inputs]
  Element* packed;

  // Through `T`, so that a device which computes in a wider type still uses the same weights.
  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto in = static_cast<int>(i % shape.group_inputs);
    const auto tap = static_cast<int>(i / shape.group_inputs % shape.taps);
    const auto out = static_cast<int>(i / shape.group_inputs / shape.taps);
    packed[layout.offset(tap, out / shape.group_outputs, in, out % shape.group_outputs)] =
        convert<Element>(convert<T>(weight[i]));
  }
};

template <class T, class Device>
class Filter {
  using Element = typename FilterLayout<T, Device>::Element;

 public:
  Filter(const Device& device, const FilterShape& shape, const Accumulator<T>* weight)
      : shape_(shape),
        packed_(shape.depthwise() ? pack(device, DepthwiseLayout{shape}, weight)
                                  : pack(device, FilterLayout<T, Device>(shape), weight)) {}

  [[nodiscard]] const FilterShape& shape() const { return shape_; }

  void apply(const Device& device, const ConvProblem<T, Device>& problem) const {
    if (shape_.depthwise()) {
      reduce_windows(device, problem, Weighting<Element>{{packed_.get(), shape_.groups}});
    } else {
      convolve(device, problem, shape_, packed_.get());
    }
  }

 private:
  template <class Layout>
  Buffer<Element> pack(const Device& device, const Layout& layout,
                       const Accumulator<T>* weight) const {
    auto packed = allocate_zeros<Element>(device, layout.size());
    for_each(device, std::int64_t{shape_.out_channels()} * shape_.taps * shape_.group_inputs,
             PackWeights<T, Element, Layout>{shape_, layout, weight, packed.get()});
    return packed;
  }

  FilterShape shape_;
  Buffer<const Element> packed_;
};

}  // namespace spvox::detail
