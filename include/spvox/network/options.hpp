// What a `Network` is loaded and run with.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "spvox/core/tensor.hpp"

namespace spvox {

struct NetworkOptions {
  /// Lets each input have any grid. Otherwise it must have the file's.
  bool any_shape = false;
  /// Gives each node that finds rows its `output_bound` as a capacity, so that no pass waits.
  bool bounded = false;
  /// The capacities of such nodes by their names, in place of those bounds.
  std::map<std::string, int> capacities{};
  /// Runs the nodes whose `precision` is int8 in that, with their stored ranges. `T` is then
  /// `float` or `Half`.
  bool int8 = false;
};

/// Memory of yours for the output of this name. It may have any shape that holds enough elements.
template <class T, DevicePolicy Device>
struct NetworkTarget {
  std::string name;
  Tensor<T, 1, Device> memory;

  template <int Rank, class Other>
  NetworkTarget(std::string output, const Tensor<T, Rank, Other>& tensor)
      : name(std::move(output)), memory(tensor.template reshape<1>({tensor.size()})) {}
};

}  // namespace spvox
