// Convolution weights, packed as a device's kernel reads them.
#pragma once

#include <cstdint>

#include "spvox/core/conv_problem.hpp"
#include "spvox/core/device.hpp"

namespace spvox::detail {

template <class T, class Device>
struct PackWeights {
  using Layout = FilterLayout<T, Device>;

  FilterShape shape;
  Layout layout;
  const Accumulator<T>* weight;  // [out_channels, taps, in_channels]
  typename Layout::Element* packed;

  // Through `T`, so that a device which computes in a wider type still uses the same weights.
  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto in = static_cast<int>(i % shape.in_channels);
    const auto tap = static_cast<int>(i / shape.in_channels % shape.taps);
    const auto out = static_cast<int>(i / shape.in_channels / shape.taps);
    packed[layout.offset(tap, in, out)] = convert<typename Layout::Element>(convert<T>(weight[i]));
  }
};

template <class T, class Device>
using Filter = Buffer<const typename FilterLayout<T, Device>::Element>;

template <class T, class Device>
Filter<T, Device> pack_filter(const Device& device, const FilterShape& shape,
                              const Accumulator<T>* weight) {
  const FilterLayout<T, Device> layout(shape);
  auto packed = allocate_zeros<typename FilterLayout<T, Device>::Element>(device, layout.size());
  for_each(device, std::int64_t{shape.out_channels} * shape.taps * shape.in_channels,
           PackWeights<T, Device>{shape, layout, weight, packed.get()});
  return packed;
}

}  // namespace spvox::detail
