// Keeps what was built on a device for later use, with regard to graph capture.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "spvox/detail/cells/pending_checks.hpp"

namespace spvox::detail {

/// What is built during a capture exists only while its graph runs, so nothing outside it may find
/// that, and a `Graph` takes it out again. Threads may share a cache, which a `shared_ptr` must
/// own.
template <class KeyType, class ValueType>
class CaptureCache : public std::enable_shared_from_this<CaptureCache<KeyType, ValueType>> {
 public:
  using Key = KeyType;
  using Value = ValueType;

  template <class Device>
  std::optional<Value> find(const Key& key, const Device& device) {
    const std::uint64_t capture = current_capture(device);
    const std::scoped_lock lock(mutex_);
    const Value* found = usable(key, capture);
    return found ? std::optional(*found) : std::nullopt;
  }

  template <class Device, class Build>
  Value find_or_build(const Key& key, const Device& device, const Build& build) {
    const std::uint64_t capture = current_capture(device);
    const std::scoped_lock lock(mutex_);
    if (const Value* found = usable(key, capture)) return *found;
    if (GraphNotes* notes = graph_notes(device)) {
      notes->clean_ups.emplace_back([weak = this->weak_from_this(), capture] {
        if (const auto cache = weak.lock()) cache->forget(capture);
      });
    }
    if constexpr (requires { key.expired(); }) {
      if (capture == 0)
        std::erase_if(entries_,
                      [](const Entry& entry) { return entry.capture == 0 && entry.key.expired(); });
    }
    entries_.push_back({key, capture, build()});
    return entries_.back().value;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

 private:
  struct Entry {
    Key key;
    std::uint64_t capture;
    Value value;
  };

  [[nodiscard]] const Value* usable(const Key& key, std::uint64_t capture) const {
    for (const Entry& entry : entries_) {
      if ((entry.capture == 0 || entry.capture == capture) && entry.key == key) return &entry.value;
    }
    return nullptr;
  }

  void forget(std::uint64_t capture) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.capture == capture; });
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace spvox::detail
