// A program with its constants on a device.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "spvox/network/program.hpp"
#include "spvox/ops/int8_filter.hpp"
#include "spvox/sparse/pair_plan.hpp"

namespace spvox::detail {

template <class T, class Device>
struct LoadedProgram {
  using Sum = Accumulator<T>;

  Device device;
  Program program;
  std::vector<std::optional<int>> capacities;  // for each of its cells
  PairPlan<3> plan{};
  std::vector<Tensor<const Sum, 1, Device>> vectors{};
  std::vector<Filter> filters{};
  /// Each has the number that it would have among the `filters`.
  std::map<int, Int8Filter<Device>> int8_filters{};

  void upload_constants(const Constants& constants) {
    const auto on_device = [&](const Constants::Values& host) {
      const auto values = within_memory(
          "Network", [&] { return std::vector<Sum>(host.values.begin(), host.values.end()); },
          host.name);
      return Tensor<const Sum, 1, Device>(
          Tensor<Sum, 1, Device>(device, {std::ssize(values)}, values));
    };
    for (const auto& vector : constants.vectors) vectors.push_back(on_device(vector));
    for (const Constants::Weight& weight : constants.filters) {
      if (weight.ranges.empty()) {
        require_within_type(weight);
        const auto packed = pack_values<T, Sum>(on_device(weight), weight.shape, weight.groups);
        filters.push_back(weight_state(packed).filter);
      } else if constexpr (goes_with_int8<T>) {
        int8_filters.emplace(
            static_cast<int>(filters.size()),
            pack_int8("Network: " + weight.name, device, filter_of(weight.shape, weight.groups),
                      weight.values, weight.ranges, weight.input_range));
        filters.emplace_back();
      }
    }
  }

 private:
  static void require_within_type(const Constants::Weight& weight) {
    for (const float value : weight.values) {
      if (std::abs(value) < 65000 || is_finite(convert<Sum>(convert<T>(value)))) continue;
      fail("Network", "the weight ", weight.name, " holds ", value,
           ", which is beyond this feature type; use float");
    }
  }
};

}  // namespace spvox::detail
