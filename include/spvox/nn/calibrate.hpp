// Finds the range of each layer's input, for int8.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spvox/nn/int8.hpp"

namespace spvox {

struct CalibrationOptions {
  /// The share of the values that are not zero which a range covers. 100 is their maximum.
  double percentile = 100;
  /// Whether the first and the last layer to run get a range too.
  bool first_and_last = false;
  /// The keys of other layers that stay in floating point.
  std::vector<std::string> skip{};
};

struct LayerCalibration {
  std::string key;
  /// None for a layer that stays in floating point.
  std::optional<float> range{};
  /// The relative L2 distance of its output in int8, on the input that it has in floating point.
  double error = 0;
};

namespace detail {

/// Counts magnitudes by their upper 16 bits, so its bins need no range beforehand.
class Magnitudes {
 public:
  void add(const std::string& key, const std::vector<float>& values) {
    for (const float value : values) {
      if (!is_finite(value))
        fail("calibrate", "the input of '", key, "' holds ", value, "; leave that scan out");
      if (value == 0) continue;
      largest_ = greater(largest_, std::abs(value));
      ++counts_[bit_cast<std::uint32_t>(std::abs(value)) >> 16];
    }
  }

  /// The upper end of the bin in which it lies, or 0 if all were zero.
  [[nodiscard]] float percentile(double share) const {
    const double total = std::accumulate(counts_.begin(), counts_.end(), 0.0);
    double below = 0;
    std::uint32_t bin = 0;
    while (bin < counts_.size() && below < total * (share / 100)) below += counts_[bin++];
    return lesser(bit_cast<float>(bin << 16), largest_);
  }

 private:
  std::vector<double> counts_ = std::vector<double>(0x7f80);
  float largest_ = 0;
};

/// What the passes saw of one layer.
struct LayerRecord {
  LayerCalibration result;
  bool eligible = false;
  Magnitudes inputs{};
  double squared_error = 0;
  double squared_output = 0;
};

/// Runs a layer in floating point. Without a range it notes the input, and with one it compares.
template <class T, class Device>
class WatchedProduct : public FilterProduct<T, Device> {
 public:
  WatchedProduct(LayerRecord& record, std::vector<LayerRecord*>& order,
                 const WeightState<T, Device>& weight)
      : record_(record), order_(order) {
    if (record.result.range)
      int8_.emplace("calibrate: " + record.result.key, weight, *record.result.range);
  }

  void apply(const Device& device, const Filter& plain,
             const ConvProblem<TypesOf<T>, Device>& problem) const override {
    if (std::ranges::count(order_, &record_) == 0) order_.push_back(&record_);
    apply_filter<TypesOf<T>, Device>(device, plain, problem);
    if (!int8_) {
      if (record_.eligible)
        record_.inputs.add(record_.result.key, fetch(device, problem.input, problem.input_rows));
      return;
    }
    const int channels = problem.epilogue.channels;
    const auto exact = fetch(device, {problem.epilogue.output, channels}, problem.output_rows);
    const auto scratch = allocate<T>(device, std::int64_t{problem.output_rows.capacity} * channels);
    auto aside = problem;
    aside.epilogue.output = scratch.get();
    int8_->apply(device, plain, aside);
    const auto rounded = fetch(device, {scratch.get(), channels}, problem.output_rows);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const double value = exact[i];
      record_.squared_error += (rounded[i] - value) * (rounded[i] - value);
      record_.squared_output += value * value;
    }
  }

 private:
  static std::vector<float> fetch(const Device& device, Matrix<const T> matrix, Rows rows) {
    auto values =
        host_values<T>("calibrate", std::int64_t{fetch_count(device, rows)} * matrix.pitch);
    if (!values.empty()) download(device, values.data(), matrix.data, values.size() * sizeof(T));
    auto wide = host_values<float>("calibrate", std::ssize(values));
    std::ranges::transform(values, wide.begin(), [](T value) { return convert<float>(value); });
    return wide;
  }

