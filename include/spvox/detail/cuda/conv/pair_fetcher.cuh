// Brings the operands of the weight gradient into shared memory, one stage at a time.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/gather.cuh"
#include "spvox/detail/cuda/conv/gradient_tile.cuh"

namespace spvox::detail {

/// Rows of `groups` stretches of `width` values.
template <class T>
struct GroupedRows {
  const T* data;
  int width;
  int groups;

  [[nodiscard]] __device__ const T* at(std::int64_t row, int group, int channel) const {
    return data + (row * groups + group) * width + channel;
  }
};

/// The pairs `[first, end)` of one tap. Without a list, each row is paired with itself.
struct PairRange {
  const RowPair* list;
  int first;
  int end;

  [[nodiscard]] __device__ RowPair operator[](int i) const {
    return list ? list[i] : RowPair{i, i};
  }
};

/// Where a block's tile lies.
template <class Tile>
struct TileCorner {
  int group;
  int out;
  int in;

  __device__ explicit TileCorner(const FilterShape& shape) {
    const unsigned across = ceil_div(shape.group_inputs, Tile::ins);
    const unsigned down = ceil_div(shape.group_outputs, Tile::outs);
    group = static_cast<int>(blockIdx.x / across / down);
    out = static_cast<int>(blockIdx.x / across % down) * Tile::outs;
    in = static_cast<int>(blockIdx.x % across) * Tile::ins;
  }
};

/// A thread keeps to one chunk of each strip. What lies past the last pair or channel arrives as
/// zeros.
template <class T, class Tile>
class PairFetcher {
 public:
  __device__ PairFetcher(const GroupedRows<T>& gradient, const GroupedRows<T>& input,
                         const TileCorner<Tile>& corner, const PairRange& range)
      : range_(range),
        gradients_(gradient, corner.group, corner.out + chunk() * run_length<T>),
        inputs_(input, corner.group, corner.in + chunk() * run_length<T>),
        next_(range.first + first_line()) {
    read_pairs();
  }

  __device__ void fetch(typename Tile::Stage& stage) {
    SPVOX_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int offset =
          Tile::offset(first_line(), chunk()) + Tile::offset(pass * lines_per_pass, 0);
      const bool present = next_ + pass * lines_per_pass < range_.end;
      gradients_.copy(shared_address(stage.gradients) + offset, pairs_[pass].output, present);
      inputs_.copy(shared_address(stage.inputs) + offset, pairs_[pass].input, present);
    }
    commit_copies();
    next_ += Tile::pairs;
    read_pairs();  // their latency hides behind this stage's products
  }

 private:
  static constexpr int chunks = Tile::strip_chunks;
  static constexpr int lines_per_pass = Tile::threads / chunks;
  static constexpr int passes = Tile::pairs / lines_per_pass;
  static_assert(lines_per_pass % 8 == 0 && passes * lines_per_pass == Tile::pairs);

  template <int Channels>
  struct Source {
    static constexpr int strip = chunks * run_length<T>;

    std::uint64_t address;
    unsigned row_bytes;
    int left;  // channels from the thread's first on

    __device__ Source(const GroupedRows<T>& rows, int group, int first)
        : address(reinterpret_cast<std::uint64_t>(rows.at(0, group, first))),
          row_bytes(rows.groups * rows.width * sizeof(T)),
          left(rows.width - first) {}

    __device__ void copy(SharedAddress target, int row, bool present) const {
      const std::uint64_t line = address_of(address, row, row_bytes);
      SPVOX_UNROLL
      for (int i = 0; i < Channels / strip; ++i) {
        copy_async(target + i * Tile::strip_bytes, line + i * strip * sizeof(T),
                   present && i * strip < left);
      }
    }
  };

  __device__ static int chunk() { return thread_id() % chunks; }

  /// Where eight lanes copy several lines at once, those lie `chunks` apart, on different banks.
  __device__ static int first_line() {
    constexpr int together = 8 / chunks;
    const int place = thread_id() / chunks;
    return place / 8 * 8 + place % together * chunks + place % 8 / together;
  }

  __device__ void read_pairs() {
    SPVOX_UNROLL
    for (int pass = 0; pass < passes; ++pass)
      pairs_[pass] = range_[lesser(next_ + pass * lines_per_pass, range_.end - 1)];
  }

  PairRange range_;
  Source<Tile::outs> gradients_;
  Source<Tile::ins> inputs_;
  int next_;
  RowPair pairs_[passes];
};

}  // namespace spvox::detail
