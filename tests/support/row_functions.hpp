// A user's own functions over rows. On CUDA they need nvcc, so each device's tests call this.
#pragma once

#include "support/checks.hpp"
#include "support/inputs.hpp"

namespace test {

struct Cube {
  SPVOX_HOST_DEVICE float operator()(float x) const { return x * x * x; }
  SPVOX_HOST_DEVICE float operator()(float x, float gradient) const { return 3 * x * x * gradient; }
};

/// The first channel times the last, plus the row's position.
template <class Device>
struct ProductAndPosition {
  spvox::TensorView<const int, 2, Device> indices;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row, spvox::Row<const float> x,
                                    spvox::Row<float> y) const {
    y[0] = x[0] * x[x.channels - 1] + static_cast<float>(indices(row, 1));
  }
  SPVOX_HOST_DEVICE void backward(std::int64_t /*row*/, spvox::Row<const float> x,
                                  spvox::Row<const float> gradient,
                                  spvox::Row<float> result) const {
    result[0] = gradient[0] * x[1];
    result[1] = gradient[0] * x[0];
  }
};

template <class Device>
void check_row_functions(const Device& on) {
  spvox::Identity none;
  spvox::Tape<float, Device> tape(on, none);
  const auto x = tape.watch(Input<1>{9, {{0, 7}, {0, 3}}, {1, 2, -1, 3}, 2}.on(on));
  const auto y = spvox::map_rows(spvox::map_elements(x, Cube{}), 1,
                                 ProductAndPosition<Device>{x.indices().view()});
  CHECK((features_of(y.value()) == std::vector<float>{15, -24}));
  static_cast<void>(tape.backward(spvox::weighted_sum(y, tensor_on<float, 2>(on, {2, 1}, {1, 2}))));
  CHECK((x.gradient().to_vector() == std::vector<float>{24, 12, 162, -54}));
}

}  // namespace test
