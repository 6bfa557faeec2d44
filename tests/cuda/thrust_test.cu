#include <thrust/device_vector.h>

#include "support/checks.hpp"
#include "support/device.hpp"

namespace test {

TEST_SUITE("cuda") {
  TEST_CASE("a tensor borrows a Thrust vector") {
    thrust::device_vector<float> vector(std::vector<float>{1, 2, 3});
    const Device gpu{0};
    const auto tensor = spvox::Tensor<float, 1, Device>::borrow(gpu, {2}, vector);
    tensor.copy_from({4, 5});
    gpu.synchronize();
    CHECK((spvox::Tensor<const float, 1, Device>::borrow(gpu, {3}, std::as_const(vector))
               .to_vector() == std::vector<float>{4, 5, 3}));
    std::vector<float> host(2);
    check_error<spvox::DeviceMismatch>([&] { return decltype(tensor)::borrow(gpu, {2}, host); },
                                       {"host memory"});
  }
}

}  // namespace test
