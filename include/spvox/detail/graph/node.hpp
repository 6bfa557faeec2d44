// Reads the attributes and the initializers of one node, with errors that name it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/detail/graph/onnx_model.hpp"
#include "spvox/detail/graph/program.hpp"
#include "spvox/detail/ops/int8_filter.hpp"
#include "spvox/detail/readers/file.hpp"
#include "spvox/state/state_dict.hpp"

namespace spvox::detail {

class Node {
 public:
  Node(const std::string& file, const OnnxNode& node)
      : saved(node),
        name(printable(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name,
                       200)),
        label(text("Network: ", file, ", node '", name, "' (", printable(node.type), ")")) {}

  const OnnxNode& saved;
  std::string name;
  /// In the place of an operation's name, for `fail`.
  std::string label;

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail(label, parts...);
  }

  /// Optional inputs that were left out count for nothing.
  [[nodiscard]] std::size_t input_count() const {
    std::size_t count = saved.inputs.size();
    while (count > 0 && saved.inputs[count - 1].empty()) --count;
    return count;
  }

  [[nodiscard]] bool has(std::string_view key) const { return saved.attributes.contains(key); }

  /// A short list.
  [[nodiscard]] std::vector<std::int64_t> integers(std::string_view key) const {
    const auto& values = attribute(key).integers;
    if (values.empty() || values.size() > DenseView::max_rank)
      reject(key, " must be 1 to ", DenseView::max_rank, " integers, got ", values.size());
    return values;
  }

  /// `count` values from `least` on. If the attribute is absent, each is `otherwise`.
  [[nodiscard]] std::vector<int> sizes(std::string_view key, std::size_t count, int least,
                                       std::optional<int> otherwise = {}) const {
    if (otherwise && !has(key)) return std::vector(count, *otherwise);
    const auto& values = attribute(key).integers;
    if (values.size() != count) reject(key, " must have ", count, " integers, got ", values.size());
    for (const std::int64_t value : values) {
      if (value < least || value > max_rows)
        reject(key, " must be ", least, " to ", max_rows, ", got ", value);
    }
    return {values.begin(), values.end()};
  }

  /// One for each of `dimensions`.
  [[nodiscard]] Axes axes(std::string_view key, int dimensions, int least,
                          std::optional<int> otherwise = {}) const {
    return Axes(sizes(key, dimensions, least, otherwise));
  }

  [[nodiscard]] int integer(std::string_view key, int least, int otherwise) const {
    return sizes(key, 1, least, otherwise)[0];
  }

  [[nodiscard]] bool flag(std::string_view key) const { return integer(key, 0, 0) != 0; }

  [[nodiscard]] float real(std::string_view key, float otherwise) const {
    if (!has(key)) return otherwise;
    const auto& values = attribute(key).reals;
    if (values.size() != 1 || !is_finite(values[0])) reject(key, " must be one finite float");
    return values[0];
  }

  [[nodiscard]] std::vector<float> ranges(std::string_view key, std::size_t count) const {
    const auto& values = attribute(key).reals;
    if (values.size() != count) reject(key, " must have ", count, " floats, got ", values.size());
    for (const float value : values) checked_range(label, key, value);
    return values;
  }

  [[nodiscard]] std::string words(std::string_view key) const {
    return has(key) ? attribute(key).words : "";
  }

  /// The position of the attribute among `choices`; 0 if it is absent or empty.
  [[nodiscard]] int choice(std::string_view key,
                           std::initializer_list<std::string_view> choices) const {
    const std::string given = words(key);
    const auto* found = given.empty() ? choices.begin() : std::ranges::find(choices, given);
    if (found == choices.end()) reject(key, " must be one of ", choices, ", got ", excerpt(given));
    return static_cast<int>(found - choices.begin());
  }

  void allow_only(std::string_view key, std::string_view usual) const {
    static_cast<void>(choice(key, {usual}));
  }

