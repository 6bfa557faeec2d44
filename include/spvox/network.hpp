// A network from an ONNX file. This header needs protozero, so spvox.hpp leaves it out. For `Cuda`,
// include spvox.cuh or compiled.hpp beside it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "spvox/detail/cpu/backend.hpp"
#include "spvox/detail/graph/load_program.hpp"
#include "spvox/detail/graph/onnx.hpp"
#include "spvox/detail/graph/pass.hpp"

namespace spvox {
namespace detail {

template <class T, class Device>
auto load_file(const Device& device, InputFile file, const NetworkOptions& options) {
  return load_program<T>(device, file, read_onnx(file), options);
}

}  // namespace detail

/// Runs a file of `spvox.pytorch.export_onnx`, or one in the dialect of NVIDIA's sparse engine.
/// It never changes, so copies and threads share it.
template <class T, DevicePolicy Device>
class Network {
  static_assert(detail::require_feature_type<T>);
  using Loaded = detail::LoadedProgram<T, Device>;

 public:
  /// Throws `FileError` for a file that cannot run, and names the node.
  Network(const Device& device, const std::filesystem::path& path,
          const NetworkOptions& options = {})
      : loaded_(detail::load_file<T>(device, {"Network", path}, options)) {}

  /// The same for the bytes of a file, which it does not keep.
  Network(const Device& device, std::span<const std::byte> file, const NetworkOptions& options = {})
      : loaded_(detail::load_file<T>(device, {"Network", file}, options)) {}

  /// A network of another device does not compile.
  template <class Other>
  Network(const Network<T, Other>& other)
      : Network(detail::if_same_device<Device, Other, Network>(other)) {}

  [[nodiscard]] const Device& device() const { return loaded().device; }
  [[nodiscard]] const NetworkOptions& options() const { return loaded().options; }
  [[nodiscard]] int in_channels() const { return loaded().program.values[0].channels; }
  /// The grid of the file's input, in the order of the index columns. Signed cells have none.
  [[nodiscard]] const std::vector<int>& shape() const { return loaded().shape; }
  /// That of a file which takes signed cells. It is empty for any other.
  [[nodiscard]] const std::vector<int>& tensor_stride() const { return loaded().tensor_stride; }
  /// The order of the axes, if the file names it.
  [[nodiscard]] std::optional<AxisOrder> axis_order() const { return loaded().program.axis_order; }
  /// How the model's points become voxels, if the file says so. `mean_voxels` takes them.
  [[nodiscard]] const std::optional<VoxelSettings>& voxel_settings() const {
    return loaded().program.voxel_settings;
  }

  /// Runs on the device of `x`, whose batch may have any size. Waits once for each node that finds
  /// rows and has no capacity.
  ///
  /// Calls `observe(nodes, tensor)` after each step, with the names of the nodes that were fused
  /// into it, between `+`, and its `NetworkTensor`.
  template <class U, int Dim, class Other, class Observe = std::nullptr_t>
  [[nodiscard]] NetworkOutputs<T, Device> operator()(const SparseTensor<U, Dim, Other>& x,
                                                     Observe&& observe = nullptr) const {
    if constexpr (detail::require_input<T, Device, SparseTensor<U, Dim, Other>>) {
      return detail::run_program(loaded(), detail::matrix_of(x), detail::untyped(x.coordinates()),
                                 {}, std::forward<Observe>(observe));
    }
  }

  /// The same, and the values of each output that `targets` names lie at the start of that memory.
  /// Throws `InvalidArgument` if it has too little room, or overlaps the input or another target.
  template <class U, int Dim, class Other>
  NetworkOutputs<T, Device> run_into(  // NOLINT(modernize-use-nodiscard)
      const SparseTensor<U, Dim, Other>& x,
      const std::vector<NetworkTarget<T, Device>>& targets) const {
    if constexpr (detail::require_input<T, Device, SparseTensor<U, Dim, Other>>) {
      return detail::run_program(loaded(), detail::matrix_of(x), detail::untyped(x.coordinates()),
                                 targets);
    }
  }

 private:
  [[nodiscard]] const Loaded& loaded() const {
    detail::require_unmoved("Network", loaded_ != nullptr);
    return *loaded_;
  }

  std::shared_ptr<const Loaded> loaded_;
};

}  // namespace spvox
