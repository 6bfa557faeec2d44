// `DeviceGuard` on fake_driver.cpp, which counts the holders of each GPU's context.
#include <spvox/devices/cuda_error.hpp>

#include "support/checks.hpp"

extern "C" int fake_holders(int gpu);

TEST_CASE("a guard opens no context on a GPU that was not asked for") {
  using spvox::detail::DeviceGuard;
  const auto current = [] {
    int gpu = -1;
    cudaGetDevice(&gpu);
    return gpu;
  };
  {
    const DeviceGuard outer(2);
    CHECK(current() == 2);
    {
      const DeviceGuard inner(1);
      CHECK(current() == 1);
    }
    CHECK(current() == 2);
  }
  test::check_error<spvox::CudaError>([] { const DeviceGuard guard(7); }, {"cuda:7"});
  CHECK(current() == 0);
  CHECK(fake_holders(0) == 0);
  CHECK(fake_holders(2) == 1);

  cudaSetDevice(1);
  static_cast<void>(DeviceGuard(2));
  CHECK(current() == 1);
  CHECK(fake_holders(0) == 0);
}
