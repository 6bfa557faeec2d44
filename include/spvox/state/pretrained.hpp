// Loads a model from a checkpoint as another project saved it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/state/model_state.hpp"

namespace spvox {

struct PretrainedOptions {
  /// By default the one that the file records, or else the one that its shapes allow.
  std::optional<WeightLayout> layout{};
  /// Where the model's keys are. By default, where the file has most of them.
  std::optional<std::string> prefix{};
  /// Without it, a tensor that is missing or misshapen keeps its values, and one that is unused is
  /// no error.
  bool strict = true;
};

/// What `load_pretrained` found. Keys are the file's.
struct LoadReport {
  std::string prefix;
  WeightLayout layout;
  /// What a strict load would have thrown.
  StateDictError::Keys left;
  /// The biases of a model that was saved without them. They are now zero.
  std::vector<std::string> zeroed;
};

namespace detail {

/// The names that another project gives a model's modules.
class Renaming {
 public:
  void add(const std::string& ours, const std::string& theirs) {
    modules_.emplace_back(ours + ".", theirs + ".");
  }

  [[nodiscard]] std::string operator()(const std::string& key) const {
    for (const auto& [ours, theirs] : modules_) {
      if (key.starts_with(ours)) return theirs + key.substr(ours.size());
    }
    return key;
  }

