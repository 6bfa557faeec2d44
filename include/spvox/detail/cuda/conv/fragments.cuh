// The operands of `mma.sync`, the sums that it and `wgmma` share, and which lane holds what.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/ptx.cuh"
#include "spvox/detail/cuda/launch.cuh"

namespace spvox::detail {

/// In `sums += left * transpose(right)`, the lines of the left operand are the rows of the sums,
/// and those of the right operand are their columns.
enum class Side : std::uint8_t { left, right };

/// 16 lines of `depth` values, spread over a warp. Each register is a quarter of them.
template <class T, Side Of>
struct Fragment {
  static constexpr int lines = 16;
  static constexpr int chunks = 2;
  static constexpr int depth = chunks * sizeof(Chunk) / sizeof(T);

  std::uint32_t registers[4];

  /// The line, and the chunk in it, whose address this lane gives to `load`.
  __device__ static int lane_line() {
    return Of == Side::left ? lane_id() % lines : first_line(lane_id() / 8) + lane_id() % 8;
  }
  __device__ static int lane_chunk() { return half(lane_id() / 8); }

  __device__ void load(SharedAddress address) { load_matrices(registers, address); }

  /// From shared memory in which the lines are columns, and rows of depth lie `Pitch` apart.
  template <int Pitch>
  __device__ void load_columns(const T* corner) {
    const int lane = lane_id();
    if constexpr (sizeof(T) == 2) {
      load_transposed(registers, shared_address(corner + (half(lane / 8) * 8 + lane % 8) * Pitch +
                                                first_line(lane / 8)));
    } else {
      static_assert(sizeof(T) == 4, "spvox: this type needs a transposing load of its own");
      // `ldmatrix` cannot transpose 32-bit values. Even and odd rows, as the two halves, spread
      // these loads over the banks.
      SPVOX_UNROLL
      for (int i = 0; i < 4; ++i) {
        registers[i] = bit_cast<std::uint32_t>(
            corner[(lane % 4 * 2 + half(i)) * Pitch + first_line(i) + lane / 4]);
      }
    }
  }

 private:
  /// A quarter is 8 lines by half of the depth, in the order that `mma.sync` takes them.
  __device__ static int first_line(int quarter) {
    return (Of == Side::left ? quarter % 2 : quarter / 2) * 8;
  }
  __device__ static int half(int quarter) { return Of == Side::left ? quarter / 2 : quarter % 2; }
};

/// A warp's `Rows` by `Cols` sums. The lane in `place` holds `rows` by `cols` of them.
template <class Sum, int Rows, int Cols>
class SumFragments {
  static_assert(Rows % 16 == 0 && Cols % 16 == 0, "spvox: sums come in whole fragments");

 public:
  static constexpr int rows = Rows / 8;
  static constexpr int cols = Cols / 4;
  /// A lane's columns come in runs of this many neighbours.
  static constexpr int neighbors = 2;

  __device__ static int row(int place, int i) { return i * 8 + place / 4; }
  __device__ static int column(int place, int j) { return j / 2 * 8 + place % 4 * 2 + j % 2; }

  __device__ Sum& at(int i, int j) { return blocks_[i / 2][j / 2][i % 2 * 2 + j % 2]; }
  [[nodiscard]] __device__ Sum at(int i, int j) const {
    return blocks_[i / 2][j / 2][i % 2 * 2 + j % 2];
  }

  /// `sums += left * transpose(right)` on the tensor cores, where a lane's place is its number.
  template <class Left, class Right>
  __device__ void add(const Fragment<Left, Side::left> (&left)[Rows / 16],
                      const Fragment<Right, Side::right> (&right)[Cols / 16]) {
    SPVOX_UNROLL
    for (int block = 0; block < Rows / 16 * (Cols / 8); ++block) {
      const int down = block / (Cols / 8);
      const int across = block % (Cols / 8);
      const std::uint32_t* halves = right[across / 2].registers + across % 2 * 2;
      mma(Left{}, Right{}, blocks_[down][across], left[down].registers, halves[0], halves[1]);
    }
  }

  /// As `wgmma` takes them. Each of a warpgroup's warps holds 16 of its rows.
  __device__ auto& of_warpgroup() {
    static_assert(Rows == 16);
    return blocks_[0];
  }

  /// Renumbers columns so that each lane's come in runs of `Run` neighbours.
  template <int Run>
  __device__ static int in_runs(unsigned column) {
    constexpr unsigned span = 4 * Run;
    return static_cast<int>(column / span * span + column % 8 / 2 * Run + column % span / 8 * 2 +
                            column % 2);
  }

 private:
  Sum blocks_[Rows / 16][Cols / 8][4] = {};  // each is 16 rows by 8 columns
};

}  // namespace spvox::detail
