// The state behind `Coordinates`: active cells, their sorted keys, and the pairs built from them.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "spvox/core/device.hpp"
#include "spvox/core/grid.hpp"
#include "spvox/core/rows.hpp"
#include "spvox/core/tensor.hpp"
#include "spvox/core/window.hpp"

namespace spvox::detail {

/// Indice pairs in the form that the convolution of `Device` reads. Each backend specialises it.
template <class Device>
struct PairTable;

template <int Dim, class Device>
struct Sites;

/// The pairs built from one set of sites so far. Threads may share it.
template <int Dim, class Device>
class PairCache {
 public:
  struct Pairs {
    std::shared_ptr<const PairTable<Device>> table;
    /// Null unless the pairs made their outputs: sites must not own themselves or their origin.
    std::shared_ptr<const Sites<Dim, Device>> output;
  };

  /// `capture` names the graph capture in progress, or is 0. Pairs built during a capture exist
  /// only while its graph runs, so nothing outside it may find them.
  template <class Build>
  Pairs find_or_build(const Window<Dim>& window, std::optional<int> capacity, std::uint64_t capture,
                      const Build& build) {
    const std::scoped_lock lock(mutex_);
    for (const Entry& entry : entries_) {
      const bool usable = entry.capture == 0 || entry.capture == capture;
      if (usable && entry.window == window && entry.capacity == capacity) return entry.pairs;
    }
    entries_.push_back({window, capacity, capture, build()});
    return entries_.back().pairs;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

 private:
  struct Entry {
    Window<Dim> window;
    std::optional<int> capacity;
    std::uint64_t capture;
    Pairs pairs;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

/// The regular convolution or pooling that made some sites, for an inverse convolution to undo. It
/// keeps nothing alive.
template <int Dim, class Device>
struct Origin {
  Window<Dim> window;
  std::weak_ptr<const Sites<Dim, Device>> input;
  std::weak_ptr<const PairTable<Device>> table;
};

/// Distinct cells of a grid. Only the cache ever changes.
template <int Dim, class Device>
struct Sites {
  Grid<Dim> grid;
  RowCount rows;
  Tensor<const std::int32_t, 2, Device> indices;  // [capacity, 1 + Dim]
  Buffer<void> keys;                              // [capacity], ascending, of the grid's key type
  Buffer<std::int32_t> order{};                   // the row of each key; null if rows are sorted
  std::optional<Origin<Dim, Device>> origin{};
  std::unique_ptr<PairCache<Dim, Device>> cache = std::make_unique<PairCache<Dim, Device>>();

  [[nodiscard]] const Device& device() const { return indices.device(); }

  template <class Key>
  [[nodiscard]] const Key* keys_as() const {
    return static_cast<const Key*>(keys.get());
  }
};

template <int Dim, class Device>
std::shared_ptr<const Sites<Dim, Device>> share(Sites<Dim, Device>&& sites) {
  return std::make_shared<const Sites<Dim, Device>>(std::move(sites));
}

/// Sorted keys, and how many of them there are.
template <class Key>
struct SortedKeys {
  Buffer<Key> keys;
  RowCount rows;
};

template <class Key, int Dim>
struct UnpackKeys {
  Grid<Dim> grid;
  Rows rows;
  const Key* keys;
  std::int32_t* indices;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    if (row < rows.count()) grid.unpack(keys[row], indices + row * (1 + Dim));
  }
};

/// One row for each key.
template <class Key, int Dim, class Device>
Sites<Dim, Device> sites_from_keys(const Device& device, const Grid<Dim>& grid,
                                   const SortedKeys<Key>& found) {
  const Rows rows = found.rows.view();
  const Tensor<std::int32_t, 2, Device> indices(device, {rows.capacity, 1 + Dim});
  for_each(device, rows.capacity,
           UnpackKeys<Key, Dim>{grid, rows, found.keys.get(), indices.data()});
  return {grid, found.rows, indices, found.keys};
}

}  // namespace spvox::detail
