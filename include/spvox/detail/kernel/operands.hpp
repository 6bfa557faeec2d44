// The run-time half of keeping an operation's operands together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/core/device.hpp"
#include "spvox/core/tensor.hpp"
#include "spvox/detail/kernel/matrix.hpp"

namespace spvox::detail {

inline constexpr int max_channels = 1 << 15;

inline int checked_channels(std::string_view operation, std::string_view name,
                            std::int64_t channels) {
  if (channels < 1 || channels > max_channels) {
    fail(operation, name, " must be 1 to ", max_channels, ", got ", channels);
  }
  return static_cast<int>(channels);
}

/// Whether an operation may write its output over an operand, value for value.
enum class InPlace : std::uint8_t { no, yes };

/// Gathers the operands of one operation, which runs on its input's device.
///
/// An operand on another GPU throws. An operand on another stream is ordered both ways: the
/// operation waits for it, and when this object dies its stream waits for the operation, so that it
/// is neither overwritten nor freed too early.
template <class Device>
class Operands {
 public:
  Operands(std::string_view operation, const Device& device);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  ~Operands();

  [[nodiscard]] std::string_view operation() const { return operation_; }
  [[nodiscard]] const Device& device() const { return device_; }

  /// `subject` starts a clause of an error message, as in "the weights are".
  void add(std::string_view subject, const Device& other);

  /// Adds a tensor whose last axis kernels will read in runs. One that was borrowed or sliced at an
  /// odd address is copied first, so that no GPU kernel needs a second path for it.
  template <class T, int Rank>
  Matrix<const T> read(std::string_view subject, const Tensor<T, Rank, Device>& tensor,
                       InPlace in_place = InPlace::no) {
    const void* data = read_bytes(erased(subject, tensor), in_place);
    return {static_cast<const T*>(data), static_cast<int>(tensor.shape().back())};
  }

  /// Adds a tensor with a value for each of `channels`.
  template <class Sum>
  const Sum* read_channels(std::string_view subject, const Tensor<const Sum, 1, Device>& values,
                           int channels) {
    const Sum* data = read(subject, values).data;
    if (values.extent(0) == channels) return data;
    fail(operation_, subject, " for ", values.extent(0), " channels but the rows have ", channels,
         "; give it a value for each");
  }

  /// Adds a tensor that kernels will write in runs. Call it after every `read`.
  template <class T, int Rank>
  Matrix<T> write(std::string_view subject, const Tensor<T, Rank, Device>& tensor,
                  const std::type_identity_t<Shape<Rank>>& shape) {
    write_bytes(erased(subject, tensor), shape);
    return {tensor.data(), static_cast<int>(shape.back())};
  }

  /// Holds `memory` until the streams have been ordered.
  void keep(std::shared_ptr<const void> memory);

 private:
  struct Operand {
    std::string_view subject;
    const Device& device;
    const void* data;
    std::span<const std::int64_t> shape;
    std::size_t element_bytes;

    [[nodiscard]] std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(data); }
    [[nodiscard]] std::size_t bytes() const {
      return element_count(subject, shape) * element_bytes;
    }
    [[nodiscard]] std::size_t alignment() const {
      if (std::is_base_of_v<HostPolicy, Device>) return 1;
      return std::gcd(shape.back() * element_bytes, std::size_t{run_bytes});
    }
  };

  struct Used {
    std::string_view subject;
    std::uintptr_t begin;
    std::uintptr_t end;
    InPlace in_place;
  };

  template <class T, int Rank>
  static Operand erased(std::string_view subject, const Tensor<T, Rank, Device>& tensor) {
    return {subject, tensor.device(), tensor.data(), tensor.shape(), sizeof(T)};
  }

  void enlist(const Operand& operand, InPlace in_place);
  const void* read_bytes(const Operand& operand, InPlace in_place);
  void write_bytes(const Operand& operand, std::span<const std::int64_t> shape);

  std::string_view operation_;
  Device device_;
  std::vector<Device> others_;
  std::vector<Used> used_;
  std::vector<std::shared_ptr<const void>> kept_;
};

// These stand outside the class so that `spvox::compiled` can hold them.

template <class Device>
Operands<Device>::Operands(std::string_view operation, const Device& device)
    : operation_(operation), device_(device) {}

template <class Device>
Operands<Device>::~Operands() {
  for (const Device& other : others_) try_order_after(other, device_);
}

template <class Device>
void Operands<Device>::add(std::string_view subject, const Device& other) {
  if (other == device_) return;
  check_reachable(operation_, "the input is", device_, subject, other);
  if (std::ranges::count(others_, other) == 0) others_.push_back(other);
  order_after(device_, other);
}

template <class Device>
void Operands<Device>::keep(std::shared_ptr<const void> memory) {
  kept_.push_back(std::move(memory));
}

template <class Device>
void Operands<Device>::enlist(const Operand& operand, InPlace in_place) {
  if (operand.shape.back() > max_channels) {
    fail(operation_, "rows can have up to ", max_channels, " values, got the shape ",
         operand.shape);
  }
  add(operand.subject, operand.device);
  used_.push_back(
      {operand.subject, operand.address(), operand.address() + operand.bytes(), in_place});
}

template <class Device>
const void* Operands<Device>::read_bytes(const Operand& operand, InPlace in_place) {
  enlist(operand, in_place);
  if (operand.address() % operand.alignment() == 0) return operand.data;
  keep(copy_to(device_, device_, static_cast<const std::byte*>(operand.data), operand.bytes()));
  return kept_.back().get();
}

template <class Device>
void Operands<Device>::write_bytes(const Operand& operand, std::span<const std::int64_t> shape) {
  if (!std::ranges::equal(operand.shape, shape)) {
    fail(operation_, operand.subject, " of the shape ", operand.shape, "; give it the shape ",
         shape);
  }
  enlist(operand, InPlace::no);
  if (operand.address() % operand.alignment() != 0) {
    fail(operation_, operand.subject, " at the address ", operand.data,
         "; a GPU needs a multiple of ", operand.alignment(), " for it");
  }
  const Used& written = used_.back();
  for (const Used& other : std::span(used_).first(used_.size() - 1)) {
    const bool shared = greater(other.begin, written.begin) < lesser(other.end, written.end);
    const bool replaced =
        other.in_place == InPlace::yes && other.begin == written.begin && other.end == written.end;
    if (shared && !replaced) {
      fail(operation_, operand.subject, " in the memory where ", other.subject,
           "; give it memory of its own");
    }
  }
}

}  // namespace spvox::detail