 private:
  std::vector<std::pair<std::string, std::string>> modules_;
};

/// A model may specialise this with `renamings()`, and with `may_lack(key)` for biases that some
/// projects leave out, and with a prefix that is `unused`.
template <class Model>
struct SavedKeys {};

/// A function of its own: in a generic lambda, nvcc 12.2 also compiles the branch not taken.
template <class Model>
bool may_lack([[maybe_unused]] const std::string& key) {
  if constexpr (requires { SavedKeys<Model>::may_lack(key); }) {
    return SavedKeys<Model>::may_lack(key);
  } else {
    return false;
  }
}

/// A tensor of the model.
struct Wanted {
  std::string path;
  Member member;
  std::vector<std::int64_t> shape;
  bool may_lack = false;
  /// In some layout: the model's own key, and the file's.
  std::string key{};
  std::string saved_key{};
};

/// The file, as one layout reads it.
struct Reading {
  WeightLayout layout;
  std::vector<Wanted> wanted;
  /// Those under which the file has the most of the keys.
  std::vector<std::string> prefixes{};
  /// The tensors that have their shape, and then those that are there at all.
  std::pair<int, int> score{};
};

/// How many of `keys` the file has under each prefix.
inline std::map<std::string, int> keys_by_prefix(const StateDict& dict,
                                                 const std::set<std::string, std::less<>>& keys) {
  std::map<std::string, int> found;
  for (const auto& [key, tensor] : dict.tensors) {
    for (std::size_t start = 0; start < key.size(); ++start) {
      if (start > 0 && key[start - 1] != '.') continue;
      if (keys.contains(std::string_view(key).substr(start))) ++found[key.substr(0, start)];
    }
  }
  return found;
}

/// Gives each tensor its `saved_key`, by the names and the prefix that find the most.
inline void locate_keys(Reading& reading, const StateDict& dict,
                        const std::vector<Renaming>& renamings,
                        const std::optional<std::string>& given) {
  std::vector<Wanted>& wanted = reading.wanted;
  std::vector<std::string>& prefixes = reading.prefixes;
  for (Wanted& tensor : wanted) tensor.key = tensor.member.key(tensor.path, reading.layout);
  const Renaming* best = renamings.data();
  int most = 0;
  for (const Renaming& rename : renamings) {
    std::set<std::string, std::less<>> keys;
    for (const Wanted& tensor : wanted) keys.insert(rename(tensor.key));
    for (const auto& [prefix, count] : keys_by_prefix(dict, keys)) {
      if (count < most || (given && prefix != dotted(*given))) continue;
      if (std::exchange(most, count) < count) {
        prefixes.clear();
        best = &rename;
      }
      if (std::ranges::count(prefixes, prefix) == 0) prefixes.push_back(prefix);
    }
  }
  if (prefixes.empty()) prefixes.push_back(dotted(given.value_or("")));
  for (Wanted& tensor : wanted) {
    tensor.saved_key = prefixes[0] + (*best)(tensor.key);
    const auto saved = dict.tensors.find(tensor.saved_key);
    if (saved == dict.tensors.end()) continue;
    reading.score.first +=
        saved->second.shape() == tensor.member.stored(reading.layout, tensor.shape).shape();
    ++reading.score.second;
  }
}

/// Throws unless all `readings` that score as `best` does take the same values.
inline void require_one_reading(std::string_view operation, const Reading& best,
                                const std::vector<Reading>& readings, const StateDict& dict) {
  for (const Reading& other : readings) {
    for (const Wanted& tensor : best.wanted) {
      if (other.score != best.score || !dict.tensors.contains(tensor.saved_key) ||
          tensor.member.stored(best.layout, tensor.shape)
              .reads_as(tensor.member.stored(other.layout, tensor.shape)))
        continue;
      fail(operation, "the shapes fit both ", name(best.layout), " and ", name(other.layout),
           ", which read ", tensor.saved_key, " differently; name the layout that it was saved in");
    }
  }
}

/// Replaces the tensors of `state`, which is the model's own, by those that fit.
inline void take_saved(const std::vector<Wanted>& wanted, StateReader& reader, StateDict& state,
                       LoadReport& report) {
  const bool lacks_biases = std::ranges::none_of(wanted, [&](const Wanted& tensor) {
    return tensor.may_lack && reader.has(tensor.saved_key);
  });
  bool new_weight = false;  // of the layer at hand, whose range comes last
  for (const Wanted& tensor : wanted) {
    if (tensor.member.name == input_range_key) {  // it belongs to the weight that it came with
      if (!new_weight) continue;
      state.tensors.erase(tensor.key);
      if (const auto* range =
              reader.has(tensor.saved_key) ? reader.find<float>(tensor.saved_key, {}) : nullptr)
        state.tensors.emplace(tensor.key, *range);
      continue;
    }
    StoredTensor& own = state.tensors.at(tensor.key);
    const StoredTensor* saved = nullptr;
    if (tensor.may_lack && lacks_biases) {
      own = {own.shape(), std::vector<float>(own.shape()[0])};
      report.zeroed.push_back(tensor.saved_key);
    } else if (tensor.member.role != Role::counter) {
      saved = reader.find<float>(tensor.saved_key, own.shape());
    } else if (reader.has(tensor.saved_key)) {
      saved = reader.find<std::int64_t>(tensor.saved_key, own.shape());
    }
    if (saved) own = *saved;
    if (tensor.member.name == "weight") new_weight = saved != nullptr;
  }
}

}  // namespace detail

/// As `load_state_dict`, for the checkpoint of a whole detector or segmenter. It finds the model's
/// keys in it, and for the built-in models also those of OpenPCDet, mmdetection3d and CenterPoint.
///
/// Throws `StateDictError` as `options.strict` says, and always if no tensor fits. Throws
/// `InvalidArgument` if two prefixes or two layouts fit alike. On any error the model is unchanged.
template <class Model>
LoadReport load_pretrained(Model& model, const StateDict& checkpoint,
                           const PretrainedOptions& options = {}) {
  using Saved = detail::SavedKeys<Model>;
  constexpr std::string_view name = "load_pretrained";
  std::vector<detail::Wanted> wanted;
  detail::for_each_layer(model, "", [&](const std::string& path, auto& layer) {
    detail::Stateful::for_each_tensor(layer, [&](detail::Member member, const auto& held) {
      wanted.push_back({path, member, {held.shape().begin(), held.shape().end()}});
      wanted.back().may_lack = detail::may_lack<Model>(member.key(path));
    });
    if constexpr (detail::HasInputRange<std::remove_cvref_t<decltype(layer)>>)
      wanted.push_back({path, {detail::input_range_key, detail::Role::counter}, {1}});
  });
  std::vector<detail::Renaming> renamings(1);
  if constexpr (requires { Saved::renamings(); }) {
    for (const auto& renaming : Saved::renamings()) renamings.push_back(renaming);
  }

  const auto known = detail::agreed_layout(name, checkpoint, options.layout);
  std::vector<detail::Reading> readings;
  for (const WeightLayout layout :
       known ? std::vector{*known}
             : std::vector(detail::weight_layouts.begin(), detail::weight_layouts.end())) {
    readings.push_back({layout, wanted});
    detail::locate_keys(readings.back(), checkpoint, renamings, options.prefix);
  }
  const detail::Reading& best = *std::ranges::max_element(readings, {}, &detail::Reading::score);
  const std::string& prefix = best.prefixes[0];
  if (best.prefixes.size() > 1) {
    detail::fail(name, "the checkpoint holds the model under both '", prefix, "' and '",
                 best.prefixes[1], "'; name one as the prefix");
  }

  LoadReport report{prefix, best.layout, {}, {}};
  StateDict state = state_dict(model, report.layout);
  detail::StateReader reader(checkpoint, report.layout);
  if constexpr (requires { Saved::unused; }) reader.ignored = prefix + Saved::unused;
  detail::take_saved(best.wanted, reader, state, report);
  report.left = reader.faults(prefix);
  if (options.strict || !reader.found_any()) reader.finish(prefix, name);
  detail::require_one_reading(name, best, readings, checkpoint);
  load_state_dict(model, state, report.layout);
  return report;
}

}  // namespace spvox
