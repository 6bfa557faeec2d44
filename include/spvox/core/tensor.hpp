// A dense array on one device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/core/device.hpp"
#include "spvox/core/error.hpp"
#include "spvox/core/feature_type.hpp"
#include "spvox/core/tensor_view.hpp"

namespace spvox {
namespace detail {

/// Throws unless every extent is non-negative and the size in bytes fits 63 bits.
inline std::int64_t element_count(std::string_view operation, std::span<const std::int64_t> shape) {
  constexpr std::int64_t limit = std::numeric_limits<std::int64_t>::max() / 16;
  std::int64_t product = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(operation, "extents must not be negative, got ", shape);
    if (extent > limit / product) fail(operation, "the shape ", shape, " has over 2^59 elements");
    product *= greater<std::int64_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) == 0 ? product : 0;
}

/// Zeros in host memory, or `OutOfMemory`.
template <class T>
std::vector<T> host_values(std::string_view operation, std::int64_t count) {
  return within_memory(
      operation, [&] { return std::vector<T>(static_cast<std::size_t>(count)); }, count, " values");
}

/// Contiguous elements that outlive the expression: a span, or a container that is no temporary.
template <class Elements>
concept LastingElements = std::ranges::borrowed_range<Elements> && requires(Elements& elements) {
  elements.data();
  elements.size();
};

template <class To, class From>
struct ConvertElements {
  const From* source;
  To* target;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const { target[i] = convert<To>(source[i]); }
};

template <class To, class From, class Device>
void convert_elements(const Device& device, const From* source, To* target, std::int64_t count) {
  for_each(device, count, ConvertElements<To, From>{source, target});
}

}  // namespace detail

/// Contiguous row-major elements on `Device`.
///
/// A tensor is a handle: copies, slices and reshapes share the elements, and `Tensor<const T>` is
/// the read-only form. Its memory is freed in stream order, so it may be destroyed while in use.
template <class T, int Rank, DevicePolicy Device>
class Tensor {
  static_assert(Rank >= 1, "spvox: a tensor has at least one axis");
  static_assert(std::is_trivially_copyable_v<T>, "spvox: elements must be trivially copyable");

 public:
  using value_type = std::remove_const_t<T>;
  using device_type = Device;

  /// Leaves the elements uninitialised.
  Tensor(const Device& device, const Shape<Rank>& shape)
      : Tensor(detail::allocate<value_type>(device, detail::element_count("Tensor", shape)), device,
               shape) {}

  /// Copies `values` from host memory.
  Tensor(const Device& device, const Shape<Rank>& shape, std::span<const value_type> values)
      : Tensor(device, shape) {
    write("Tensor", values);
  }

  Tensor(const Device& device, const Shape<Rank>& shape, std::initializer_list<value_type> values)
      : Tensor(device, shape, std::span(values.begin(), values.size())) {}

  SPVOX_SHARED Tensor(const Tensor&) = default;
  SPVOX_SHARED Tensor& operator=(const Tensor&) = default;
  SPVOX_SHARED ~Tensor() = default;

  /// Leaves `other` with no elements.
  SPVOX_SHARED Tensor(Tensor&& other) noexcept
      : elements_(std::move(other.elements_)),
        device_(other.device_),  // NOLINT(performance-move-constructor-init)
        shape_(std::exchange(other.shape_, {})) {}

  SPVOX_SHARED Tensor& operator=(Tensor&& other) noexcept {
    elements_ = std::exchange(other.elements_, nullptr);
    device_ = other.device_;
    shape_ = std::exchange(other.shape_, {});
    return *this;
  }

  /// Adds `const`. A tensor of another device does not compile.
  template <class U, class Other>
    requires std::is_convertible_v<U (*)[], T (*)[]>
  Tensor(const Tensor<U, Rank, Other>& other)
      : Tensor(other.elements_, detail::if_same_device<Device, Other, Device>(other.device_),
               other.shape_) {}

  [[nodiscard]] static Tensor zeros(const Device& device, const Shape<Rank>& shape) {
    const std::int64_t count = detail::element_count("Tensor", shape);
    return Tensor(detail::allocate_zeros<value_type>(device, count), device, shape);
  }

  /// Wraps the caller's memory, which must outlive all work on it and be ready on the device's
  /// stream. Throws `DeviceMismatch` if a `Cuda` pointer is not memory of that GPU.
  [[nodiscard]] static Tensor borrow(const Device& device, const Shape<Rank>& shape, T* data) {
    if (detail::element_count("Tensor::borrow", shape) > 0) {
      if (!data) detail::fail("Tensor::borrow", "the pointer is null but the shape is ", shape);
      if (reinterpret_cast<std::uintptr_t>(data) % alignof(T) != 0) {
        detail::fail("Tensor::borrow", "the address ", static_cast<const void*>(data),
                     " is no multiple of ", alignof(T),
                     "; align it, or view points as PointRecords");
      }
      check_pointer("Tensor::borrow", device, data);
    }
    return Tensor(detail::Buffer<T>(detail::Buffer<T>(), data), device, shape);
  }

  /// Wraps memory that `owner` holds, and keeps `owner` alive as long as this tensor, its copies or
  /// its slices are. On a GPU, work may still be queued then, so free the memory in stream order.
  [[nodiscard]] static Tensor borrow(const Device& device, const Shape<Rank>& shape, T* data,
                                     const std::shared_ptr<const void>& owner) {
    return Tensor(detail::Buffer<T>(owner, borrow(device, shape, data).data()), device, shape);
  }

