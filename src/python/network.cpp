// `Network` on arrays of any library, through DLPack. The package `onnx` parses its file.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "binding.hpp"
#include "spvox/detail/graph/load_program.hpp"
#include "spvox/detail/graph/pass.hpp"

namespace spvox::python {
namespace {

using Integers = std::vector<std::int64_t>;
using Names = std::vector<std::string>;
using Matrix = nb::ndarray<nb::ro, nb::ndim<2>, nb::c_contig>;

/// The parts are as python/spvox/_network.py lists them.
detail::OnnxModel model_of(nb::handle nodes, nb::handle constants, nb::handle inputs,
                           const Names& outputs, std::map<std::string, std::int64_t> versions) {
  const auto text = [](const nb::bytes& bytes) { return std::string(bytes.c_str(), bytes.size()); };
  detail::OnnxModel model{{}, {}, {}, {}, std::move(versions), {}};
  for (const nb::handle given : nodes) {
    using Parts = std::tuple<std::string, std::string, std::string, Names, Names, nb::handle>;
    const auto [name, type, domain, reads, writes, attributes] = nb::cast<Parts>(given);
    auto& node = model.nodes.emplace_back(detail::OnnxNode{name, type, domain, reads, writes, {}});
    for (const nb::handle attribute : attributes) {
      const auto [key, integers, reals, words] =
          nb::cast<std::tuple<std::string, Integers, std::vector<float>, nb::bytes>>(attribute);
      node.attributes.insert({key, {integers, reals, text(words)}});
    }
  }
  for (const nb::handle given : constants) {
    const auto [name, shape, type, bytes, external] =
        nb::cast<std::tuple<std::string, Integers, std::int64_t, nb::bytes, bool>>(given);
    model.constants[name] = {shape, type, text(bytes), external};
  }
  for (const nb::handle given : inputs) {
    const auto [name, channels] = nb::cast<std::tuple<std::string, std::int64_t>>(given);
    model.inputs.push_back({name, channels});
  }
  for (const std::string& name : outputs) model.outputs.push_back({name});
  return model;
}

/// A tensor of any type and device, to become an array.
struct Result {
  std::string name;
  std::shared_ptr<const void> owner;
  const void* data;
  std::vector<std::size_t> shape;
  nb::dlpack::dtype type;
  int gpu;  // or -1

