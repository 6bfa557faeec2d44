// Active cells, their sorted keys, and the pairs built from them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "spvox/core/device.hpp"
#include "spvox/core/tensor.hpp"
#include "spvox/detail/cells/capture_cache.hpp"
#include "spvox/detail/cells/signed_cells.hpp"
#include "spvox/detail/cells/window.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

template <class Device>
struct CellSet;

template <class Device>
struct CachedPairs {
  std::shared_ptr<const PairTable<Device>> table;
  /// Null unless the pairs made their outputs: cells must not own themselves or their origin.
  std::shared_ptr<const CellSet<Device>> output;
};

enum class PairUse : std::uint8_t {
  /// To the cells that the window makes, or to the same ones.
  own,
  /// Those cells alone.
  cells,
  /// To the `other` cells.
  onto,
  /// Back to the `other` cells, from the outputs of their pairs.
  reversed,
};

struct PairKey {
  Window window;
  std::optional<int> capacity{};
  PairUse use = PairUse::own;
  std::weak_ptr<const void> other{};

  /// Nothing can ask for it again.
  [[nodiscard]] bool expired() const { return use >= PairUse::onto && other.expired(); }

  friend bool operator==(const PairKey& a, const PairKey& b) {
    return a.window == b.window && a.capacity == b.capacity && a.use == b.use &&
           !a.other.owner_before(b.other) && !b.other.owner_before(a.other);
  }
};

/// The pairs built from one set of cells so far.
template <class Device>
using PairCache = CaptureCache<PairKey, CachedPairs<Device>>;

/// A device that can find cells through a bitmap of their grid, with no sort and no search.
template <class Device>
concept MapsCells = requires(const Device& device) { suits_cell_map(device, 0, 0, 0); };

/// That bitmap. Such a backend specialises it.
template <class Device>
struct CellMap;

/// The regular convolution or pooling that made some cells, for an inverse convolution to undo. It
/// keeps nothing alive.
template <class Device>
struct Origin {
  Window window;
  std::weak_ptr<const CellSet<Device>> input;
  std::weak_ptr<const PairTable<Device>> table;
};

/// How rows that share cells map to the distinct ones, on which their pairs are built.
template <class Device>
struct RepeatedRows {
  std::shared_ptr<const CellSet<Device>> cells;
  Buffer<std::int32_t> cell_of_row;
  Buffer<std::int32_t> starts;  // [cells + 1]: where each cell's rows start in key order
};

/// Cells of a grid, which are distinct unless it has `repeats`. Only the cache ever changes.
template <class Device>
struct CellSet {
  Grid grid;
  RowCount rows;
  Tensor<const std::int32_t, 2, Device> indices;  // [capacity, grid.columns()]
  Buffer<void> keys;                              // [capacity], ascending, of the grid's key type
  Buffer<std::int32_t> order{};                   // the row of each key; null if rows are sorted
  std::optional<Origin<Device>> origin{};
  std::shared_ptr<const CellMap<Device>> map{};  // if they were found through one
  /// On a fitted grid, the indices as the caller numbers them.
  std::optional<Tensor<const std::int32_t, 2, Device>> placed{};
  std::optional<RepeatedRows<Device>> repeats{};
  std::shared_ptr<PairCache<Device>> cache = std::make_shared<PairCache<Device>>();

  [[nodiscard]] const Device& device() const { return indices.device(); }

  template <class Key>
  [[nodiscard]] const Key* keys_as() const {
    return static_cast<const Key*>(keys.get());
  }
};

template <class Device>
std::shared_ptr<const CellSet<Device>> share(CellSet<Device>&& cells) {
  if (cells.grid.fitted) {
    cells.placed =
        move_indices(cells.device(), cells.grid, cells.indices.data(), cells.rows.view(), false);
  }
  return std::make_shared<const CellSet<Device>>(std::move(cells));
}

/// Sorted keys, and how many of them there are.
template <class Key>
struct SortedKeys {
  Buffer<Key> keys;
  RowCount rows;
};

template <class Key>
struct UnpackKeys {
  Grid grid;
  Rows rows;
  const Key* keys;
  std::int32_t* indices;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    if (row < rows.count()) grid.unpack(keys[row], indices + row * grid.columns());
  }
};

/// One row for each key.
template <class Key, class Device>
CellSet<Device> cells_from_keys(const Device& device, const Grid& grid,
                                const SortedKeys<Key>& found) {
  const Rows rows = found.rows.view();
  const Tensor<std::int32_t, 2, Device> indices(device, {rows.capacity, grid.columns()});
  for_each(device, rows.capacity, UnpackKeys<Key>{grid, rows, found.keys.get(), indices.data()});
  return {grid, found.rows, indices, found.keys};
}

/// One row for each distinct key among the candidates of `rows`, sorted. Waits once, unless a
/// capacity is stated.
template <class Key, class Device, class Candidates>
CellSet<Device> distinct_cells(std::string_view operation, const Device& device,
                               const Candidates& candidates, Rows rows, const Grid& grid,
                               std::optional<int> capacity) {
  if constexpr (MapsCells<Device> && std::is_same_v<Key, std::uint32_t>) {
    if (suits_cell_map(device, grid.key_bits(), grid.cells(), rows.capacity))
      return map_cells(operation, device, candidates, rows, grid, capacity);
  }
  return cells_from_keys(device, grid,
                         distinct_keys<Key>(operation, device, candidates, rows, grid, capacity));
}

/// The pairs that lead from `input` to `output`, yet to be built.
template <class Device>
struct TableRequest {
  const CellSet<Device>* input;
  const CellSet<Device>* output;
  Window window;
};

inline constexpr std::uint32_t no_member = ~0U;

/// Cells, and some of the items in each.
template <class Device>
struct CellMembers {
  CellSet<Device> cells;
  Buffer<std::uint32_t> items;  // [capacity, most]: ascending, and then `no_member`
};

}  // namespace spvox::detail
