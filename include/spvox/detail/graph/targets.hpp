// The caller's memory for the outputs of one pass.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

#include "spvox/detail/graph/program.hpp"
#include "spvox/network/options.hpp"

namespace spvox::detail {

template <class T, class Device>
class Targets {
  using Features = Tensor<T, 2, Device>;

 public:
  void add(const Program& program, Operands<Device>& operands,
           const NetworkTarget<T, Device>& target) {
    const auto named = [&](const auto& output) { return output.first == target.name; };
    const auto found = std::ranges::find_if(program.outputs, named);
    if (found == program.outputs.end() || !targets_.emplace(found->second, target).second) {
      fail("Network", "'", target.name,
           "' is no output, or has two targets; name each output once");
    }
    // As one column, it may have any length and any address.
    const std::int64_t size = target.memory.size();
    operands.write("a target is", target.memory.template reshape<2>({size, 1}), {size, 1});
  }

  /// Where a step writes its value. Kernels take whole runs, and so no odd address.
  [[nodiscard]] Features allocate(const Device& device, int value, const Shape<2>& shape) const {
    const std::optional<Features> target = find(value, shape);
    const bool aligned =
        target && reinterpret_cast<std::uintptr_t>(target->data()) % run_bytes == 0;
    return aligned ? *target : Features(device, shape);
  }

  /// Copies a value to its target, unless its step wrote it there.
  void deliver(const Device& device, int value, const Features& features) const {
    const Features target = final_place(value, features);
    if (target.data() == features.data()) return;
    copy_bytes(device, target.data(), device, features.data(), features.size() * sizeof(T));
  }

  [[nodiscard]] Features final_place(int value, const Features& features) const {
    return find(value, features.shape()).value_or(features);
  }

 private:
  [[nodiscard]] std::optional<Features> find(int value, const Shape<2>& shape) const {
    const auto found = targets_.find(value);
    if (found == targets_.end()) return std::nullopt;
    const auto& [name, memory] = found->second;
    const std::int64_t size = shape[0] * shape[1];
    if (memory.size() < size) {
      fail("Network", "the target of '", name, "' has ", memory.size(), " elements but the output ",
           size, "; give it room for them");
    }
    return memory.slice(0, size).template reshape<2>(shape);
  }

  std::map<int, NetworkTarget<T, Device>> targets_;  // by their values
};

}  // namespace spvox::detail
