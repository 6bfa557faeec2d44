// Networks from ONNX files.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "call.hpp"

#ifdef SPVOX_HAS_PROTOZERO
#include "spvox/network.hpp"
#endif

// NOLINTBEGIN(readability-identifier-naming): the C header names them
struct spvox_outputs {
  struct Entry {
    spvox_output output;
    std::function<std::int64_t()> rows;
  };

  std::vector<Entry> entries;
  /// It holds all that the entries point to.
  std::function<void()> check;
};

struct spvox_network {
  std::int32_t channels;
  spvox_grid grid;
  spvox_no_grid no_grid;
  std::function<spvox_outputs(const spvox::c::Call&, const spvox_coordinates&, const spvox_tensor*,
                              std::span<const spvox_target>)>
      run;
};
// NOLINTEND(readability-identifier-naming)

#ifdef SPVOX_HAS_PROTOZERO
namespace spvox::c {
namespace {

template <class T, class Device>
spvox_outputs describe_outputs(NetworkOutputs<T, Device> results) {
  const auto held = std::make_shared<const NetworkOutputs<T, Device>>(std::move(results));
  spvox_outputs outputs{{}, [held] { held->check(); }};
  for (const auto& [name, tensor] : *held) {
    spvox_output output{.name = name.c_str(),
                        .values = tensor.values().data(),
                        .rank = static_cast<std::int32_t>(tensor.shape().size()),
                        .shape = {},
                        .dimensions = tensor.dimensions(),
                        .indices = tensor.dimensions() > 0 ? tensor.indices().data() : nullptr};
    static_assert(std::extent_v<decltype(output.shape)> >= detail::DenseView::max_rank);
    std::ranges::copy(tensor.shape(), output.shape);
    outputs.entries.push_back({output, [own = &tensor] { return own->rows(); }});
  }
  return outputs;
}

template <class T, class Device>
spvox_outputs run_network(const detail::LoadedProgram<T, Device>& loaded, const Call& call,
                          const spvox_coordinates& coordinates, const spvox_tensor* features,
                          std::span<const spvox_target> given) {
  const auto* cells = std::get_if<detail::Cells<Device>>(&coordinates.held);
  if (!cells) {
    detail::fail<DeviceMismatch>(call.operation(), "one of the coordinates and the network is on ",
                                 "the CPU, and one on a GPU; make both on one device");
  }
  const auto x = call.borrow<T, 2>("the features", cells->device(), features);
  if (x.extent(0) != cells->rows().capacity)
    call.fail("the features need ", cells->rows().capacity, " rows, got the shape ", x.shape());
  std::vector<NetworkTarget<T, Device>> targets;
  for (const auto& [name, memory] : given) {
    const spvox_tensor flat{
        memory.data, memory.type, 1, {detail::element_count(call.operation(), shape_of(memory))}};
    targets.emplace_back(&call.given("a target's name", name),
                         call.borrow<T, 1>("a target", cells->device(), &flat));
  }
  return describe_outputs(detail::run_program(loaded, x, *cells, targets));
}

template <class T, class Device>
spvox_network load_network(const Device& device, std::span<const std::byte> file,
                           const spvox_network_options& given) {
  const NetworkOptions options{
      .any_shape = given.any_shape != 0, .bounded = given.bounded != 0, .int8 = given.int8 != 0};
  const auto loaded = detail::load_file<T>(device, {"network_load", file}, options);
  spvox_network network{
      loaded->program.values[0].channels,
      {static_cast<std::int32_t>(loaded->shape.size()), 1, {}},
      {static_cast<std::int32_t>(loaded->tensor_stride.size()), 1, {}},
      [loaded](const auto&... operands) { return run_network(*loaded, operands...); }};
  std::ranges::copy(loaded->shape, network.grid.shape);
  std::ranges::copy(loaded->tensor_stride, network.no_grid.tensor_stride);
  return network;
}

}  // namespace
}  // namespace spvox::c
#endif

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_network_load(const spvox_device* device, [[maybe_unused]] const void* file,
                                [[maybe_unused]] size_t size,
                                [[maybe_unused]] const spvox_network_options* options,
                                [[maybe_unused]] spvox_network** network) {
  const Call call("network_load");
  return call.visit(device, [&]([[maybe_unused]] const auto& on) {
#ifdef SPVOX_HAS_PROTOZERO
    auto& result = call.given("the result", network);
    const std::span bytes(&call.given("the file", static_cast<const std::byte*>(file)), size);
    const auto load = [&]<class T>(T) {
      result = new spvox_network(load_network<T>(on, bytes, *options));
    };
    switch (call.given("options", options).type) {
      case SPVOX_FLOAT32: return load(float{});
      case SPVOX_FLOAT16: return load(Half{});
      case SPVOX_BFLOAT16: return load(BFloat16{});
      default: call.fail("the type must be float32, float16 or bfloat16, got ", options->type);
    }
#else
    call.fail("this library was built without protozero; install that, and build it again");
#endif
  });
}

spvox_status spvox_network_describe(const spvox_network* network, int32_t* channels,
                                    spvox_grid* grid, spvox_no_grid* no_grid) {
  const Call call("network_describe");
  return Call::run([&] {
    const spvox_network& loaded = call.given("the network", network);
    call.given("channels", channels) = loaded.channels;
    call.given("grid", grid) = loaded.grid;
    call.given("no_grid", no_grid) = loaded.no_grid;
  });
}

void spvox_network_destroy(spvox_network* network) { delete network; }

spvox_status spvox_network_run(const spvox_network* network, const spvox_coordinates* coordinates,
                               const spvox_tensor* features, const spvox_target* targets,
                               int32_t count, spvox_outputs** outputs) {
  const Call call("network_run");
  return Call::run([&] {
    auto& result = call.given("the result", outputs);
    detail::require_at_least(call.operation(), "the count of targets", count, 0);
    const std::span given(count > 0 ? &call.given("targets", targets) : nullptr, count);
    result =
        new spvox_outputs(call.given("the network", network)
                              .run(call, call.given("coordinates", coordinates), features, given));
  });
}

int32_t spvox_outputs_count(const spvox_outputs* outputs) {
  return outputs ? static_cast<int32_t>(outputs->entries.size()) : 0;
}

spvox_status spvox_outputs_get(const spvox_outputs* outputs, int32_t index, spvox_output* output,
                               int64_t* rows) {
  const Call call("outputs_get");
  return Call::run([&] {
    const auto& entries = call.given("the outputs", outputs).entries;
    const auto& entry = entries[call.choice("the index", index, spvox_outputs_count(outputs) - 1)];
    call.given("the result", output) = entry.output;
    if (rows) *rows = entry.rows();
  });
}

spvox_status spvox_outputs_check(const spvox_outputs* outputs) {
  const Call call("outputs_check");
  return Call::run([&] { call.given("the outputs", outputs).check(); });
}

void spvox_outputs_destroy(spvox_outputs* outputs) { delete outputs; }
