// Rows of channels as kernels see them. They are read and written in *runs*: `N` consecutive
// channels, which a backend makes one vector or one 16-byte access.
//
// A *reader* has `load<N>(row, channel)` and a *writer* has `store(run, row, channel)`. Most
// operations are a reader that wraps other readers, copied into a writer by `for_each_run`.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/feature_type.hpp"
#include "spvox/core/portable.hpp"

namespace spvox::detail {

/// The longest run on a GPU. Rows start on multiples of it whenever their length is one.
inline constexpr int run_bytes = 16;

template <class T>
struct Matrix {
  using Value = std::remove_const_t<T>;

  T* data = nullptr;
  int pitch = 0;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Value, N> load(std::int64_t row,
                                                                   int channel) const {
    return Pack<Value, N>::load(data + row * pitch + channel);
  }

  template <class U, int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Pack<U, N>& run, std::int64_t row,
                                            int channel) const {
    convert_each<Value>(run).store(data + row * pitch + channel);
  }
};

template <class U, int N, class Reader>
SPVOX_HOST_DEVICE SPVOX_INLINE Pack<U, N> load_as(const Reader& reader, std::int64_t row,
                                                  int channel) {
  return convert_each<U>(reader.template load<N>(row, channel));
}

/// The body of `for_each_run` that copies a reader into a writer.
template <class Reader, class Writer>
struct Transfer {
  Reader reader;
  Writer writer;

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t row, int channel) const {
    writer.store(reader.template load<N>(row, channel), row, channel);
  }
};

template <class Reader, class Writer>
Transfer(Reader, Writer) -> Transfer<Reader, Writer>;

/// How `for_each_run` and `for_each_row` may cut a row.
struct Channels {
  int count;
  /// Divides the count, and every pitch and channel offset that the body uses.
  int granule;

  Channels(int channels) : Channels(channels, channels) {}
  Channels(int channels, int common_divisor) : count(channels), granule(common_divisor) {}
};

}  // namespace spvox::detail
