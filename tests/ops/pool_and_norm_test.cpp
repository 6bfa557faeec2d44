// Pooling and the norms as functions, on answers that are known by hand.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("functional") {
  using Values = std::vector<double>;
  using Rows = spvox::Tensor<float, 2, Device>;
  using Channels = spvox::Tensor<float, 1, Device>;
  using spvox::Reduction;

  TEST_CASE("pooling writes into the caller's memory, forwards and back") {
    const Device on = device();
    const auto x = Input<1>{4, {{0, 0}, {0, 1}, {1, 3}}, {-3, -1, 5}, 1, 2}.on(on);
    const auto pairs = spvox::strided_pairs(x.coordinates(), {.kernel_size = 2, .stride = 2});
    const Rows gradient(on, {2, 1}, {2, 7});
    const Rows y(on, {2, 1});
    const Rows slopes(on, {3, 1});
    const auto check = [&](Reduction reduction, const Values& output, const Values& back) {
      // Each sample is one window, so global pooling has the same answers.
      spvox::pool_into(x.features(), pairs, reduction, y);
      spvox::pool_backward_into(x.features(), pairs, reduction, gradient, slopes);
      CHECK((std::pair(values_of(y), values_of(slopes)) == std::pair(output, back)));
      y.copy_from({9, 9});
      slopes.copy_from({9, 9, 9});
      spvox::global_pool_into(x, reduction, y);
      spvox::global_pool_backward_into(x, reduction, gradient, slopes);
      CHECK((std::pair(values_of(y), values_of(slopes)) == std::pair(output, back)));
    };
    check(Reduction::max, {-1, 5}, {0, 2, 7});
    check(Reduction::clamped_max, {0, 5}, {0, 0, 7});
    check(Reduction::mean, {-2, 5}, {1, 1, 7});
    check_error<spvox::InvalidArgument>([&] { spvox::pool_into(x, pairs, Reduction::max, slopes); },
                                        {"spvox::pool_into", "[3, 1]", "[2, 1]"});
  }

  TEST_CASE("a batch norm works in place, in both modes") {
    const Device on = device();
    const Rows x(on, {4, 1}, {0, 8, 8, 8});  // the mean is 6, and the variance 12, or unbiased 16
    const Channels mean(on, {1});
    const Channels variance(on, {1});
    spvox::batch_statistics_into(x, mean, variance);
    const spvox::NormParameters<float, Device> norm{{on, {1}, {2}}, {on, {1}, {1}}, 4};
    CHECK((values_of(spvox::batch_norm(x, norm, {mean, variance})) == Values{-2, 2, 2, 2}));

    const Rows gradient(on, {4, 1}, {0, 4, 0, 0});
    const auto frozen = spvox::batch_norm_backward(x, norm, {mean, variance},
                                                   spvox::NormMode::evaluation, gradient);
    CHECK((values_of(frozen.input) == Values{0, 2, 0, 0}));
    CHECK((values_of(frozen.weight) == Values{2}));
    CHECK((values_of(frozen.bias) == Values{4}));
    const Rows slopes(on, {4, 1});
    spvox::batch_norm_backward_into(x, norm, {mean, variance}, spvox::NormMode::training, gradient,
                                    {.input = slopes});
    CHECK((values_of(slopes) == Values{-0.125, 1.375, -0.625, -0.625}));

    const Channels running_mean(on, {1}, {0});
    const Channels running_variance(on, {1}, {1});
    spvox::update_running_statistics(x, {mean, variance}, 0.25, running_mean, running_variance);
    CHECK((values_of(running_mean) == Values{1.5}));
    CHECK((values_of(running_variance) == Values{4.75}));

    spvox::batch_norm_into(x, norm, {mean, variance}, x);
    CHECK((values_of(x) == Values{-2, 2, 2, 2}));
    check_error<spvox::InvalidArgument>(
        [&] { spvox::batch_norm_into(x.slice(0, 3), norm, {mean, variance}, x.slice(1, 4)); },
        {"spvox::batch_norm_into", "memory of its own"});
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::batch_norm(x.reshape<2>({2, 2}), norm, {mean, variance}); },
        {"for 1 channels", "have 2"});
  }

  TEST_CASE_TEMPLATE("batch statistics are right far from zero, and a capacity changes no bit", T,
                     float, spvox::Half) {
    const Device on = device();
    Random random(31);
    const double offset = std::is_same_v<T, float> ? 3000 : 30;
    for (const auto& shape : {std::pair(1, 8), {4500, 3}, {700, 96}, {300, 136}, {130, 37}}) {
      INFO(shape.first, " by ", shape.second);
      const auto& [rows, channels] = shape;
      auto input = random_input<T, 1>(random, 9000, rows, channels);
      for (float& value : input.features) value += static_cast<float>(offset);
      const auto x = input.template on<T>(on);
      const Values values = values_of(x);
      Values mean(channels);
      Values variance(channels);
      for (int i = 0; i < rows * channels; ++i) mean[i % channels] += values[i] / rows;
      for (int i = 0; i < rows * channels; ++i)
        variance[i % channels] += std::pow(values[i] - mean[i % channels], 2) / rows;
      const auto found = spvox::batch_statistics(x);
      CHECK(relative_error(values_of(found.mean), mean) < 2e-7);
      // The means of the parts are rounded to float.
      CHECK(relative_error(values_of(found.variance), variance) <= offset * 0x1p-24);

      const auto all = tensor_on<float, 1>(on, {rows}, std::vector(rows, 1));
      const auto roomy = spvox::batch_statistics(spvox::prune(x, all, 3 * rows + 500));
      CHECK(same_bits(values_of(roomy.mean), values_of(found.mean)));
      CHECK(same_bits(values_of(roomy.variance), values_of(found.variance)));
    }
  }

  TEST_CASE("a layer norm works in place, with parameters at any address") {
    const Device on = device();
    const Rows x(on, {1, 4}, {0, 8, 8, 8});
    const Channels both(on, {9}, {0, 2, 2, 2, 2, 1, 1, 1, 1});
    const spvox::NormParameters<float, Device> norm{both.slice(1, 5), both.slice(5, 9), 4};
    const Rows gradient(on, {1, 4}, {0, 4, 0, 0});
    CHECK((values_of(spvox::layer_norm_backward(x, norm, gradient, {.weight = false}).input) ==
           Values{-0.125, 1.375, -0.625, -0.625}));
    const Channels slopes(on, {4});
    spvox::layer_norm_backward_into(x, norm, gradient, {.weight = slopes});
    CHECK((values_of(slopes) == Values{0, 2, 0, 0}));

    CHECK((values_of(spvox::layer_norm(x, norm)) == Values{-2, 2, 2, 2}));
    spvox::layer_norm_into(x, norm, x);
    CHECK((values_of(x) == Values{-2, 2, 2, 2}));
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::layer_norm(x, {norm.weight, norm.bias, -1}); },
        {"spvox::layer_norm: eps"});
  }
}

}  // namespace test
