// The gradient of every operator, through a tape, against central differences in double.
#include <numeric>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

using Doubles = spvox::Tensor<double, 2, Device>;
using SparseDoubles = spvox::SparseTensor<double, 3, Device>;

std::vector<double> fine_values(Random& random, std::int64_t count) {
  std::vector<double> values(count);
  for (double& value : values) value = random.real(-1, 1) / 3.0;
  return values;
}

/// The same values on every call.
template <int Rank>
spvox::Tensor<double, Rank, Device> weights_like(const spvox::Tensor<double, Rank, Device>& x) {
  Random random(40);
  return {x.device(), x.shape(), fine_values(random, x.size())};
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

std::vector<double> moved(std::vector<double> values, const std::vector<double>& direction,
                          double step) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += step * direction[i];
  return values;
}

void check_slope(double analytic, const std::function<double(double)>& loss_at) {
  constexpr double step = 1e-6;
  const double numeric = (loss_at(step) - loss_at(-step)) / (2 * step);
  CHECK(std::abs(numeric) > 1e-5);
  CHECK(std::abs(analytic - numeric) <= 1e-6 * std::abs(numeric) + 1e-8);
}

/// Checks the slope along a random direction of the input, and of each parameter. `forward(model,
/// x)` gives a loss or any tracked tensor.
template <class Model, class Forward>
void check_gradients(const char* name, Model model, const SparseDoubles& x, const Forward& forward,
                     const spvox::TapeOptions& options = {}) {
  INFO(std::string(name));
  const Device& on = x.device();
  const auto loss_of = [&](Model& trained, const auto& input) {
    auto y = forward(std::as_const(trained), input);
    if constexpr (requires { y + y; }) {
      return y;
    } else {
      return spvox::weighted_sum(y, weights_like(spvox::detail::values_in(y.value())));
    }
  };
  const auto evaluate = [&](Model trained, const SparseDoubles& input) {
    const spvox::Tape<double, Device> tape(on, trained, options);
    return loss_of(trained, tape.track(input)).value();
  };

  Model played = model;
  spvox::Tape<double, Device> tape(on, played, options);
  const auto input = tape.watch(x);
  const auto gradients = tape.backward(loss_of(played, input));

  Random random(41);
  const auto features = values_of(x);
  const auto direction = fine_values(random, std::ssize(features));
  check_slope(dot(values_of(input.gradient().slice(0, x.rows())), direction), [&](double step) {
    auto values = moved(features, direction, step);
    values.resize(x.features().size());
    return evaluate(model, x.with_features({on, x.features().shape(), values}));
  });
  for (const std::string& key : gradients.keys()) {
    CAPTURE(key);
    const auto way = fine_values(random, gradients.at(key).size());
    check_slope(dot(values_of(gradients.at(key)), way), [&](double step) {
      Model changed = model;
      spvox::detail::update_parameters<double, Device>(
          changed, [&](const std::string& at, const auto& old, const auto& values) {
            const auto next = at == key ? moved(values_of(old), way, step) : values_of(old);
            values.copy_from(next);
            return true;
          });
      return evaluate(changed, x);
    });
  }
}

template <class Layer>
void check_layer(const char* name, const Layer& layer, const SparseDoubles& x,
                 const spvox::TapeOptions& options = {}) {
  check_gradients(
      name, layer, x, [](const auto& model, const auto& input) { return model(input); }, options);
}

template <class Function>
void check_function(const char* name, const SparseDoubles& x, const Function& function) {
  check_gradients(name, spvox::Identity{}, x,
                  [&](const auto&, const auto& input) { return function(input); });
}

/// One in the caller's order with channels that fill no vector, and a sorted one with unused rows.
std::vector<SparseDoubles> fine_inputs(const Device& on) {
  Random random(42);
  const auto make = [&](int channels) {
    return SparseDoubles(
        tensor_on<double, 2>(on, {90, channels}, fine_values(random, 90 * channels)),
        coordinates_on<3>(on, random.cells({4, 6, 7}, 2, 90)));
  };
  const auto wide = make(8);
  return {make(3), spvox::add_union(wide, wide, 100)};
}

}  // namespace

