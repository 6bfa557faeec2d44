// The timing of a benchmark, and those of SpMiddleFHD and its layers, written once for both
// devices.
#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <spvox/training.hpp>
#include <string>
#include <vector>

#include "common/seeded_weights.hpp"
#include "common/stopwatch.hpp"

namespace bench {

using Points = spvox::Tensor<float, 2, spvox::Cpu>;

template <class Device, class Work>
double seconds(const Device& device, const Work& work) {
  example::Stopwatch<Device> stopwatch(device);
  stopwatch.mark();
  work();
  stopwatch.mark();
  return stopwatch.laps().front() / 1000;
}

/// The useful operations of a layer on that input.
template <class Conv, class Sparse>
double flop_of(const Conv& conv, const Sparse& input) {
  return 2.0 * static_cast<double>(conv.pairs(input.coordinates()).count()) *
         conv.options().in_channels * conv.options().out_channels;
}

template <class Device>
struct Suite {
  std::string name;
  Device device;
  /// Calls in one timing. Several keep a GPU's queue full, as a network does.
  int calls = 1;
  /// Measures the device's FLOP/s on multiply-adds alone.
  std::function<double()> peak;

  /// With `flop`, it also reports useful GFLOP/s and their share of the peak, measured just before.
  void add(const std::string& title, const std::function<void()>& work, double flop = 0) const {
    const auto body = [*this, work, flop](benchmark::State& state) {
      const double peak_rate = flop > 0 ? peak() : 0;
      work();  // fills the memory pool
      double total = 0;
      for ([[maybe_unused]] const auto iteration : state) {
        const double time = seconds(device, [&] {
          for (int i = 0; i < calls; ++i) work();
        });
        state.SetIterationTime(time / calls);
        total += time / calls;
      }
      if (flop == 0) return;
      const double rate = flop * static_cast<double>(state.iterations()) / total;
      state.counters["GFLOP/s"] = rate / 1e9;
      state.counters["peak"] = peak_rate / 1e9;
      state.counters["%peak"] = 100 * rate / peak_rate;
    };
    add_timed(title, body);
  }

  /// `body` sets the time of each iteration itself.
  void add_timed(const std::string& title,
                 const std::function<void(benchmark::State&)>& body) const {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library keeps it
    benchmark::RegisterBenchmark((name + "/" + title).c_str(), body)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }

  /// A forward pass on cached pairs, and one that builds them.
  template <class Model, class Sparse>
  void add_passes(const std::string& title, const Model& model, const Sparse& x,
                  double flop) const {
    add(title + "/cached_pairs", [model, x] { static_cast<void>(model(x)); }, flop);
    add(
        title + "/with_pairs",
        [model, input = x.to(device)] {
          input.coordinates().release_pairs();
          static_cast<void>(model(input));
        },
        flop);
  }

  /// Beside `add_backbone`, and with features of `T` between the layers.
  template <class T>
  void add_int8(const Points& scan) const {
    spvox::SpMiddleFHD<T, Device> model(device);
    example::amplify_initial_weights(model);
    const auto x = spvox::voxelize(scan.to(device), model.kitti_voxels()).tensor.template cast<T>();
    spvox::calibrate(model, std::vector{x});
    spvox::use_int8(model);
    double total_flop = 0;
    static_cast<void>(
        model(x, [&](const std::string& layer, const auto& conv, const auto& in, const auto&) {
          const double flop = flop_of(conv, in);
          total_flop += flop;
          if (!conv.input_range()) return;
          add(
              "int8/layer/" + layer,
              [conv, in] { static_cast<void>(conv(in, {.activation = spvox::ReLU{}})); }, flop);
        }));
    add_passes("int8/backbone", model, x, total_flop);
  }

  template <class T>
  void add_backbone(const Points& scan) const {
    spvox::SpMiddleFHD<T, Device> model(device);
    example::amplify_initial_weights(model);
    const auto points = scan.to(device);
    const auto voxelize = [points, options = model.kitti_voxels()] {
      return spvox::voxelize(points, options).tensor;
    };
    add("voxelize", voxelize);

    // Each benchmark gets its own coordinates, so that none finds or frees another's pairs.
    const auto x = voxelize().template cast<T>();
    double total_flop = 0;
    std::string previous;
    static_cast<void>(
        model(x, [&](const std::string& layer, const auto& conv, const auto& in, const auto&) {
          const double flop = flop_of(conv, in);
          total_flop += flop;
          constexpr bool strided = requires { conv.options().stride; };
          const std::string kind = (strided ? "strided/" : "subm/") + layer + "/";
          const std::string rows = std::to_string(in.rows()) + "_rows";
          if (strided || rows != previous) {
            add("pairs/" + kind + rows, [conv, cells = in.coordinates().to(device)] {
              cells.release_pairs();
              static_cast<void>(conv.pairs(cells));
            });
          }
          previous = strided ? "" : rows;
          add(
              "layer/" + kind + std::to_string(in.channels()) + "to" +
                  std::to_string(conv.options().out_channels),
              [conv, input = in.to(device)] {
                static_cast<void>(conv(input, {.activation = spvox::ReLU{}}));
              },
              flop);
          add(
              "train/" + kind + std::to_string(in.channels()) + "to" +
                  std::to_string(conv.options().out_channels),
              [conv, input = in.to(device)] {
                static_cast<void>(spvox::backward(conv, input, conv(input).features()));
              },
              3 * flop);
        }));

    add_passes("backbone", model, x, total_flop);
    // Batch norm is in training mode, and the pairs and their reverses are built each time.
    add(
        "backbone/forward_and_backward",
        [model, input = x.to(device)]() mutable {
          input.coordinates().release_pairs();
          spvox::Tape tape(input.device(), model);
          const auto y = model(tape.track(input));
          static_cast<void>(tape.backward(spvox::weighted_sum(y, y.value().features())));
        },
        3 * total_flop);
  }
};

/// In cuda.cu. It adds nothing where there is no GPU.
void add_gpu_benchmarks(const Points& scan);

}  // namespace bench
