// Named tensors in host memory, as checkpoints hold them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/core/error.hpp"
#include "spvox/core/feature_type.hpp"
#include "spvox/core/tensor.hpp"

namespace spvox {

/// The element types of safetensors.
enum class DataType : std::uint8_t {
  boolean,
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  f8_e4m3,
  f8_e5m2,
  f16,
  bf16,
  f32,
  f64,
  /// Any other, such as C64 or F4. `StoredTensor::type_name` says which, and the bytes are kept.
  other,
};

namespace detail {

struct DataTypeInfo {
  std::string_view name;
  int bytes;
  /// Whether its values are read as any floating-point type.
  bool converts = false;
};

/// In the order of `DataType`.
inline constexpr std::array<DataTypeInfo, 16> data_types{{{"BOOL", 1},
                                                          {"U8", 1},
                                                          {"U16", 2},
                                                          {"U32", 4},
                                                          {"U64", 8},
                                                          {"I8", 1},
                                                          {"I16", 2},
                                                          {"I32", 4},
                                                          {"I64", 8},
                                                          {"F8_E4M3", 1},
                                                          {"F8_E5M2", 1},
                                                          {"F16", 2, true},
                                                          {"BF16", 2, true},
                                                          {"F32", 4, true},
                                                          {"F64", 8, true},
                                                          {"other", 0}}};

constexpr DataTypeInfo info(DataType type) { return data_types[static_cast<std::size_t>(type)]; }

template <class T>
constexpr DataType data_type_of() {
  if constexpr (std::is_same_v<T, Half>)
    return DataType::f16;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return DataType::bf16;
  else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, Tf32>)
    return DataType::f32;
  else if constexpr (std::is_same_v<T, double>)
    return DataType::f64;
  else if constexpr (std::is_same_v<T, std::int32_t>)
    return DataType::i32;
  else if constexpr (std::is_same_v<T, std::int64_t>)
    return DataType::i64;
  else
    static_assert(!sizeof(T), "spvox: use a feature type, std::int32_t or std::int64_t");
}

}  // namespace detail

/// A tensor whose type and rank are known only at run time.
class StoredTensor {
 public:
  StoredTensor(DataType type, std::vector<std::int64_t> shape, std::vector<std::byte> bytes)
      : type_(type), shape_(std::move(shape)), bytes_(std::move(bytes)) {
    if (type >= DataType::other)
      detail::fail("StoredTensor", "there is no type ", static_cast<int>(type),
                   " to make; use one by its name");
    type_name_ = detail::info(type).name;
    const std::int64_t expected =
        detail::element_count("StoredTensor", shape_) * detail::info(type).bytes;
    if (std::ssize(bytes_) != expected) {
      detail::fail("StoredTensor", "the shape ", shape_, " of ", detail::info(type).name, " takes ",
                   expected, " bytes, got ", bytes_.size());
    }
  }

  template <class T>
  StoredTensor(std::vector<std::int64_t> shape, const std::vector<T>& values)
      : StoredTensor(detail::data_type_of<T>(), std::move(shape), bytes_of(std::span(values))) {}

  /// Copies a tensor of any device. Waits.
  template <class T, int Rank, class Device>
  StoredTensor(const Tensor<T, Rank, Device>& tensor)
      : StoredTensor({tensor.shape().begin(), tensor.shape().end()}, tensor.to_vector()) {}

  [[nodiscard]] DataType type() const { return type_; }
  /// As safetensors spells it.
  [[nodiscard]] const std::string& type_name() const { return type_name_; }
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  /// Whether `values<T>()` works. F16, BF16, F32 and F64 convert to any floating-point type;
  /// integers are read as their own type.
  template <class T>
  [[nodiscard]] bool converts_to() const {
    return std::is_integral_v<T> ? type_ == detail::data_type_of<T>()
                                 : detail::info(type_).converts;
  }

  template <class T>
  [[nodiscard]] std::vector<T> values() const {
    if (!converts_to<T>()) {
      detail::fail("StoredTensor", "cannot read ", type_name_, " values as ",
                   detail::info(detail::data_type_of<T>()).name, "; ask for the stored type");
    }
    switch (type_) {
      case DataType::f16: return decode<T, Half>();
      case DataType::bf16: return decode<T, BFloat16>();
      case DataType::f32: return decode<T, float>();
      case DataType::f64: return decode<T, double>();
      default: return decode<T, T>();
    }
  }

  /// A copy on `device`. The rank must be the stored one.
  template <class T, int Rank, DevicePolicy Device>
  [[nodiscard]] Tensor<T, Rank, Device> to(const Device& device) const {
    if (std::ssize(shape_) != Rank) {
      detail::fail("StoredTensor", "the shape ", shape_, " has rank ", shape_.size(), ", not ",
                   Rank);
    }
    Shape<Rank> shape;
    std::ranges::copy(shape_, shape.begin());
    return {device, shape, values<T>()};
  }

 private:
  friend detail::Access;

  StoredTensor(std::string type_name, std::vector<std::int64_t> shape, std::vector<std::byte> bytes)
      : type_(DataType::other),
        type_name_(std::move(type_name)),
        shape_(std::move(shape)),
        bytes_(std::move(bytes)) {}

  template <class T>
  static std::vector<std::byte> bytes_of(std::span<const T> values) {
    const auto bytes = std::as_bytes(values);
    return detail::within_memory(
        "StoredTensor", [&] { return std::vector(bytes.begin(), bytes.end()); }, bytes.size(),
        " bytes");
  }

  template <class T, class Stored>
  [[nodiscard]] std::vector<T> decode() const {
    auto values = detail::host_values<T>("StoredTensor", std::ssize(bytes_) / sizeof(Stored));
    for (std::size_t i = 0; i < values.size(); ++i) {
      Stored stored;
      std::memcpy(&stored, bytes_.data() + i * sizeof stored, sizeof stored);
      values[i] = detail::convert<T>(stored);
    }
    return values;
  }

  DataType type_;
  std::string type_name_;
  std::vector<std::int64_t> shape_;
  std::vector<std::byte> bytes_;
};

struct StateDict {
  std::map<std::string, StoredTensor> tensors{};
  std::map<std::string, std::string> metadata{};
};

}  // namespace spvox
