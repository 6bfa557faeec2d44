// The C interface's handles and tensors, for tests in C++.
#pragma once

#include <spvox/c_api.h>

#include <functional>
#include <memory>
#include <numeric>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

inline void succeed(spvox_status status) {
  INFO(std::string(spvox_last_error()));
  REQUIRE(status == SPVOX_OK);
}

/// What `create(arguments..., &handle)` makes.
template <class Handle, class Create, class... Arguments>
std::shared_ptr<Handle> handle(void (*destroy)(Handle*), Create create, Arguments... arguments) {
  Handle* made = nullptr;
  succeed(create(arguments..., &made));
  return {made, destroy};
}

/// A tensor, and a pointer to how C sees it.
template <class T, int Rank>
struct Described : spvox::Tensor<T, Rank, Device> {
  spvox_tensor plain{const_cast<std::remove_const_t<T>*>(this->data()),
                     std::is_integral_v<T> ? SPVOX_INT32 : SPVOX_FLOAT32,
                     Rank,
                     {}};

  Described(const spvox::Tensor<T, Rank, Device>& tensor) : spvox::Tensor<T, Rank, Device>(tensor) {
    std::ranges::copy(tensor.shape(), plain.shape);
  }
  operator const spvox_tensor*() const { return &plain; }
};

/// Forty rows of four channels in two samples, in C and in C++, on one stream.
struct BothSides {
  Device on = device();
  Random random{80};
  spvox::SparseTensor<float, 3, Device> x =
      random_input<float, 3>(random, {6, 7, 8}, 40, 4, 2).on(on);
  Described<float, 2> features = x.features();
  Described<const int, 2> indices = x.indices();
  spvox_grid grid{3, 2, {6, 7, 8}};
#ifdef TEST_ON_CUDA
  std::shared_ptr<spvox_device> c_device =
      handle(spvox_device_destroy, spvox_cuda_create, on.ordinal(), on.stream(), nullptr);
#else
  std::shared_ptr<spvox_device> c_device =
      handle(spvox_device_destroy, spvox_cpu_create, 2, nullptr);
#endif
  std::shared_ptr<spvox_coordinates> cells = handle(
      spvox_coordinates_destroy, spvox_coordinates_create, c_device.get(), &indices.plain, &grid);

  /// Its values are positive, as a variance's must be.
  template <int Rank>
  Described<float, Rank> seeded(const spvox::Shape<Rank>& shape) {
    auto values = random.values(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies()));
    for (float& value : values) value += Rank == 1 ? 1.5F : 0;
    return tensor_on<float, Rank>(on, shape, values);
  }
};

template <class T, int Rank, class Expected>
void check_same(const Described<T, Rank>& actual, const Expected& expected) {
  CHECK((values_of(actual) == values_of(expected)));
}

inline constexpr spvox_window down_window{SPVOX_STRIDED, {3, 3, 3}, {2, 2, 2},
                                          {1, 1, 1},     {1, 1, 1}, {}};

}  // namespace test
