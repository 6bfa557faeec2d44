// Loads the network and runs it, on either device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <spvox/network.hpp>
#include <string>
#include <vector>

#include "common/stopwatch.hpp"
#include "input.hpp"

namespace infer {

struct Job {
  Arguments arguments;
  spvox::Cpu cpu;
};

struct Result {
  Input input;
  std::vector<int> grid;
  /// The fused nodes of each step, and the shape that they gave.
  std::vector<std::pair<std::string, std::vector<std::int64_t>>> steps{};
  std::vector<double> milliseconds{};  // of each step in the best pass
  spvox::StateDict outputs{};
};

inline double total(const std::vector<double>& laps) {
  return std::accumulate(laps.begin(), laps.end(), 0.0);
}

template <class T, class Device>
spvox::StateDict to_host(const spvox::NetworkOutputs<T, Device>& outputs) {
  spvox::StateDict dict;
  const auto add = [&](const std::string& key, const spvox::StoredTensor& tensor) {
    if (!dict.tensors.emplace(key, tensor).second) reject("two outputs would be saved as " + key);
  };
  for (const auto& [name, tensor] : outputs) {
    const bool sparse = tensor.dimensions() > 0;
    if (sparse) add(name + ".indices", tensor.indices());
    add(sparse ? name + ".features" : name,
        {tensor.shape(), tensor.values().template cast<float>().to_vector()});
  }
  return dict;
}

template <int Dim, class T, class Device>
void run_passes(const spvox::Network<T, Device>& network, int repeat, Result& result) {
  const Device& device = network.device();
  const bool is_signed = network.shape().empty();
  spvox::Extents<Dim> sizes;
  for (int axis = 0; axis < Dim; ++axis)
    sizes[axis] = is_signed ? network.tensor_stride()[axis] : result.grid[axis];
  const auto indices = result.input.indices.to(device);
  const int samples = result.input.batch_size;
  using Cells = spvox::Coordinates<Dim, Device>;
  const spvox::SparseTensor<T, Dim, Device> x(
      result.input.features.to(device).template cast<T>(),
      is_signed ? Cells(indices, spvox::NoGrid<Dim>{sizes, samples})
                : Cells(indices, sizes, samples));
  for (int pass = 1; pass <= repeat; ++pass) {
    x.coordinates().release_pairs();
    result.steps.clear();
    example::Stopwatch<Device> stopwatch(device);
    stopwatch.mark();
    const auto outputs = network(x, [&](const std::string& nodes, const auto& tensor) {
      stopwatch.mark();
      result.steps.emplace_back(nodes, tensor.shape());
    });
    if (const auto laps = stopwatch.laps(); pass == 1 || total(laps) < total(result.milliseconds))
      result.milliseconds = laps;
    if (pass == repeat) result.outputs = to_host(outputs);
  }
}

template <class T, class Device>
Result run_as(const Job& job, const Device& device) {
  const Arguments& arguments = job.arguments;
  const spvox::Network<T, Device> network(
      device, arguments.model,
      spvox::NetworkOptions{.any_shape = true, .int8 = arguments.type == Type::int8});
  const Needs needs{arguments.grid.empty() ? network.shape() : arguments.grid,
                    network.in_channels(), network.axis_order(), network.voxel_settings()};
  if (network.shape().empty() && !needs.grid.empty())
    reject("the model takes signed cells, which have no grid; leave out --grid");
  if (needs.grid.size() != network.shape().size())
    reject("--grid needs as many extents as the model's " + listed(network.shape()));
  Result result{arguments.is_scan ? voxelize_scan(arguments, needs, job.cpu)
                                  : read_voxels(arguments.input, job.cpu),
                needs.grid};
  if (arguments.grid.empty() && !result.input.fitted_grid.empty())
    result.grid = result.input.fitted_grid;
  if (arguments.batch_size) result.input.batch_size = *arguments.batch_size;
  switch (std::max(needs.grid.size(), network.tensor_stride().size())) {
    case 1: run_passes<1>(network, arguments.repeat, result); break;
    case 2: run_passes<2>(network, arguments.repeat, result); break;
    case 3: run_passes<3>(network, arguments.repeat, result); break;
    default: run_passes<4>(network, arguments.repeat, result);
  }
  return result;
}

template <class Device>
Result run(const Job& job, const Device& device) {
  const Type type = job.arguments.type;
  const bool half = type == Type::f16 || (type == Type::int8 && job.arguments.gpu);
  return half ? run_as<spvox::Half>(job, device) : run_as<float>(job, device);
}

/// In cuda.cu, the one file that needs CUDA.
Result run_on_gpu(const Job& job, int ordinal);

}  // namespace infer
