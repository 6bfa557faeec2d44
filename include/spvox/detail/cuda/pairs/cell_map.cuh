// The active cells of a grid as a ranked bitmap. A cell's rank is its place in key order, so cells
// come out sorted with no sort, and one load finds a column of neighbours with no search.
//
// A sparser grid gets two levels: the *top* has a bit for each word of that bitmap, and only the
// words that hold a cell are kept, in the order of their ranks there.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cuda/pairs/ranked_bits.cuh"
#include "spvox/detail/cuda/runtime/memory.hpp"

namespace spvox::detail {

struct CellMapView {
  const RankedWord* top = nullptr;  // null for one level
  const RankedWord* words = nullptr;

  /// Where in `words` the word of a key lies, or -1. Only for two levels.
  [[nodiscard]] __device__ int place_of(std::uint32_t key) const {
    return top[key / word_bits / word_bits].rank(key / word_bits);
  }

  /// The word of each key. Their loads overlap.
  template <int N>
  __device__ void words_of(const std::uint32_t (&keys)[N], RankedWord (&found)[N]) const {
    if (!top) {
      SPVOX_UNROLL
      for (int i = 0; i < N; ++i) found[i] = words[keys[i] / word_bits];
      return;
    }
    int places[N];
    SPVOX_UNROLL
    for (int i = 0; i < N; ++i) places[i] = place_of(keys[i]);
    SPVOX_UNROLL
    for (int i = 0; i < N; ++i) found[i] = places[i] < 0 ? RankedWord{} : words[places[i]];
  }

  /// The place of a cell in key order, or -1.
  [[nodiscard]] __device__ int rank(std::uint32_t key) const {
    RankedWord word[1];
    words_of({key}, word);
    return word[0].rank(key);
  }
};

/// After an overflow it also holds the cells that found no row.
template <>
struct CellMap<Cuda> {
  Buffer<RankedWord> memory;
  CellMapView view;
};

/// How many candidates of a row are marked at once.
template <class Candidates>
inline constexpr int marks_together = 8;

/// Marks the candidates of a row in one level of a map.
template <class Candidates>
struct MarkCells {
  Candidates candidates;
  RankedBits bits;
  bool marks_top;
  CellMapView map;  // whose top is ranked, unless this marks it

  __device__ void operator()(int row) const {
    constexpr int together = marks_together<Candidates>;
    auto outputs = candidates.outputs(row);
#pragma unroll 1
    for (int left = outputs.size; left > 0; left -= together) {
      std::uint32_t positions[together];
      SPVOX_UNROLL
      for (std::uint32_t& position : positions) position = candidates.next(outputs);
      if (map.top) {
        SPVOX_UNROLL
        for (int i = 0; i < together; ++i) positions[i] = i < left ? in_level(positions[i]) : 0;
      }
      bits.mark(positions, left);
    }
  }

  __device__ void finish() const { bits.finish_marking(); }

  [[nodiscard]] __device__ std::uint32_t in_level(std::uint32_t key) const {
    return marks_top ? key / word_bits : map.place_of(key) * word_bits + key % word_bits;
  }
};

template <class Candidates>
static __global__ void __launch_bounds__(RankedBits::threads)
    mark_cells_kernel(const MarkCells<Candidates> mark, Rows rows) {
  begin_short_kernel();
  const int row = static_cast<int>(blockIdx.x) * RankedBits::threads + thread_id();
  if (row < rows.count()) mark(row);
  mark.finish();
}

struct MarkNothing {
  __device__ void operator()(int /*row*/) const {}
  __device__ void finish() const {}
};

/// Notes which word of the whole bitmap each kept word is.
struct ListWords : MarkNothing {
  std::uint32_t* kept;

  __device__ void operator()(int rank, std::uint32_t word) const { kept[rank] = word; }
};

/// Writes the row of each cell. `then` may mark what that row reaches in the next grid.
template <class Then>
struct WriteCells {
  Grid grid;
  int capacity;
  const std::uint32_t* kept;  // null for one level
  std::uint32_t* keys;
  std::int32_t* indices;
  Then then;

  __device__ void operator()(int row, std::uint32_t position) const {
    if (row >= capacity) return;
    const std::uint32_t key =
        kept ? kept[position / word_bits] * word_bits + position % word_bits : position;
    keys[row] = key;
    grid.unpack(key, indices + std::int64_t{row} * grid.columns());
    then(row);
  }

