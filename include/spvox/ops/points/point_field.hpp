// One number in a point's record, as sensors and files store it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "spvox/core/half.hpp"
#include "spvox/core/portable.hpp"

namespace spvox {

/// The first eight have the values of `datatype` in ROS's `PointField`.
enum class FieldType : std::uint8_t { i8 = 1, u8, i16, u16, i32, u32, f32, f64, i64, u64, f16 };

/// A channel is `(value - origin) * scale`, computed in double and then rounded to float. So an
/// origin keeps the centimetres of map coordinates, and a scale can bring intensity to 0 to 1.
struct PointField {
  /// In bytes from the start of the record. It need not be aligned.
  std::int64_t offset = 0;
  FieldType type = FieldType::f32;
  double origin = 0;
  double scale = 1;
};

namespace detail {

/// 0 for a value that names no type.
SPVOX_HOST_DEVICE constexpr int bytes_of(FieldType type) {
  switch (type) {
    case FieldType::i8:
    case FieldType::u8: return 1;
    case FieldType::i16:
    case FieldType::u16:
    case FieldType::f16: return 2;
    case FieldType::i32:
    case FieldType::u32:
    case FieldType::f32: return 4;
    case FieldType::i64:
    case FieldType::u64:
    case FieldType::f64: return 8;
  }
  return 0;
}

template <class T, class Bits>
SPVOX_HOST_DEVICE double load_number(const std::byte* bytes, bool big_endian) {
  if (!big_endian && reinterpret_cast<std::uintptr_t>(bytes) % sizeof(T) == 0) {
    return static_cast<double>(Pack<T, 1>::load(reinterpret_cast<const T*>(bytes))[0]);
  }
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < sizeof(T); ++i) {
    bits = bits << 8 | static_cast<std::uint8_t>(bytes[big_endian ? i : sizeof(T) - 1 - i]);
  }
  return static_cast<double>(bit_cast<T>(static_cast<Bits>(bits)));
}

SPVOX_HOST_DEVICE inline double load_number(const std::byte* bytes, FieldType type,
                                            bool big_endian) {
  switch (type) {
    case FieldType::i8: return load_number<std::int8_t, std::uint8_t>(bytes, big_endian);
    case FieldType::u8: return load_number<std::uint8_t, std::uint8_t>(bytes, big_endian);
    case FieldType::i16: return load_number<std::int16_t, std::uint16_t>(bytes, big_endian);
    case FieldType::u16: return load_number<std::uint16_t, std::uint16_t>(bytes, big_endian);
    case FieldType::i32: return load_number<std::int32_t, std::uint32_t>(bytes, big_endian);
    case FieldType::u32: return load_number<std::uint32_t, std::uint32_t>(bytes, big_endian);
    case FieldType::f16: return load_number<Half, std::uint16_t>(bytes, big_endian);
    case FieldType::f32: return load_number<float, std::uint32_t>(bytes, big_endian);
    case FieldType::i64: return load_number<std::int64_t, std::uint64_t>(bytes, big_endian);
    case FieldType::u64: return load_number<std::uint64_t, std::uint64_t>(bytes, big_endian);
    default: return load_number<double, std::uint64_t>(bytes, big_endian);
  }
}

}  // namespace detail
}  // namespace spvox
