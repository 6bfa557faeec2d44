#include <spvox/training.cuh>

#include "support/device.hpp"
#include "support/row_functions.hpp"

namespace {

/// Reads what the kernel before it wrote, with a load that may move to the start of its own.
struct PlusFirst {
  const float* values;

  SPVOX_HOST_DEVICE float operator()(float x) const {
#ifdef __CUDA_ARCH__
    x += __ldg(values);
#endif
    return x;
  }
};

}  // namespace

TEST_SUITE("ops") {
  TEST_CASE("a user's function may read earlier results through the constant cache") {
    const spvox::Tensor<float, 2, test::Device> x(test::device(), {2, 1}, {2, 3});
    const auto cubes = spvox::map_elements(x, test::Cube{});
    const auto sums = spvox::map_elements(x, PlusFirst{cubes.data()});
    CHECK((sums.to_vector() == std::vector<float>{10, 11}));
  }

  TEST_CASE("a user's functions run over rows, and on a tape") {
    test::check_row_functions(test::device());
  }
}
