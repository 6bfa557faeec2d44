// What compare.py can ask spvox to do, on either device.
#pragma once

#include <chrono>
#include <functional>
#include <iostream>
#include <spvox/io/safetensors.hpp>
#include <spvox/training.hpp>
#include <string>

#include "common/layer_pairs.hpp"
#include "common/street_scene.hpp"

namespace bench {

/// A job's metadata name the task and its options, and its tensors are the input and the weights.
template <class T, class Device>
class Tasks {
  using Sparse = spvox::SparseTensor<T, 3, Device>;
  static constexpr auto layout = spvox::WeightLayout::spconv2;

 public:
  /// Given somewhere to put them, a task also stores its results.
  using Task = std::function<void(spvox::StateDict*)>;

  Tasks(const Device& device, const spvox::StateDict& job) : device_(device), job_(job) {}

  [[nodiscard]] Task make() const {
    const std::string& task = job_.metadata.at("task");
    if (task == "voxelize") return voxelize();
    if (task == "read") {
      return [scan = job_.metadata.at("scan")](spvox::StateDict* results) {
        results->tensors.emplace("points", scan.empty() ? example::StreetScene{}.scan(spvox::Cpu{1})
                                                        : spvox::io::read_points(scan));
      };
    }
    const Sparse x(tensor<T, 2>("features"), tensor<std::int32_t, 2>("indices"), shape());
    const int channels = x.channels();
    if (task == "layer") return layer(x);
    const std::string& model = job_.metadata.at("model");
    if (model == "spmiddlefhd") {
      const spvox::SpMiddleFHD<T, Device> network(device_, {channels, x.shape()});
      return task == "pairs" ? pairs(network, x) : pass(network, x);
    }
    if (model == "spunet") return pass(spvox::SpUNet<T, Device>(device_, {channels}), x);
    return pass(spvox::VoxelResBackBone8x<T, Device>(device_, {channels, x.shape()}), x);
  }

 private:
  template <class U, int Rank>
  [[nodiscard]] spvox::Tensor<U, Rank, Device> tensor(const std::string& key) const {
    return job_.tensors.at(key).template to<U, Rank>(device_);
  }

  [[nodiscard]] spvox::Extents<3> shape() const {
    const auto values = job_.tensors.at("shape").template values<std::int64_t>();
    return {values.at(0), values.at(1), values.at(2)};
  }

  template <class X>
  static void store(spvox::StateDict* results, const X& y) {
    if (results) results->tensors.insert({{"indices", y.indices()}, {"features", y.features()}});
  }

  template <class Conv>
  static double flop_of(const Conv& conv, const Sparse& in, const Sparse& out) {
    const auto pairs = static_cast<double>(example::pairs_between(conv, in, out).count());
    return 2 * pairs * in.channels() * out.channels();
  }

  static void store_flop(spvox::StateDict& results, double flop) {
    results.tensors.insert({"flop", {{1}, std::vector{flop}}});
  }

  [[nodiscard]] Task voxelize() const {
    return [points = tensor<float, 2>("points")](spvox::StateDict* results) {
      store(results, spvox::voxelize(points, spvox::SpMiddleFHD<T, Device>::kitti_voxels()).tensor);
    };
  }

  /// On cached pairs.
  [[nodiscard]] Task layer(const Sparse& x) const {
    spvox::SubMConv3d<T, Device> conv(
        device_, {.in_channels = x.channels(), .out_channels = x.channels(), .bias = false});
    spvox::load_state_dict(conv, job_, layout, "model");
    return [conv, x](spvox::StateDict* results) {
      store(results, conv(x));
      if (results) store_flop(*results, flop_of(conv, x, x));
    };
  }

  template <class Model>
  [[nodiscard]] static Task pairs(const Model& model, const Sparse& x) {
    using Cells = spvox::Coordinates<3, Device>;
    std::vector<std::function<spvox::IndicePairs<3, Device>(const Cells&)>> layers;
    static_cast<void>(model(x, [&](const auto&, const auto& conv, const auto&, const auto&) {
      layers.emplace_back([conv](const Cells& cells) { return conv.pairs(cells); });
    }));
    return [layers, x](spvox::StateDict* results) {
      x.coordinates().release_pairs();
      Cells cells = x.coordinates();
      std::vector<std::int64_t> counts;
      for (const auto& pairs_of : layers) {
        const auto built = pairs_of(cells);
        if (results) counts.push_back(built.count());
        cells = built.output();
      }
      if (results) results->tensors.insert({"counts", {{std::ssize(counts)}, counts}});
    };
  }

  /// With its pairs. Training has the loss `sum(y * y) / 2`, whose gradient is `y`.
  template <class Model>
  [[nodiscard]] Task pass(Model model, const Sparse& x) const {
    spvox::load_state_dict(model, job_, layout, "model");
    if (job_.metadata.at("task") == "forward") {
      return [model, x](spvox::StateDict* results) {
        x.coordinates().release_pairs();
        double flop = 0;
        store(results,
              model(x, [&](const auto&, const auto& conv, const auto& in, const auto& out) {
                if (results) flop += flop_of(conv, in, out);
              }));
        if (results) store_flop(*results, flop);
      };
    }
    return [model, x, key = job_.metadata.at("parameter")](spvox::StateDict* results) mutable {
      x.coordinates().release_pairs();
      spvox::Tape tape(x.device(), model);
      const auto y = model(tape.track(x));
      const auto gradients = tape.backward(spvox::weighted_sum(y, y.value().features()));
      store(results, y.value());
      if (results) results->tensors.insert({"gradient", gradients.at(key)});
    };
  }

  Device device_;
  const spvox::StateDict& job_;
};

/// Saves the task's results. Then it answers each line of input: `time` with the seconds of one
/// more run, and anything else with `peak()`.
template <class T, class Device, class Peak>
void serve(const Device& device, const spvox::StateDict& job, const Peak& peak) {
  const auto task = Tasks<T, Device>(device, job).make();
  spvox::StateDict results;
  task(&results);
  spvox::io::write_safetensors(job.metadata.at("results"), results);
  std::cout << "ready\n" << std::flush;
  for (std::string request; std::getline(std::cin, request);) {
    const auto start = std::chrono::steady_clock::now();
    if (request == "time") task(nullptr);
    device.synchronize();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::cout << (request == "time" ? time.count() : peak()) << '\n' << std::flush;
  }
}

/// In cuda.cu. It runs in fp16.
void serve_on_gpu(const spvox::StateDict& job, int ordinal);

}  // namespace bench
