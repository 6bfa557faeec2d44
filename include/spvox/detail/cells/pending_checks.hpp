// What kernels found wrong on the way to a result, kept on the device until the caller asks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/core/error.hpp"
#include "spvox/detail/cells/grid.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

struct PendingCheck {
  Buffer<std::int32_t> words;
  int size;
  /// Throws if a copy of the words on the host tells of a fault.
  std::function<void(const std::int32_t*)> raise;
};

/// An immutable list in the order of the operations. It is null unless one of them did not wait.
class PendingChecks {
 public:
  PendingChecks() = default;
  explicit PendingChecks(const PendingCheck& check) : PendingChecks(std::vector{check}) {}

  /// `earlier`, and then those of this list that it lacks.
  [[nodiscard]] PendingChecks after(const PendingChecks& earlier) const {
    if (!list_ || !earlier.list_ || list_ == earlier.list_) return list_ ? *this : earlier;
    std::vector<PendingCheck> both = earlier.list_->checks;
    for (const PendingCheck& own : list_->checks) {
      if (std::ranges::count(both, own.words, &PendingCheck::words) == 0) both.push_back(own);
    }
    return PendingChecks(std::move(both));
  }

  template <class Target, class Device>
  [[nodiscard]] PendingChecks to(const Target& target, const Device& device) const {
    if (!list_) return {};
    std::vector<PendingCheck> copy = list_->checks;
    for (auto& check : copy) check.words = copy_to(target, device, check.words.get(), check.size);
    return PendingChecks(std::move(copy));
  }

  /// Gathers all words on the device, so that it waits once however many checks there are.
  template <class Device>
  void raise_first(const Device& device) const {
    if (!list_) return;
    require_no_capture("check", device, "call it after the graph has run");
    std::size_t total = 0;
    for (const PendingCheck& check : list_->checks) total += check.size;
    std::vector<std::int32_t> words(total);

    const std::scoped_lock lock(list_->mutex);
    if (!list_->gathered) list_->gathered = allocate<std::int32_t>(device, std::ssize(words));
    std::int32_t* next = list_->gathered.get();
    for (const PendingCheck& check : list_->checks) {
      copy_bytes(device, next, device, check.words.get(), check.size * sizeof *next);
      next += check.size;
    }
    download(device, words.data(), list_->gathered.get(), total * sizeof *next);
    next = words.data();
    for (const PendingCheck& check : list_->checks)
      check.raise(std::exchange(next, next + check.size));
  }

 private:
  struct List {
    std::vector<PendingCheck> checks;
    /// Kept, so that checking the replays of a graph allocates nothing.
    Buffer<std::int32_t> gathered;
    std::mutex mutex;
  };

  explicit PendingChecks(std::vector<PendingCheck> checks) : list_(std::make_shared<List>()) {
    list_->checks = std::move(checks);
  }

  std::shared_ptr<List> list_;
};

/// What operations leave with the `Graph` that is capturing them.
struct GraphNotes {
  /// Those of results that have no coordinates to carry them.
  PendingChecks checks;
  /// To be called before the capture ends.
  std::vector<std::function<void()>> clean_ups;
};

/// Waits and throws what `check` finds. In a `Graph` it leaves that to `Graph::check`.
template <class Device>
void raise_or_defer(std::string_view operation, const Device& device, const PendingCheck& check) {
  if (GraphNotes* notes = graph_notes(device)) {
    notes->checks = PendingChecks(check).after(notes->checks);
    return;
  }
  require_no_capture(operation, device, "capture it with spvox::Graph, whose check() reports it");
  std::vector<std::int32_t> words(check.size);
  download(device, words.data(), check.words.get(), words.size() * sizeof(std::int32_t));
  check.raise(words.data());
}

/// That of an operation which found `rows`, if it stated a capacity.
inline PendingChecks capacity_check(std::string_view operation, const Grid& grid,
                                    const RowCount& rows) {
  if (!rows.device_count) return {};
  return PendingChecks(
      {rows.device_count, 1,
       [grid, name = std::string(operation), capacity = rows.capacity](const std::int32_t* needed) {
         if (*needed <= capacity) return;
         throw CapacityError(
             message(name, "found ", *needed, " rows on the grid ", grid.shape,
                     " but the capacity is ", capacity, "; raise it to at least ", *needed),
             *needed);
       }});
}

/// That of the caller's own count of `what`.
inline PendingChecks count_check(std::string_view operation, std::string_view what,
                                 const RowCount& rows) {
  if (!rows.device_count) return {};
  return PendingChecks(
      {rows.device_count, 1, [=, capacity = rows.capacity](const std::int32_t* count) {
         if (*count < 0)
           fail(operation, "the count of ", what, " must be at least 0, got ", *count);
         if (*count <= capacity) return;
         throw CapacityError(message(operation, "the count is ", *count, " but the tensor holds ",
                                     capacity, " ", what, "; make it hold at least ", *count),
                             *count);
       }});
}

}  // namespace spvox::detail
