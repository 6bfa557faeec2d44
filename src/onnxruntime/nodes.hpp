// The nodes of a pipeline, on either device. docs/pipelines.md describes them.
//
// A node is made from its attributes, and may then run on several threads at once.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "call.hpp"
#include "spvox/network.hpp"

namespace spvox::ort {

struct Port {
  Type type;
  Memory memory = Memory::provider;
};

template <class Device>
class Voxelize {
 public:
  static constexpr const char* name = "Voxelize";
  static constexpr Port inputs[] = {{Type::float32}};
  static constexpr Type outputs[] = {Type::float32, Type::int32, Type::int64, Type::int64};

  explicit Voxelize(const Attributes& given)
      : settings_(detail::read_voxel_settings(
            name, [&](const std::string& key) { return given.text(key.c_str()); })) {}

  void run(const Call& call, const Device& device) const {
    const auto points = call.input<const float, 2>(device, 0);
    const auto members = detail::allocate<std::int32_t>(device, points.extent(0));
    Shape<2> shape{0, points.extent(1)};
    detail::find_voxels<float, Device>(
        name, points, settings_, {call.output<std::int64_t>(3, {points.extent(0)}), members.get()},
        [&](int voxels, const detail::Axes& grid) {
          shape[0] = voxels;
          call.output_shape(device, 2, grid);
          return call.output<std::int32_t>(1, {voxels, 4});
        });
    auto* means = call.output<float>(0, {shape[0], shape[1]});
    detail::pool_by_index(name, points, members.get(), Reduction::mean,
                          Tensor<float, 2, Device>::borrow(device, shape, means));
  }

 private:
  VoxelSettings settings_;
};

template <class Device>
class SparseNetwork {
 public:
  static constexpr const char* name = "SparseNetwork";
  static constexpr Port inputs[] = {{Type::any}, {Type::int32}, {Type::int64, Memory::host}};
  static constexpr Type outputs[] = {Type::any};

  explicit SparseNetwork(const Attributes& given)
      : file_(given.text("network")),
        half_(given.integer("half") != 0),
        int8_(given.integer("int8") != 0) {}

  /// Only a call tells on which GPU the weights must lie.
  void run(const Call& call, const Device& device) {
    std::unique_lock lock(loading_);
    if (!pass_) half_ ? load<Half>(device) : load<float>(device);
    lock.unlock();
    pass_(call, device);
  }

 private:
  template <class T>
  void load(const Device& device) {
    const auto loaded = detail::load_file<T>(device, {name, std::as_bytes(std::span(file_))},
                                             {.any_shape = true, .int8 = int8_});
    pass_ = [loaded](const Call& call, const Device& on) { run_pass(*loaded, call, on); };
    std::string().swap(file_);
  }

  static detail::Cells<Device> cells_of(const Call& call, const Device& device, bool is_signed) {
    const auto indices = call.input<const std::int32_t, 2>(device, 1);
    static const Cpu host(1);
    const auto given = call.input<const std::int64_t, 1>(host, 2).to_vector();
    std::vector<int> sizes;
    sizes.reserve(given.size());
    for (const std::int64_t size : given)
      sizes.push_back(detail::checked_rows(name, size, "cells"));
    if (sizes.size() < 2 || sizes.size() > 1 + detail::max_dimensions)
      detail::fail(name, "its grid must be a batch size and 1 to 4 extents, got ", sizes);
    const detail::Axes axes{std::span<const int>(sizes).subspan(1)};
    return detail::cells_from_indices(name, indices,
                                      is_signed ? detail::fit_grid(name, indices, axes, sizes[0])
                                                : detail::Grid::checked(name, sizes[0], axes));
  }

  template <class T>
  static void run_pass(const detail::LoadedProgram<T, Device>& loaded, const Call& call,
                       const Device& device) {
    const detail::Program& program = loaded.program;
    std::vector<std::size_t> ports{0};  // of each output's values; its indices and grid follow
    for (const auto& output : program.outputs)
      ports.push_back(ports.back() + (program.values[output.second].sparse ? 3 : 1));

    const auto features = call.input<T, 2>(device, 0);
    const auto cells = cells_of(call, device, !loaded.tensor_stride.empty());
    if (features.extent(0) != cells.rows().capacity) {
      detail::fail(name, "the features have ", features.extent(0), " rows but the indices ",
                   cells.rows().capacity, "; give them a row for each");
    }
    detail::Pass<T, Device> pass(loaded, features, cells, {}, [&](int i, const auto& shape) {
      return call.output<T>(ports[i], shape);
    });
    for (const detail::Step& step : program.steps) {
      pass.run(step);
      pass.free_after(step);
    }
    for (std::size_t i = 0; i < program.outputs.size(); ++i) {
      if (ports[i + 1] == ports[i] + 1) continue;
      const auto& own = pass.cells_of(program.outputs[i].second).value();
      const Shape<2> shape = own.indices().shape();
      auto* target = call.output<std::int32_t>(ports[i] + 1, {shape[0], shape[1]});
      Tensor<std::int32_t, 2, Device>::borrow(device, shape, target).copy_from(own.indices());
      call.output_shape(device, ports[i] + 2, own->grid.shape);
    }
  }

  std::string file_;
  bool half_;
  bool int8_;
  std::mutex loading_;
  std::function<void(const Call&, const Device&)> pass_;
};

template <class Device>
class RotatedNms {
 public:
  static constexpr const char* name = "RotatedNms";
  static constexpr Port inputs[] = {{Type::float32}, {Type::float32}};
  static constexpr Type outputs[] = {Type::int32};

  explicit RotatedNms(const Attributes& given)
      : threshold_(given.real("threshold")), most_(given.integer("max_boxes")) {}

  void run(const Call& call, const Device& device) const {
    const auto scores = call.input<const float, 1>(device, 1);
    const std::int64_t room = std::max<std::int64_t>(std::min(scores.size(), most_), 1);
    Tensor<std::int32_t, 1, Device>::borrow(device, {room}, call.output<std::int32_t>(0, {room}))
        .copy_from(nms(call.input<const float, 2>(device, 0), scores, threshold_,
                       detail::checked_rows(name, room, "boxes")));
  }

 private:
  float threshold_;
  std::int64_t most_;
};

/// Fails unless the model's Python code would have gone the way that the file does.
template <class Device>
class Expect {
 public:
  static constexpr const char* name = "Expect";
  static constexpr Port inputs[] = {{Type::int32}};
  static constexpr Type outputs[] = {Type::int32};

  explicit Expect(const Attributes& given) : message_(given.text("message")) {}

  void run(const Call& call, const Device& device) const {
    for (const std::int32_t same : call.input<const std::int32_t, 1>(device, 0).to_vector()) {
      if (same == 0) detail::fail(name, message_);
    }
    static_cast<void>(call.output<std::int32_t>(0, {0}));
  }

 private:
  std::string message_;
};

}  // namespace spvox::ort