  [[nodiscard]] nb::object array() const {
    using Owner = std::shared_ptr<const void>;
    const nb::capsule kept(new Owner(owner),
                           [](void* p) noexcept { delete static_cast<Owner*>(p); });
    auto* values = const_cast<void*>(data);
    if (gpu < 0)
      return nb::ndarray<nb::numpy>(values, shape.size(), shape.data(), kept, nullptr, type).cast();
    return nb::ndarray<nb::array_api>(values, shape.size(), shape.data(), kept, nullptr, type,
                                      nb::device::cuda::value, gpu)
        .cast();
  }
};

int ordinal_of(const Cpu& /*cpu*/) { return -1; }
int ordinal_of(const auto& gpu) { return gpu.ordinal(); }

template <class Value, int Rank, class On>
Result result_of(const std::string& name, const Tensor<Value, Rank, On>& tensor,
                 const Integers& shape) {
  return {name,
          std::make_shared<Tensor<Value, Rank, On>>(tensor),
          tensor.data(),
          {shape.begin(), shape.end()},
          nb::dtype<std::remove_const_t<Value>>(),
          ordinal_of(tensor.device())};
}

struct Input {
  const Matrix& indices;
  const Matrix& features;
  std::optional<std::vector<int>> shape;
  std::optional<int> batch_size;
};

/// An array on the host is copied to the device.
template <class Value, class On>
Tensor<const Value, 2, On> borrow(const On& device, const Matrix& array) {
  const Shape<2> shape{array.shape_ptr()[0], array.shape_ptr()[1]};
  const auto* data = static_cast<const Value*>(array.data());
  if (array.device_type() == nb::device::cpu::value)
    return Tensor<const Value, 2, Cpu>::borrow(Cpu{1}, shape, data).to(device);
  return Tensor<const Value, 2, On>::borrow(device, shape, data);
}

template <class T, class On>
std::vector<Result> run_pass(const detail::LoadedProgram<T, On>& loaded, const Input& input) {
  const Call call("Network");
  const On& device = loaded.device;
  const bool halves = input.features.dtype() == nb::dlpack::dtype{nb::dtype<float>().code, 16, 1};
  if (input.indices.dtype() != nb::dtype<std::int32_t>() ||
      (!halves && input.features.dtype() != nb::dtype<float>()))
    call.fail("on a GPU, indices must be int32 and features fp32 or fp16; convert them");
  const auto x = halves ? borrow<Half>(device, input.features).template cast<T>()
                        : borrow<float>(device, input.features).template cast<T>();
  const auto indices = borrow<std::int32_t>(device, input.indices);
  const bool is_signed = !loaded.tensor_stride.empty();
  const auto& given = is_signed ? loaded.tensor_stride : input.shape.value_or(loaded.shape);
  const detail::Axes sizes = call.axes(given.data(), static_cast<int>(given.size()));
  auto grid = detail::fit_grid(call.operation(), indices, is_signed ? sizes : sizes.filled(1),
                               input.batch_size);
  if (!is_signed) grid = detail::Grid::checked(call.operation(), grid.batch_size, sizes);

  if (x.extent(0) != indices.extent(0)) {
    call.fail("the features have ", x.extent(0), " rows but the indices ", indices.extent(0),
              "; give them a row for each");
  }

  std::vector<Result> results;
  const auto add = [&](const std::string& name, const auto& tensor, const Integers& shape) {
    const bool on_host = input.features.device_type() == nb::device::cpu::value;
    results.push_back(on_host && ordinal_of(device) >= 0 ? result_of(name, tensor.to(Cpu{1}), shape)
                                                         : result_of(name, tensor, shape));
  };
  const auto cells = detail::cells_from_indices(call.operation(), indices, grid);
  for (const auto& [name, y] : detail::run_program(loaded, x, cells, {})) {
    const bool sparse = y.dimensions() > 0;
    if (sparse) add(name + ".indices", y.indices().to(device), {y.shape()[0], 1 + y.dimensions()});
    add(sparse ? name + ".features" : name, y.values().template cast<float>(), y.shape());
  }
  device.synchronize();
  return results;
}

struct Network {
  int in_channels;
  std::vector<int> shape;
  std::vector<int> tensor_stride;
  std::function<std::vector<Result>(const Input&)> run;
};

/// On a GPU it works on the default stream, where other libraries read its results.
Network load_network(const detail::OnnxModel& model, const std::string& name,
                     std::optional<int> gpu, std::optional<int> threads, bool half, bool int8) {
  const Owned<spvox_device> device =
      gpu ? Owned<spvox_device>(spvox_cuda_create, *gpu, nullptr, nullptr)
          : Owned<spvox_device>(spvox_cpu_create, threads.value_or(detail::available_threads()),
                                nullptr);
  Network network;
  const auto load = [&]<class T>(T, const auto& on) {
    const auto loaded = detail::load_program<T>(on, {"Network", {}, name}, model,
                                                {.any_shape = true, .int8 = int8});
    network = {loaded->program.values[0].channels, loaded->shape, loaded->tensor_stride,
               [loaded](const Input& input) { return run_pass(*loaded, input); }};
  };
  run([&] {
    std::visit([&](const auto& on) { half ? load(Half{}, on) : load(float{}, on); }, device->held);
  });
  return network;
}

}  // namespace

void bind_network(nb::module_& module) {
  nb::class_<detail::OnnxModel>(module, "Model").def(nb::new_(&model_of));
  nb::class_<Network>(module, "Network")
      .def(nb::new_(&load_network))
      .def_ro("in_channels", &Network::in_channels)
      .def_ro("shape", &Network::shape)
      .def_ro("tensor_stride", &Network::tensor_stride)
      .def("run", [](const Network& network, const Matrix& indices, const Matrix& features,
                     const std::optional<std::vector<int>>& shape, std::optional<int> batch_size) {
        std::vector<Result> results;
        run([&] { results = network.run({indices, features, shape, batch_size}); });
        nb::list arrays;
        for (const Result& result : results)
          arrays.append(nb::make_tuple(result.name, result.array()));
        return arrays;
      });
}

}  // namespace spvox::python
