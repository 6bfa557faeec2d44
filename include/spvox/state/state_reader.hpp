// Takes tensors out of a state dict, and reports all that do not fit at once.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/state/format.hpp"

namespace spvox {

/// A state dict that does not fit its model. Each list holds full keys.
class StateDictError : public InvalidArgument {
 public:
  struct Keys {
    std::vector<std::string> missing;
    std::vector<std::string> unused;
    /// Of the wrong shape or type.
    std::vector<std::string> misshapen;
  };

  StateDictError(const std::string& message, Keys keys)
      : InvalidArgument(message), keys_(std::make_shared<const Keys>(std::move(keys))) {}

  [[nodiscard]] const Keys& keys() const noexcept { return *keys_; }

 private:
  std::shared_ptr<const Keys> keys_;  // shared, so that copying the exception cannot throw
};

namespace detail {

/// Hands a layer its tensors, and notes what does not fit.
class StateReader {
 public:
  StateReader(const StateDict& dict, WeightLayout weight_layout)
      : layout(weight_layout), dict_(dict) {}

  WeightLayout layout;
  /// Keys that start with this may stay unused.
  std::optional<std::string> ignored;

  [[nodiscard]] bool has(const std::string& key) const { return dict_.tensors.contains(key); }

  /// Null if the tensor is missing, or is no `T` of this shape.
  template <class T>
  const StoredTensor* find(const std::string& key, const std::vector<std::int64_t>& shape) {
    used_.insert(key);
    if (const auto found = dict_.tensors.find(key); found == dict_.tensors.end()) {
      faults_.missing.push_back(key);
    } else if (const StoredTensor& stored = found->second;
               stored.shape() != shape || !stored.converts_to<T>()) {
      faults_.misshapen.push_back(key);
      mismatches_.push_back(text(key, " is ", stored.type_name(), stored.shape(), " but should be ",
                                 info(data_type_of<T>()).name, shape));
    } else {
      return &stored;
    }
    return nullptr;
  }

  /// Zeros if the tensor does not fit; `finish` throws before anything can use them.
  template <class T>
  std::vector<T> take(const std::string& key, const std::vector<std::int64_t>& shape) {
    if (const StoredTensor* stored = find<T>(key, shape)) return stored->values<T>();
    return host_values<T>("load_state_dict", element_count("load_state_dict", shape));
  }

  [[nodiscard]] bool found_any() const {
    return used_.size() > faults_.missing.size() + faults_.misshapen.size();
  }

  [[nodiscard]] StateDictError::Keys faults(std::string_view prefix) const {
    StateDictError::Keys keys = faults_;
    for (const auto& [key, tensor] : dict_.tensors) {
      // spconv's `record_voxel_count` leaves the first behind, and OpenPCDet the second.
      const bool spare = (ignored && key.starts_with(*ignored)) ||
                         key.ends_with("max_num_voxels_during_training") || key == "global_step";
      if (key.starts_with(prefix) && !used_.contains(key) && !spare) keys.unused.push_back(key);
    }
    return keys;
  }

  void finish(std::string_view prefix, std::string_view operation = "load_state_dict") const {
    const StateDictError::Keys keys = faults(prefix);
    const std::string all = clause("missing", keys.missing) + clause("unused", keys.unused) +
                            clause("misshapen", mismatches_);
    if (all.empty()) return;
    throw StateDictError(
        message(operation, all, "check the model, the weight layout and the prefix"), keys);
  }

 private:
  static std::string clause(std::string_view kind, const std::vector<std::string>& items) {
    constexpr std::size_t most = 8;
    if (items.empty()) return "";
    const std::span shown(items.data(), lesser(items.size(), most));
    return text(items.size(), " ", kind, items.size() > most ? ", starting with " : " ", shown,
                "; ");
  }

  const StateDict& dict_;
  std::set<std::string> used_;
  StateDictError::Keys faults_;
  std::vector<std::string> mismatches_;
};

}  // namespace detail
}  // namespace spvox
