// Keeps what each layer of a pass took and gave, to compare with another implementation.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "spvox/ops/feature_rows.hpp"
#include "spvox/state/state_dict.hpp"

namespace spvox {

/// An observer for one pass of a model: `model(x, dump)`. A model of your own calls it after each
/// layer. It waits for every tensor and keeps it, so it is for finding faults, not for speed.
/// docs/files.md gives the format.
class LayerDump {
 public:
  template <class Layer, FeatureRows Input, FeatureRows Output>
  void operator()(const std::string& key, const Layer& /*layer*/, const Input& input,
                  const Output& output) {
    if (dict_.metadata.contains(key + ".input")) {
      detail::fail("LayerDump", "it already has the layer '", key,
                   "'; use a new dump for each pass, and a key of its own for each layer");
    }
    const auto earlier = kept_.find(detail::matrix_of(input).data());
    const bool known = earlier != kept_.end() && detail::matrix_of(input).size() > 0;
    const std::string source = known ? earlier->second.name : key + ".input";
    if (!known) add(source, input);
    add(key, output);
    dict_.metadata[key + ".input"] = source;
    std::string& layers = dict_.metadata["layers"];
    layers += (layers.empty() ? "" : ",") + key;
  }

  /// For `io::write_safetensors`.
  [[nodiscard]] const StateDict& dict() const { return dict_; }

 private:
  struct Kept {
    std::string name;
    std::shared_ptr<const void> tensor;  // so that no later one gets its address
  };

  template <class T, int Dim, class Device>
  void add(const std::string& name, const SparseTensor<T, Dim, Device>& x) {
    const std::int64_t rows = x.rows();
    dict_.tensors.insert_or_assign(name + ".indices", x.indices().slice(0, rows));
    add(name, x.features().slice(0, rows));
  }

  template <class T, class Device>
  void add(const std::string& name, const Tensor<T, 2, Device>& rows) {
    dict_.tensors.insert_or_assign(name + ".features", rows);
    kept_[rows.data()] = {name, std::make_shared<Tensor<T, 2, Device>>(rows)};
  }

  StateDict dict_{.metadata = {{"format", "spvox-layers"}, {"format_version", "1"}}};
  std::map<const void*, Kept> kept_;
};

}  // namespace spvox
