// The state behind `Coordinates`: active cells, their sorted keys, and the pairs built from them.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "spvox/core/device.hpp"
#include "spvox/core/tensor.hpp"
#include "spvox/kernel/conv_problem.hpp"
#include "spvox/kernel/rows.hpp"
#include "spvox/sparse/grid.hpp"
#include "spvox/sparse/pending_checks.hpp"
#include "spvox/sparse/window.hpp"

namespace spvox::detail {

template <int Dim, class Device>
struct CellSet;

/// The pairs built from one set of cells so far. Threads may share it.
template <int Dim, class Device>
class PairCache : public std::enable_shared_from_this<PairCache<Dim, Device>> {
 public:
  struct Pairs {
    std::shared_ptr<const PairTable<Device>> table;
    /// Null unless the pairs made their outputs: cells must not own themselves or their origin.
    std::shared_ptr<const CellSet<Dim, Device>> output;
  };

  /// Reversed pairs are kept with the outputs of the pairs that they reverse.
  struct Key {
    Window<Dim> window;
    std::optional<int> capacity{};
    bool reversed = false;

    friend bool operator==(const Key&, const Key&) = default;
  };

  /// Pairs built during a capture exist only while its graph runs, so nothing outside it may find
  /// them, and a `Graph` takes them out again.
  template <class Build>
  Pairs find_or_build(const Key& key, const Device& device, const Build& build) {
    const std::uint64_t capture = current_capture(device);
    const std::scoped_lock lock(mutex_);
    for (const Entry& entry : entries_) {
      const bool usable = entry.capture == 0 || entry.capture == capture;
      if (usable && entry.key == key) return entry.pairs;
    }
    if (GraphNotes* notes = graph_notes(device)) {
      notes->clean_ups.emplace_back([weak = this->weak_from_this(), capture] {
        if (const auto cache = weak.lock()) cache->forget(capture);
      });
    }
    entries_.push_back({key, capture, build()});
    return entries_.back().pairs;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

 private:
  struct Entry {
    Key key;
    std::uint64_t capture;
    Pairs pairs;
  };

  void forget(std::uint64_t capture) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.capture == capture; });
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

/// The regular convolution or pooling that made some cells, for an inverse convolution to undo. It
/// keeps nothing alive.
template <int Dim, class Device>
struct Origin {
  Window<Dim> window;
  std::weak_ptr<const CellSet<Dim, Device>> input;
  std::weak_ptr<const PairTable<Device>> table;
};

/// Distinct cells of a grid. Only the cache ever changes.
template <int Dim, class Device>
struct CellSet {
  Grid<Dim> grid;
  RowCount rows;
  Tensor<const std::int32_t, 2, Device> indices;  // [capacity, 1 + Dim]
  Buffer<void> keys;                              // [capacity], ascending, of the grid's key type
  Buffer<std::int32_t> order{};                   // the row of each key; null if rows are sorted
  std::optional<Origin<Dim, Device>> origin{};
  std::shared_ptr<PairCache<Dim, Device>> cache = std::make_shared<PairCache<Dim, Device>>();

  [[nodiscard]] const Device& device() const { return indices.device(); }

  template <class Key>
  [[nodiscard]] const Key* keys_as() const {
    return static_cast<const Key*>(keys.get());
  }
};

template <int Dim, class Device>
std::shared_ptr<const CellSet<Dim, Device>> share(CellSet<Dim, Device>&& cells) {
  return std::make_shared<const CellSet<Dim, Device>>(std::move(cells));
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
CellSet<Dim, Device> cells_from_keys(const Device& device, const Grid<Dim>& grid,
                                     const SortedKeys<Key>& found) {
  const Rows rows = found.rows.view();
  const Tensor<std::int32_t, 2, Device> indices(device, {rows.capacity, 1 + Dim});
  for_each(device, rows.capacity,
           UnpackKeys<Key, Dim>{grid, rows, found.keys.get(), indices.data()});
  return {grid, found.rows, indices, found.keys};
}

}  // namespace spvox::detail
