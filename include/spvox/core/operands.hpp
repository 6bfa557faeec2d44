// The run-time half of keeping an operation's operands together.
#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>
#include <type_traits>
#include <vector>

#include "spvox/core/device.hpp"
#include "spvox/core/matrix.hpp"
#include "spvox/core/tensor.hpp"

namespace spvox::detail {

inline constexpr int max_channels = 1 << 15;

inline int checked_channels(std::string_view operation, std::string_view name,
                            std::int64_t channels) {
  if (channels < 1 || channels > max_channels) {
    fail(operation, name, " must be 1 to ", max_channels, ", got ", channels);
  }
  return static_cast<int>(channels);
}

/// Gathers the operands of one operation, which runs on its input's device.
///
/// An operand on another GPU throws. An operand on another stream is ordered both ways: the
/// operation waits for it, and when this object dies its stream waits for the operation, so that it
/// is neither overwritten nor freed too early.
template <class Device>
class Operands {
 public:
  Operands(std::string_view operation, const Device& device)
      : operation_(operation), device_(device) {}

  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  ~Operands() {
    for (const Device& other : others_) try_order_after(other, device_);
  }

  [[nodiscard]] std::string_view operation() const { return operation_; }
  [[nodiscard]] const Device& device() const { return device_; }

  /// `subject` starts a clause of an error message, as in "the weights are".
  void add(std::string_view subject, const Device& other) {
    if (other == device_) return;
    check_reachable(operation_, "the input is", device_, subject, other);
    others_.push_back(other);
    order_after(device_, other);
  }

  /// Adds a tensor whose last axis kernels will read in runs. One that was borrowed or sliced at an
  /// odd address is copied first, so that no GPU kernel needs a second path for it.
  template <class T, int Rank>
  Matrix<const T> read(std::string_view subject, const Tensor<T, Rank, Device>& tensor) {
    if (tensor.shape().back() > max_channels) {
      fail(operation_, "rows can have up to ", max_channels, " values, got the shape ",
           tensor.shape());
    }
    add(subject, tensor.device());
    const auto pitch = static_cast<int>(tensor.shape().back());
    const std::size_t alignment = std::gcd(pitch * sizeof(T), std::size_t{run_bytes});
    if (std::is_base_of_v<HostPolicy, Device> ||
        reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0) {
      return {tensor.data(), pitch};
    }
    const auto copy =
        copy_to<std::remove_const_t<T>>(device_, device_, tensor.data(), tensor.size());
    copies_.push_back(copy);
    return {copy.get(), pitch};
  }

 private:
  std::string_view operation_;
  Device device_;
  std::vector<Device> others_;
  std::vector<Buffer<void>> copies_;
};

}  // namespace spvox::detail
