// What bench/compare and the race can ask spvox to do, on either device.
#pragma once

#include <functional>
#include <spvox/compiled.hpp>
#include <spvox/io/safetensors.hpp>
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

  /// With `distinct`, it leaves out the last rows of a job, which repeat cells.
  [[nodiscard]] Task make(bool distinct = false) const {
    const std::string& task = job_.metadata.at("task");
    if (task == "voxelize") return voxelize();
    if (task == "read") {
      return [scan = job_.metadata.at("scan")](spvox::StateDict* results) {
        results->tensors.emplace("points", scan.empty() ? example::StreetScene{}.scan(spvox::Cpu{1})
                                                        : spvox::io::read_points(scan));
      };
    }
    const auto indices = tensor<std::int32_t, 2>("indices");
    const auto rows = distinct ? std::stoll(job_.metadata.at("distinct_rows")) : indices.extent(0);
    const Sparse x(
        tensor<T, 2>("features").slice(0, rows),
        {indices.slice(0, rows), shape(), std::stoi(option("batch_size", "1")), repeats()});
    const int channels = x.channels();
    if (task == "layer") return layer(x);
    if (task == "train_layer") return train_layer(x);
    const std::string& model = job_.metadata.at("model");
    if (model == "spmiddlefhd") {
      const spvox::SpMiddleFHD<T, Device> network(device_, {channels, x.shape()});
      return task == "pairs" ? pairs(network, x) : pass(network, x);
    }
    if (model == "spunet") return pass(spvox::SpUNet<T, Device>(device_, {channels}), x);
    return pass(spvox::VoxelResBackBone8x<T, Device>(device_, {channels, x.shape()}), x);
  }

 private:
  [[nodiscard]] std::string option(const std::string& key, const char* otherwise) const {
    return job_.metadata.contains(key) ? job_.metadata.at(key) : otherwise;
  }

  template <class U, int Rank>
  [[nodiscard]] spvox::Tensor<U, Rank, Device> tensor(const std::string& key) const {
    return job_.tensors.at(key).template to<U, Rank>(device_);
  }

  [[nodiscard]] spvox::Extents<3> shape() const {
    const auto values = job_.tensors.at("shape").template values<std::int64_t>();
    return {values.at(0), values.at(1), values.at(2)};
  }

  [[nodiscard]] spvox::Repeats repeats() const {
    return job_.metadata.contains("distinct_rows") ? spvox::Repeats::allowed
                                                   : spvox::Repeats::rejected;
  }

  /// From bare indices, as a peer gets them: nothing that was built for `x` is kept.
  [[nodiscard]] static Sparse fresh(const Sparse& x, spvox::Repeats repeats = {}) {
    return {x.features(), {x.indices(), x.shape(), x.batch_size(), repeats}};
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

  [[nodiscard]] spvox::SubMConv3d<T, Device> loaded_layer(int channels) const {
    spvox::SubMConv3d<T, Device> conv(
        device_, spvox::SubMConvOptions<3>{
                     .in_channels = channels, .out_channels = channels, .bias = false});
    spvox::load_state_dict(conv, job_, layout, "model");
    return conv;
  }

  /// On cached pairs.
  [[nodiscard]] Task layer(const Sparse& x) const {
    return [conv = loaded_layer(x.channels()), x](spvox::StateDict* results) {
      store(results, conv(x));
      if (results) store_flop(*results, flop_of(conv, x, x));
    };
  }

  /// On cached pairs, with both gradients. The output's gradient is the output.
  [[nodiscard]] Task train_layer(const Sparse& x) const {
    return [conv = loaded_layer(x.channels()), x](spvox::StateDict* results) {
      const Sparse y = conv(x);
      const auto gradients = spvox::backward(conv, x, y.features());
      store(results, y);
      if (!results) return;
      results->tensors.insert(
          {{"gradient", gradients.weight.value()}, {"input_gradient", gradients.input.value()}});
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

  /// With its pairs. Training has the loss `scale * sum(y * y) / 2`, whose gradient is `scale * y`.
  template <class Model>
  [[nodiscard]] Task pass(Model model, const Sparse& x) const {
    spvox::load_state_dict(model, job_, layout, "model");
    if (job_.metadata.contains("int8")) {
      spvox::calibrate(model, std::vector{x});
      spvox::use_int8(model);
    }
    if (job_.metadata.at("task") == "forward") {
      return [model, x](spvox::StateDict* results) {
        double flop = 0;
        store(results,
              model(fresh(x), [&](const auto&, const auto& conv, const auto& in, const auto& out) {
                if (results) flop += flop_of(conv, in, out);
              }));
        if (results) store_flop(*results, flop);
      };
    }
    const double scale = std::stod(option("loss_scale", "1"));
    return [model, x, scale, repeats = repeats(),
            key = job_.metadata.at("parameter")](spvox::StateDict* results) mutable {
      spvox::Tape tape(x.device(), model);
      const auto y = model(tape.track(fresh(x, repeats)));
      const auto gradients = tape.backward(scale * spvox::weighted_sum(y, y.value().features()));
      store(results, y.value());
      if (results) results->tensors.insert({"gradient", gradients.at(key)});
    };
  }

  Device device_;
  const spvox::StateDict& job_;
};

}  // namespace bench
