// LZF, the compression of PCD files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spvox::detail {

/// Three bytes stand for at most 264.
inline constexpr std::uint64_t lzf_best_ratio = 88;

/// The `size` bytes that `packed` holds, or none if it is damaged.
///
/// A token's top three bits are a length. If they are 0, its low five count the literal bytes that
/// follow. Otherwise those five and one more byte are a distance back to the bytes to repeat; a
/// length of 7 is first extended by a byte.
inline std::optional<std::string> lzf_decompress(std::string_view packed, std::size_t size) {
  if (size / lzf_best_ratio > packed.size()) return std::nullopt;
  std::string bytes(size, '\0');
  std::size_t read = 0;
  std::size_t written = 0;
  const auto next = [&]() -> std::size_t { return static_cast<std::uint8_t>(packed[read++]); };
  while (read < packed.size()) {
    const std::size_t token = next();
    const std::size_t low = token & 31;
    std::size_t length = token >> 5;
    if (length == 0) {
      if (low >= packed.size() - read || low >= size - written) return std::nullopt;
      written += packed.copy(&bytes[written], low + 1, read);
      read += low + 1;
      continue;
    }
    if (packed.size() - read < (length == 7 ? 2U : 1U)) return std::nullopt;
    length += 2 + (length == 7 ? next() : 0);
    const std::size_t distance = (low << 8 | next()) + 1;
    if (distance > written || length > size - written) return std::nullopt;
    // Byte by byte, since a repeat may overlap what it writes.
    for (; length > 0; --length, ++written) bytes[written] = bytes[written - distance];
  }
  if (written != size) return std::nullopt;
  return bytes;
}

}  // namespace spvox::detail