  __device__ void finish() const { then.finish(); }
};

/// Makes a map and its cells, in this order: `mark` (or a kernel of the caller's with `marker`),
/// `count` and `write`.
class CellMapper {
 public:
  /// For a grid that `suits_cell_map`, and `rows` that have up to `fanout` candidates each.
  CellMapper(std::string_view operation, const Cuda& gpu, const Grid& grid, Rows rows, int fanout)
      : operation_(operation), gpu_(gpu), grid_(grid), rows_(rows) {
    const int most =
        checked_rows(operation, std::int64_t{rows.capacity} * fanout, "candidate outputs");
    const auto all_words = static_cast<int>(ceil_div<std::int64_t>(grid.cells(), word_bits));
    const bool flat =
        grid.cells() <= std::int64_t{rows.capacity} * gpu_state(gpu).thresholds.flat_map_cells;
    const int words = flat ? all_words : lesser(all_words, most);
    const int top_words = ceil_div<int>(all_words, word_bits);

    const std::int64_t size = RankedBits::size_for(words);
    memory_ = allocate_zeros<RankedWord>(gpu, size + (flat ? 0 : RankedBits::size_for(top_words)));
    count_ = allocate<std::int32_t>(gpu, 1);
    cells_ = {memory_.get(), words};
    cells_.total = count_.get();
    if (flat) return;
    top_ = {memory_.get() + size, top_words};
    kept_ = allocate<std::uint32_t>(gpu, words);
  }

  template <class Candidates>
  [[nodiscard]] MarkCells<Candidates> marker(const Candidates& candidates) const {
    return {candidates, kept_ ? top_ : cells_, kept_ != nullptr, view()};
  }

  template <class Candidates>
  void mark(const Candidates& candidates) const {
    run(marker(candidates));
  }

  /// The cells, still unwritten. Waits once, unless a capacity is stated.
  template <class Candidates>
  [[nodiscard]] CellSet<Cuda> count(const Candidates& candidates, std::optional<int> capacity) {
    if (kept_) {
      rank_bits(gpu_, top_, ListWords{{}, kept_.get()});
      run(MarkCells<Candidates>{candidates, cells_, false, view()});
    }
    const RowCount rows = RowCount::settle(operation_, gpu_, count_, capacity);
    const Tensor<std::int32_t, 2, Cuda> indices(gpu_, {rows.capacity, grid_.columns()});
    indices_ = indices.data();
    CellSet<Cuda> cells{grid_, rows, indices, allocate<std::uint32_t>(gpu_, rows.capacity)};
    cells.map = std::make_shared<const CellMap<Cuda>>(CellMap<Cuda>{memory_, view()});
    return cells;
  }

  template <class Then = MarkNothing>
  void write(const CellSet<Cuda>& cells, const Then& then = {}) const {
    rank_bits(gpu_, cells_,
              WriteCells<Then>{grid_, cells.rows.capacity, kept_.get(),
                               static_cast<std::uint32_t*>(cells.keys.get()), indices_, then});
  }

 private:
  [[nodiscard]] CellMapView view() const { return {top_.words, cells_.words}; }

  template <class Candidates>
  void run(const MarkCells<Candidates>& marks) const {
    launch(gpu_, mark_cells_kernel<Candidates>,
           LaunchShape{.blocks = ceil_div(rows_.capacity, RankedBits::threads),
                       .threads = RankedBits::threads},
           marks, rows_);
  }

  std::string_view operation_;
  Cuda gpu_;
  Grid grid_;
  Rows rows_;
  Buffer<RankedWord> memory_;
  Buffer<std::uint32_t> kept_;
  Buffer<std::int32_t> count_;
  RankedBits top_;
  RankedBits cells_;
  std::int32_t* indices_ = nullptr;
};

template <class Candidates>
CellSet<Cuda> map_cells(std::string_view operation, const Cuda& gpu, const Candidates& candidates,
                        Rows rows, const Grid& grid, std::optional<int> capacity) {
  CellMapper mapper(operation, gpu, grid, rows, candidates.fanout());
  mapper.mark(candidates);
  CellSet<Cuda> cells = mapper.count(candidates, capacity);
  mapper.write(cells);
  return cells;
}

}  // namespace spvox::detail
