// The caller's memory for the outputs of one pass.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "spvox/detail/graph/program.hpp"
#include "spvox/network/options.hpp"

namespace spvox::detail {

/// Gives memory for the output at that position once its shape is known.
template <class T>
using OutputMemory = std::function<T*(int position, const std::vector<std::int64_t>& shape)>;

template <class T, class Device>
class Targets {
  using Features = Tensor<T, 2, Device>;
  using Extents = std::vector<std::int64_t>;

 public:
  Targets(const Program& program, OutputMemory<T> memory_for)
      : program_(program), memory_for_(std::move(memory_for)) {}

  void add(Operands<Device>& operands, const NetworkTarget<T, Device>& target) {
    const auto named = [&](const auto& output) { return output.first == target.name; };
    const auto found = std::ranges::find_if(program_.outputs, named);
    if (found == program_.outputs.end() || !targets_.emplace(found->second, target).second) {
      fail("Network", "'", target.name,
           "' is no output, or has two targets; name each output once");
    }
    // As one column, it may have any length and any address.
    const std::int64_t size = target.memory.size();
    operands.write("a target is", target.memory.template reshape<2>({size, 1}), {size, 1});
  }

  /// Where a step writes its value, which may be a dense `map`. Kernels take whole runs, and so no
  /// odd address.
  [[nodiscard]] Features allocate(const Device& device, int value, const Shape<2>& shape,
                                  const Extents& map = {}) const {
    const std::optional<Features> target = find(device, value, shape, map);
    const bool aligned =
        target && reinterpret_cast<std::uintptr_t>(target->data()) % run_bytes == 0;
    return aligned ? *target : Features(device, shape);
  }

  /// Copies a value to its target, unless its step wrote it there.
  void deliver(const Device& device, int value, const Features& features) const {
    const Features target = final_place(device, value, features);
    if (target.data() == features.data()) return;
    copy_bytes(device, target.data(), device, features.data(), features.size() * sizeof(T));
  }

  [[nodiscard]] Features final_place(const Device& device, int value,
                                     const Features& features) const {
    return find(device, value, features.shape(), {}).value_or(features);
  }

 private:
  [[nodiscard]] std::optional<Features> find(const Device& device, int value, const Shape<2>& shape,
                                             const Extents& map) const {
    const std::int64_t size = shape[0] * shape[1];
    for (int i = 0; memory_for_ && i < std::ssize(program_.outputs); ++i) {
      const auto& [name, own] = program_.outputs[i];
      if (own != value || targets_.contains(value)) continue;
      T* memory = memory_for_(i, map.empty() ? Extents{shape[0], shape[1]} : map);
      targets_.try_emplace(value, name, Tensor<T, 1, Device>::borrow(device, {size}, memory));
    }
    const auto found = targets_.find(value);
    if (found == targets_.end()) return std::nullopt;
    const auto& [name, memory] = found->second;
    if (memory.size() < size) {
      fail("Network", "the target of '", name, "' has ", memory.size(), " elements but the output ",
           size, "; give it room for them");
    }
    return memory.slice(0, size).template reshape<2>(shape);
  }

  const Program& program_;
  OutputMemory<T> memory_for_;
  mutable std::map<int, NetworkTarget<T, Device>> targets_;  // by their values
};

}  // namespace spvox::detail