  /// Wraps the first elements of a `std::span`, a `std::vector` or a Thrust vector.
  template <detail::LastingElements Elements>
  [[nodiscard]] static Tensor borrow(const Device& device, const Shape<Rank>& shape,
                                     Elements&& elements) {
    const std::int64_t count = detail::element_count("Tensor::borrow", shape);
    if (std::cmp_less(elements.size(), count)) {
      detail::fail("Tensor::borrow", "the shape ", shape, " holds ", count, " values, got ",
                   elements.size());
    }
    if constexpr (std::is_pointer_v<decltype(elements.data())>) {
      return borrow(device, shape, elements.data());
    } else {
      static_assert(!std::is_base_of_v<detail::HostPolicy, Device>,
                    "spvox: the operands are on different devices; move one with .to(device)");
      return borrow(device, shape, elements.data().get());
    }
  }

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] const Shape<Rank>& shape() const { return shape_; }
  [[nodiscard]] std::int64_t extent(int axis) const { return shape_[axis]; }
  [[nodiscard]] std::int64_t size() const { return detail::element_count("Tensor", shape_); }
  [[nodiscard]] T* data() const { return elements_.get(); }
  [[nodiscard]] TensorView<T, Rank, Device> view() const { return {data(), shape_}; }

  /// One element of a `Cpu` tensor, unchecked.
  template <std::integral... Index>
  T& operator()(Index... index) const {
    static_assert(std::is_base_of_v<detail::HostPolicy, Device>,
                  "spvox: the host cannot read a Cuda tensor; move it with .to(cpu)");
    return view()(index...);
  }

  /// Always a copy. Waits only when the elements go from a GPU to the CPU.
  template <DevicePolicy Target>
  [[nodiscard]] Tensor<value_type, Rank, Target> to(const Target& target) const {
    return {detail::copy_to<value_type>(target, device_, data(), size()), target, shape_};
  }

  /// Overwrites the elements, in stream order, with as many from host memory.
  void copy_from(std::span<const value_type> values) const {
    static_assert(!std::is_const_v<T>, "spvox: this tensor is read-only");
    write("Tensor::copy_from", values);
  }

  void copy_from(std::initializer_list<value_type> values) const {
    copy_from(std::span(values.begin(), values.size()));
  }

  /// Overwrites the elements from a tensor of this shape on any device, which must not overlap this
  /// one. Waits as `to` does.
  template <class U, class Other>
    requires std::is_same_v<const U, const T>
  void copy_from(const Tensor<U, Rank, Other>& source) const {
    static_assert(!std::is_const_v<T>, "spvox: this tensor is read-only");
    if (source.shape() != shape_) {
      detail::fail("Tensor::copy_from", "the source must have the shape ", shape_, ", got ",
                   source.shape());
    }
    if (size() > 0) copy_bytes(device_, data(), source.device(), source.data(), bytes());
  }

  /// The elements in host memory. Waits.
  [[nodiscard]] std::vector<value_type> to_vector() const {
    constexpr bool flags = std::is_same_v<value_type, bool>;  // their vector is packed
    auto values = detail::host_values<std::conditional_t<flags, std::uint8_t, value_type>>(
        "Tensor::to_vector", size());
    if (!values.empty()) download(device_, values.data(), data(), bytes());
    if constexpr (flags) {
      auto packed = detail::host_values<bool>("Tensor::to_vector", size());
      std::copy(values.begin(), values.end(), packed.begin());
      return packed;
    } else {
      return values;
    }
  }

  /// A copy with each element converted to `U`.
  template <class U>
  [[nodiscard]] Tensor<U, Rank, Device> cast() const {
    Tensor<U, Rank, Device> result(device_, shape_);
    detail::convert_elements(device_, data(), result.data(), size());
    return result;
  }

  /// The same elements under another shape of the same size.
  template <int NewRank>
  [[nodiscard]] Tensor<T, NewRank, Device> reshape(const Shape<NewRank>& shape) const {
    if (detail::element_count("Tensor::reshape", shape) != size()) {
      detail::fail("Tensor::reshape", "the shape ", shape, " does not hold the ", size(),
                   " elements of ", shape_);
    }
    return {elements_, device_, shape};
  }

  /// The rows `[begin, end)` of the first axis.
  [[nodiscard]] Tensor slice(std::int64_t begin, std::int64_t end) const {
    if (begin < 0 || end < begin || end > shape_[0]) {
      detail::fail("Tensor::slice", "the rows [", begin, ", ", end, ") are not within the ",
                   shape_[0], " rows of the tensor");
    }
    Shape<Rank> shape = shape_;
    shape[0] = end - begin;
    const std::int64_t offset = begin == 0 ? 0 : size() / shape_[0] * begin;
    return Tensor(detail::Buffer<T>(elements_, data() + offset), device_, shape);
  }

 private:
  template <class, int, DevicePolicy>
  friend class Tensor;

  Tensor(detail::Buffer<T> elements, const Device& device, const Shape<Rank>& shape)
      : elements_(std::move(elements)), device_(device), shape_(shape) {}

  [[nodiscard]] std::size_t bytes() const { return static_cast<std::size_t>(size()) * sizeof(T); }

  void write(std::string_view operation, std::span<const value_type> values) const {
    if (std::ssize(values) != size()) {
      detail::fail(operation, "the shape ", shape_, " holds ", size(), " values, got ",
                   values.size());
    }
    if (size() > 0) upload(device_, const_cast<value_type*>(data()), values.data(), bytes());
  }

  detail::Buffer<T> elements_;
  Device device_;
  Shape<Rank> shape_;
};

}  // namespace spvox