  LayerRecord& record_;
  std::vector<LayerRecord*>& order_;
  std::optional<Int8Product<T, Device>> int8_;
};

/// Two passes over the same inputs, with `choose_ranges` between them.
class Calibration {
 public:
  explicit Calibration(CalibrationOptions options) : options_(std::move(options)) {
    if (!(options_.percentile > 0) || options_.percentile > 100)
      fail("calibrate", "percentile must be above 0 and at most 100, got ", options_.percentile);
  }

  /// What that layer runs with in the pass at hand. It must not outlast this.
  template <class T, class Device>
  std::shared_ptr<const FilterProduct<T, Device>> watch(const std::string& key,
                                                        const WeightState<T, Device>& weight) {
    const FilterShape& shape = weight.filter.shape;
    const bool eligible =
        std::ranges::count(options_.skip, key) == 0 && !shape.depthwise() && fits_int8(shape);
    const auto [place, is_new] = records_.try_emplace(key);
    LayerRecord& record = place->second;
    if (is_new) {
      record.result.key = key;
      record.eligible = eligible;
    }
    return std::make_shared<WatchedProduct<T, Device>>(record, order_, weight);
  }

  [[nodiscard]] bool has(const std::string& key) const { return records_.contains(key); }
  [[nodiscard]] std::optional<float> range(const std::string& key) const {
    return records_.at(key).result.range;
  }

  void choose_ranges() {
    if (order_.empty())
      fail("calibrate", "no convolution or linear layer ran; give it a scan or more");
    for (LayerRecord* record : order_) {
      const bool end = record == order_.front() || record == order_.back();
      const float range = record->inputs.percentile(options_.percentile);
      record->eligible = false;
      if (is_int8_range(range) && (options_.first_and_last || !end)) record->result.range = range;
    }
  }

  [[nodiscard]] std::vector<LayerCalibration> report() const {
    std::vector<LayerCalibration> lines;
    for (const LayerRecord* record : order_) {
      lines.push_back(record->result);
      if (record->squared_error != 0)
        lines.back().error = std::sqrt(record->squared_error / record->squared_output);
    }
    return lines;
  }

 private:
  CalibrationOptions options_;
  std::map<std::string, LayerRecord> records_;
  std::vector<LayerRecord*> order_;
};

}  // namespace detail

/// Runs `model(scan)` twice on each of `scans`, in floating point, and sets the `input_range()` of
/// its convolutions and linear layers; `use_int8` then switches them. Gives a line for each layer,
/// in the order that they ran. Depthwise layers get no range, nor do those that saw only zeros.
///
/// Waits, for each layer. On any error the model is unchanged.
template <class Model, class Scans>
std::vector<LayerCalibration> calibrate(Model& model, const Scans& scans,
                                        const CalibrationOptions& options = {}) {
  using Layer = detail::WeightedAccess;
  detail::Calibration calibration(options);
  detail::LayerChanges undo;
  detail::for_each_layer(model, "", [&]<class Held>(const std::string& /*path*/, Held& layer) {
    if constexpr (detail::HasInputRange<Held>) undo.add(layer, layer);
  });
  const auto run_pass = [&] {
    detail::change_weighted_layers(model, [&](const std::string& key, auto& layer) {
      Layer::set_product(layer, calibration.watch(key, Layer::weight(layer)));
    });
    for (const std::string& key : options.skip) {
      if (calibration.has(key)) continue;
      detail::fail("calibrate", "skip names '", key, "', which is no convolution or linear layer");
    }
    for (const auto& scan : scans) static_cast<void>(model(scan));
  };
  try {
    run_pass();
    calibration.choose_ranges();
    run_pass();
    detail::change_weighted_layers(model, [&](const std::string& key, auto& layer) {
      Layer::set_product(layer, nullptr);
      layer.set_input_range(calibration.range(key));
    });
  } catch (...) {
    undo.commit();
    throw;
  }
  return calibration.report();
}

}  // namespace spvox