TEST_SUITE("gradients") {
  using Subm = spvox::SubMConv3d<double, Device>;
  using Strided = spvox::SparseConv3d<double, Device>;

  TEST_CASE("convolutions have the slopes of their finite differences") {
    const Device on = device();
    for (const auto& x : fine_inputs(on)) {
      const int c = x.channels();
      check_layer("submanifold", Subm(on, {c, 5, 3, {1, 1, 2}}), x);
      check_layer("groups", Subm(on, {c, 2 * c, {1, 3, 3}, 1, c}), x);
      check_layer("depthwise", Strided(on, {c, c, 3, 2, 1, 1, c}), x);
      check_layer("strided", Strided(on, {c, 4, 3, 2, 1, 1, 1, true, 0, 200}), x);
      check_layer("one tap", Strided(on, {c, 4, 1}), x);
      check_layer("transposed",
                  spvox::SparseConvTranspose3d<double, Device>(on, {c, 2, {1, 2, 3}, 2}), x);
      check_layer("linear", spvox::Linear<double, Device>(on, {c, 5}), x);
      check_gradients("inverse", spvox::SparseInverseConv3d<double, Device>(on, {c, 2, 3}), x,
                      [](const auto& up, const auto& input) {
                        return up(spvox::SparseAvgPool3d{{3, 2, 1}}(input), input.coordinates());
                      });
    }
  }

  TEST_CASE("so have pooling, norms and activations") {
    const Device on = device();
    Random random(43);
    for (const auto& x : fine_inputs(on)) {
      check_layer("max", spvox::SparseMaxPool3d{{3, 2, 1}}, x);
      check_layer("clamped max", spvox::SparseMaxPool3d{{.clamp_at_zero = true}}, x);
      const auto neighbors = spvox::submanifold_pairs(x.coordinates(), {.kernel_size = {1, 3, 3}});
      check_function("pool", x, [&](const auto& y) {
        return spvox::global_pool(spvox::pool(y, neighbors, spvox::Reduction::mean),
                                  spvox::Reduction::clamped_max);
      });
      check_layer("global max", spvox::SparseGlobalMaxPool{}, x);
      check_layer("global mean", spvox::SparseGlobalAvgPool{}, x);
      const auto norm = random_norm<double>(random, on, x.channels());
      check_layer("batch norm", norm, x);
      check_layer("frozen batch norm", norm, x, {.batch_statistics = false});
      spvox::LayerNorm<double, Device> layer_norm(on, {x.channels()});
      layer_norm.set_weight(norm.weight());
      layer_norm.set_bias(norm.bias());
      check_layer("layer norm", layer_norm, x);
      check_layer("ReLU", spvox::ReLU{}, x);
      check_layer("leaky ReLU", spvox::LeakyReLU{0.2}, x);
      check_layer("GELU", spvox::GELU{}, x);
      check_layer("SiLU", spvox::SiLU{}, x);
      check_layer("sigmoid", spvox::Sigmoid{}, x);
    }
  }

  TEST_CASE("so have the functions on rows and maps") {
    using spvox::DenseLayout;
    const Device on = device();
    Random random(44);
    for (const auto& x : fine_inputs(on)) {
      const std::int64_t rows = x.features().extent(0);
      const auto mask = tensor_on<float, 1>(on, {rows}, random.values(rows));
      check_function("add, concatenate", x, [](const auto& y) {
        return spvox::concatenate(y, spvox::add(y, spvox::Sigmoid{}(y)), y);
      });
      check_function("overlay", x, [](const auto& y) {
        const std::array<spvox::detail::Projection, 2> projections{
            {{{1, 2}, {1, 1}}, {{1, 2}, {2, 2}}}};
        return spvox::detail::overlay<2>("overlay", std::array{y, spvox::SparseAvgPool3d{}(y)},
                                         projections, 200);
      });
      check_function("prune, add_union", x, [&](const auto& y) {
        return spvox::add_union(spvox::prune(spvox::SiLU{}(y), mask), y);
      });
      for (const auto layout : {DenseLayout::channels_first, DenseLayout::channels_last}) {
        check_function("dense", x, [&](const auto& y) { return y.dense(layout); });
        check_function("from_dense", x,
                       [&](const auto& y) { return spvox::from_dense(y.dense(layout), layout); });
      }
      for (const auto side : {spvox::CornerSide::top, spvox::CornerSide::bottom,
                              spvox::CornerSide::left, spvox::CornerSide::right}) {
        check_function("corner_pool", x, [&](const auto& y) {
          return spvox::corner_pool(spvox::birds_eye_view(y), side);
        });
      }
    }
  }

  TEST_CASE("so have arithmetic on rows, and the moves between cells") {
    const Device on = device();
    for (const SparseDoubles& x : fine_inputs(on)) {
      const int channels = x.channels();
      check_function("multiply, subtract, scale, softmax, dropout", x, [](const auto& y) {
        return spvox::dropout(
            spvox::subtract(spvox::multiply(y, spvox::softmax(y)), spvox::scale(y, 0.3)), 0.4, 5);
      });
      check_function("slice, collapse, view from above", x, [](const auto& y) {
        const auto fine =
            spvox::pad_grid(spvox::subdivide(spvox::slice_channels(y, 1, 3), {1, 2, 1}), 4);
        const auto flat = spvox::collapse(fine, 2, spvox::Merge::max, 400);
        const auto map = spvox::birds_eye_view(fine, spvox::AxisOrder::xyz);
        return spvox::weighted_sum(flat, weights_like(flat.value().features())) +
               spvox::weighted_sum(map, weights_like(map.value()));
      });
      check_layer("group norm",
                  spvox::GroupNorm<double, Device>(on, {channels, channels == 3 ? 1 : 2}), x);
      const auto classes = tensor_on<double, 1>(on, {channels}, Random(43).values(channels));
      const auto labels = spvox::argmax(x.with_features(weights_like(x.features())));
      check_gradients(
          "parameter, class weights",
          spvox::Parameter<double, 2, Device>(on, {{1, channels}, 1, 0.5}), x,
          [&](const auto& gamma, const auto& y) {
            const auto weights = spvox::Sigmoid{}(classes.template reshape<2>({1, channels}));
            return spvox::cross_entropy(spvox::multiply(y, spvox::broadcast(gamma.beside(y), y)),
                                        labels, weights.template reshape<1>({channels}));
          });
    }
  }

  TEST_CASE("so have the layers on signed cells, and the moves between points and cells") {
    const Device on = device();
    const SparseDoubles x = fine_inputs(on).front();
    check_layer("floor", spvox::MinkowskiConv3d<double, Device>(on, {3, 3, 2, 2}), x);
    check_gradients(
        "onto a target, unpool", spvox::MinkowskiConvTranspose3d<double, Device>(on, {3, 3, 3, 2}),
        x, [](const auto& up, const auto& y) {
          const auto cells = spvox::floor_cells(y.coordinates(), 2);
          const auto coarse =
              spvox::pool(y, spvox::pairs_onto(y.coordinates(), cells, spvox::KernelOptions<3>{}),
                          spvox::Reduction::sum);
          return spvox::multiply(up(coarse, y.coordinates()),
                                 spvox::unpool(coarse, y.coordinates()));
        });
    auto places = Random(47).values(90 * 4);
    for (int i = 0; i < 90 * 4; ++i) places[i] = i % 4 == 0 ? 0 : 2 + 3 * places[i];
    const auto points = tensor_on<float, 2>(on, {90, 4}, places);
    check_function("interpolate, splat", x, [&](const auto& y) {
      return spvox::splat<3>(spvox::interpolate(y, points), points);
    });
  }

  TEST_CASE("so have the look-ups and the losses") {
    const Device on = device();
    Random random(45);
    const auto draw = [&](std::int64_t count, int low, int high) {
      std::vector<int> values(count);
      for (int& value : values) value = random.between(low, high);
      return spvox::Tensor<int, 1, Device>(on, {count}, values);
    };
    for (const auto& x : fine_inputs(on)) {
      const std::int64_t rows = x.features().extent(0);
      const auto numbers = draw(300, 0, 89);
      const auto cells = draw(1200, 0, 2).reshape<2>({300, 4});  // some are outside
      check_function("gather_rows", x, [&](const auto& y) {
        return spvox::gather_rows(y, numbers.reshape<2>({100, 3}));
      });
      check_function("features_at", x, [&](const auto& y) { return spvox::features_at(y, cells); });
      for (const auto merge : {spvox::Merge::sum, spvox::Merge::mean, spvox::Merge::first}) {
        check_function("merge_duplicates", x, [&](const auto& y) {
          return spvox::merge_duplicates(spvox::gather_rows(y, numbers), cells, x.shape(), 3,
                                         merge);
        });
      }
      const auto labels = draw(rows, -1, x.channels() - 1);
      const auto target = spvox::GELU{}(x);
      check_function("losses", x, [&](const auto& y) {
        return spvox::cross_entropy(y, labels, {.ignore_index = -1}) +
               3 * spvox::mean_squared_error(y, target);
      });
    }

    const auto voxels = spvox::voxelize(tensor_on<float, 2>(on, {200, 3}, random.values(600)),
                                        {{0.4F, 0.4F, 0.4F}, {-1, -1, -1}, {1, 1, 0.6F}});
    check_function("voxels_to_points", voxels.tensor.cast<double>(),
                   [&](const auto& y) { return spvox::voxels_to_points(y, voxels); });
  }

  TEST_CASE("so have composed models, with fused steps and skip connections") {
    const Device on = device();
    Random random(46);
    const auto x = fine_inputs(on).front();
    check_layer("SpUNet", spvox::SpUNet<double, Device>(on, {3, 2, 4, {4, 5}, {1, 1}}), x);
    for (const double slope : {0.1, -0.5}) {
      const spvox::Sequential pair{Subm(on, {3, 3, 3, 1, 1, false}),
                                   random_norm<double>(random, on, 3)};
      check_gradients("fused", pair, x, [&](const auto& model, const auto& input) {
        const auto y = model.template layer<0>()(input, {.norm = model.template layer<1>(),
                                                         .residual = input,
                                                         .activation = spvox::LeakyReLU{slope}});
        return model.template layer<0>()(
            y.with_features(spvox::Sigmoid{}(y.features())));  // a second use
      });
    }
  }
}

}  // namespace test
