// A convolution whose types differ, which no public function asks of a kernel yet.
#pragma once

#include "support/dense_convolution.hpp"

namespace test {

/// From fp16 to fp32, so the sums are never rounded to fp16.
template <class On>
void check_mixed_types(const On& on) {
  using spvox::Half;
  using Types = spvox::detail::ConvTypes<Half, Half, float, float>;
  Random random(50);
  for (const int groups : {1, 24}) {
    const auto input = random_input<Half, 3>(random, 6, 90, 24);
    const auto layer = random_layer<Half, spvox::SubMConv3d<Half, On>>(
        random, on, {.in_channels = 24, .out_channels = 24, .groups = groups, .bias = false});
    const auto x = input.template on<Half>(on);
    const auto pairs = layer.pairs(x.coordinates());
    const spvox::Tensor<float, 2, On> y(on, {90, 24});
    const spvox::detail::FilterShape shape{27, groups, 24 / groups, 24 / groups};
    spvox::detail::apply_filter<Types, On>(
        on,
        spvox::detail::pack_filter<Types>(on, shape,
                                          spvox::detail::source_of(shape, layer.weight().data())),
        {spvox::detail::Access::state(pairs).table.get(),
         {x.features().data(), 24},
         {90},
         {90},
         {.channels = 24, .output = y.data()}});
    CHECK(relative_error(values_of(y), dense_convolution(input, layer)) <= layer_tolerance<float>);
  }
}

}  // namespace test