  /// An attribute that only repeats what the graph says.
  void confirm(std::string_view key, const Axes& actual) const {
    if (!has(key)) return;
    if (const auto stated = axes(key, actual.size(), 0); stated != actual)
      reject(key, " is ", stated, " but its inputs give ", actual);
  }

  void confirm(std::string_view key, int actual) const { confirm(key, Axes::repeat(1, actual)); }

  /// The initializer that is input `position`.
  [[nodiscard]] const OnnxTensor& constant(const OnnxModel& model, std::size_t position) const {
    const auto found = model.constants.find(saved.inputs[position]);
    if (found == model.constants.end())
      reject("its input ", excerpt(saved.inputs[position]), " must be an initializer");
    const OnnxTensor& tensor = found->second;
    const std::string shown = excerpt(found->first);
    if (tensor.external) reject(shown, " lies in another file; save the model as one file");
    if (tensor.type != float32 && tensor.type != float16)
      reject(shown, " has the data type ", tensor.type, "; save it as FLOAT or FLOAT16");
    if (tensor.shape.size() > DenseView::max_rank)
      reject(shown, " has ", tensor.shape.size(), " axes");
    const std::int64_t bytes =
        element_count(label, tensor.shape) * (tensor.type == float32 ? 4 : 2);
    if (bytes != std::ssize(tensor.bytes)) {
      reject(shown, " has ", tensor.bytes.size(), " bytes, but its shape ", tensor.shape, " takes ",
             bytes);
    }
    return tensor;
  }

  [[nodiscard]] Constants::Values values(const OnnxModel& model, std::size_t position) const {
    const OnnxTensor& tensor = constant(model, position);
    const auto bytes = std::as_bytes(std::span(tensor.bytes));
    const StoredTensor stored(tensor.type == float32 ? DataType::f32 : DataType::f16, tensor.shape,
                              {bytes.begin(), bytes.end()});
    Constants::Values read{excerpt(saved.inputs[position]), tensor.shape, stored.values<float>()};
    if (!std::ranges::all_of(read.values, [](float value) { return is_finite(value); }))
      reject(read.name, " holds a value that is not finite; export the model again");
    return read;
  }

 private:
  static constexpr int float32 = 1;
  static constexpr int float16 = 10;

  [[nodiscard]] const OnnxAttribute& attribute(std::string_view key) const {
    const auto found = saved.attributes.find(key);
    if (found == saved.attributes.end()) reject("it lacks the attribute ", key);
    return found->second;
  }
};

inline Reduction read_reduction(const Node& node) {
  return static_cast<Reduction>(node.choice("mode", {"max", "clamped_max", "mean", "sum"}));
}

/// The nodes in the order of the file, but each after those that it reads.
inline std::vector<const Node*> running_order(const std::vector<Node>& nodes) {
  std::map<std::string_view, std::size_t> makers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const auto& outputs = nodes[i].saved.outputs;
    if (outputs.size() != 1) nodes[i].reject("it must have one output, got ", outputs.size());
    if (!makers.emplace(outputs[0], i).second)
      nodes[i].reject("an earlier node writes its output ", excerpt(outputs[0]), " too");
  }

  enum class Mark : std::uint8_t { unseen, open, done };
  std::vector<Mark> marks(nodes.size());
  std::vector<const Node*> order;
  std::vector<std::pair<std::size_t, std::size_t>> path;  // a node, and its next input
  const auto enter = [&](std::size_t node) {
    if (marks[node] == Mark::open) nodes[node].reject("it is in a cycle, and reads its own output");
    if (marks[node] == Mark::done) return;
    marks[node] = Mark::open;
    path.emplace_back(node, 0);
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    for (enter(first); !path.empty();) {
      const std::size_t node = path.back().first;
      if (path.back().second == nodes[node].input_count()) {
        marks[node] = Mark::done;
        order.push_back(&nodes[node]);
        path.pop_back();
      } else if (const auto maker = makers.find(nodes[node].saved.inputs[path.back().second++]);
                 maker != makers.end()) {
        enter(maker->second);
      }
    }
  }
  return order;
}

}  // namespace spvox::detail
