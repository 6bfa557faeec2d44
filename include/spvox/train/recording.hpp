// What a `Tape` shares with the tensors that it tracks.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "spvox/nn/batch_norm.hpp"
#include "spvox/train/parameters.hpp"

namespace spvox {

struct TapeOptions {
  /// Batch norms use each batch's statistics, and update their running ones. Without it they are
  /// frozen, as in inference, though their weights still get gradients.
  bool batch_statistics = true;
  /// Without it nothing is kept for a backward pass, as suits a teacher.
  bool gradients = true;
  /// For the masks of `Dropout` layers, which run only with `batch_statistics`. Give each step its
  /// own.
  std::optional<std::uint64_t> seed{};
};

namespace detail {

/// The gradients of a weight and of a bias, in one launch.
template <class Sum>
struct AddInto {
  struct Term {
    const Sum* values = nullptr;
    Sum* sum = nullptr;
    std::int64_t size = 0;
  };

  Term weight;
  Term bias;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < weight.size) weight.sum[i] += weight.values[i];
    if (i < bias.size) bias.sum[i] += bias.values[i];
  }
};

/// Layers are values, and a pass may call a copy of one. So a parameter is known by its address,
/// which copies share.
template <class Sum, class Device>
class Recording {
 public:
  using Step = std::function<void(Recording&)>;

  template <class Model>
  Recording(const Device& on, Model& model, const TapeOptions& chosen)
      : device(on),
        options(chosen),
        index(std::make_shared<const ParameterIndex>(ParameterIndex::of<Sum>("Tape", on, model))) {
    static_assert(!std::is_const_v<Model>, "spvox: a tape needs a model that it can change");
    for_each_distinct_layer(model,
                            [&](const std::string& prefix, auto& layer) { enlist(prefix, layer); });
  }

  Device device;
  TapeOptions options;
  std::shared_ptr<const ParameterIndex> index;

  /// The keys of the parameters that got a gradient.
  std::set<std::string> reached;

  [[nodiscard]] bool played() const { return played_; }

  void require_open() const {
    if (closed_)
      fail("Tape", "this tape has been played or destroyed; make a new one for each pass");
  }

  template <class Layer>
  void require_member(const Layer& layer) const {
    if (!parameters_.contains(layer.weight().data())) {
      fail("Tape", "a layer with a weight of shape ", layer.weight().shape(),
           " is not in the tape's model, or has changed since the tape was made; name it in "
           "for_each_member");
    }
  }

  /// The model's own batch norm, of which `layer` may be a copy.
  template <class T>
  [[nodiscard]] BatchNorm1d<T, Device>& member(const BatchNorm1d<T, Device>& layer) const {
    require_member(layer);
    return *static_cast<BatchNorm1d<T, Device>*>(parameters_.at(layer.weight().data()).layer);
  }

  [[nodiscard]] std::uint64_t next_seed() {
    if (!options.seed)
      fail("Dropout", "the tape has no seed; give it one, such as the step's number");
    return random_bits(*options.seed, seeds_++);
  }

  void push(Step step) { steps_.push_back(std::move(step)); }

  /// Calls `seed()`, then the steps backwards. Each lets go of its activations as it ends.
  template <class Seed>
  Tensor<Sum, 1, Device> play(const Seed& seed) {
    closed_ = true;  // a pass that failed halfway must not be played again
    seed();
    auto gradients = Tensor<Sum, 1, Device>::zeros(device, {index->size()});
    gradients_ = gradients.data();
    for (; !steps_.empty(); steps_.pop_back()) steps_.back()(*this);
    played_ = true;
    return gradients;
  }

  /// For steps. A tensor that is no parameter, such as a fixed weight, gets nothing.
  template <int Rank>
  void add(const Tensor<const Sum, Rank, Device>& weight,
           const Tensor<Sum, Rank, Device>& of_weight,
           const std::optional<Tensor<const Sum, 1, Device>>& bias = {},
           const std::optional<Tensor<Sum, 1, Device>>& of_bias = {}) {
    Operands<Device> operands("Tape::backward", device);
    const auto term = [&](const Sum* parameter, const auto& gradient) ->
        typename AddInto<Sum>::Term {
          const auto found = parameters_.find(parameter);
          if (found == parameters_.end()) return {};
          const std::string& key = found->second.key;
          operands.add("a gradient is", gradient.device());
          reached.insert(key);
          return {gradient.data(), gradients_ + index->entries().at(key).offset, gradient.size()};
        };
    AddInto<Sum> both{term(weight.data(), of_weight), {}};
    if (bias && of_bias) both.bias = term(bias->data(), *of_bias);
    run_each(device, greater(both.weight.size, both.bias.size), both);
  }

  void close() noexcept {
    closed_ = true;
    steps_.clear();
    parameters_.clear();
  }

 private:
  struct Parameter {
    Tensor<const Sum, 1, Device> values;  // held, so that no other tensor gets its address
    std::string key;
    void* layer;
  };

  template <class Layer>
  void enlist(const std::string& prefix, Layer& layer) {
    // Two members that began as copies of one layer train apart, as they load apart.
    bool shares = false;
    for_each_parameter<Sum, Device>(layer, prefix,
                                    [&](const std::string& /*key*/, const auto& values) {
                                      shares |= parameters_.contains(values.data());
                                    });
    if (shares) layer = layer.to(layer.device());
    for_each_parameter<Sum, Device>(layer, prefix, [&](const std::string& key, const auto& values) {
      parameters_.emplace(values.data(),
                          Parameter{values.template reshape<1>({values.size()}), key, &layer});
    });
  }

  std::map<const void*, Parameter> parameters_;
  std::vector<Step> steps_;
  Sum* gradients_ = nullptr;
  std::uint64_t seeds_ = 0;
  bool closed_ = false;
  bool played_ = false;
};

}  // namespace detail
}  // namespace spvox
