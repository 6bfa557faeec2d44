// Arithmetic on rows, against plain loops in double.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("ops") {
  TEST_CASE_TEMPLATE("products, broadcasts, slices, softmax and group norm", T, float,
                     spvox::Half) {
    const Device on = device();
    Random random(92);
    for (const int channels : {6, 48}) {
      auto input = random_input<T, 3>(random, 6, 150, channels, 2);
      input.batch_size = 3;
      const auto x = input.template on<T>(on);
      const auto y =
          x.with_features(tensor_on<T, 2>(on, {150, channels}, random.values<T>(150 * channels)));
      const auto samples = random.values<T>(3 * channels);
      const auto gains = random.values(channels);
      const auto a = values_of(x);
      const auto b = values_of(y);
      const auto expect = [&](const auto& actual, const auto& value_at) {
        std::vector<double> expected(actual.features().size());
        for (int i = 0; i < std::ssize(expected); ++i)
          expected[i] = value_at(i / actual.channels(), i % actual.channels());
        return misrounded<T>(values_of(actual), expected);
      };
      const auto at = [&](int row, int channel) { return a[row * channels + channel]; };
      CHECK(expect(spvox::multiply(x, y),
                   [&](int r, int c) { return at(r, c) * b[r * channels + c]; }) == 0);
      CHECK(expect(spvox::subtract(x, y),
                   [&](int r, int c) { return at(r, c) - b[r * channels + c]; }) == 0);
      CHECK(expect(spvox::scale(x, -0.3), [&](int r, int c) { return at(r, c) * -0.3; }) == 0);
      CHECK(expect(spvox::slice_channels(x, 1, 5), [&](int r, int c) { return at(r, c + 1); }) ==
            0);
      const auto table = tensor_on<T, 2>(on, {3, channels}, samples);
      CHECK(expect(spvox::broadcast(table, x),
                   [&](int r, int c) { return samples[input.indices[r][0] * channels + c]; }) == 0);
      CHECK(expect(spvox::broadcast(table.slice(0, 1), x),
                   [&](int, int c) { return samples[c]; }) == 0);
      const auto share = [&](int r, int c) {
        double sum = 0;
        for (int other = 0; other < channels; ++other) sum += std::exp(at(r, other) - at(r, c));
        return 1 / sum;
      };
      CHECK(expect(spvox::softmax(x), share) == 0);

      const int width = channels / 3;
      std::array<double, 3> moments[2][3] = {};
      for (int i = 0; i < std::ssize(a); ++i) {
        auto& [count, sum, squares] = moments[input.indices[i / channels][0]][i % channels / width];
        std::tie(count, sum, squares) = std::tuple(count + 1, sum + a[i], squares + a[i] * a[i]);
      }
      const auto gain = tensor_on<float, 1>(on, {channels}, gains);
      CHECK(expect(spvox::group_norm(x, {gain, gain, 0.01}, 3), [&](int r, int c) {
              const auto [count, sum, squares] = moments[input.indices[r][0]][c / width];
              const double mean = sum / count;
              return ((at(r, c) - mean) / std::sqrt(squares / count - mean * mean + 0.01) + 1) *
                     gains[c];
            }) == 0);
    }
  }

  TEST_CASE("instance norm, class weights and argmax by hand") {
    const Device on = device();
    const auto x = Input<1>{4, {{1, 0}, {0, 0}, {0, 1}, {1, 3}}, {10, 1, 3, 30}, 1, 2}.on(on);
    const spvox::InstanceNorm<float, Device> norm(on, {1, 1e-8});
    CHECK((features_of(norm(x)) == std::vector<float>{-1, -1, 1, 1}));
    const auto far = x.with_features(tensor_on<float, 2>(on, {4, 1}, {1e6, 1e6, 1e6 + 2, 1e6 + 1}));
    CHECK((features_of(norm(far)) == std::vector<float>{-1, -1, 1, 1}));

    const auto logits = tensor_on<float, 2>(on, {3, 2}, {0, 0, 0, std::log(3.0), 5, 1});
    const spvox::Tensor<int, 1, Device> labels(on, {3}, {0, 1, -100});
    for (const double unit : {1.0, 0.01}) {
      const auto weights = tensor_on<float, 1>(on, {2}, {unit, 3 * unit});
      CHECK(spvox::cross_entropy(logits, labels, weights).to_vector()[0] ==
            doctest::Approx(0.389048));
    }

    const auto rows =
        tensor_on<float, 2>(on, {3, 3}, {-2, 1000, 1000, 1, NAN, 2, -INFINITY, -1000, -1001});
    CHECK((spvox::argmax(rows).to_vector() == std::vector{1, 1, 1}));
    CHECK((spvox::softmax(rows.slice(0, 1)).to_vector() == std::vector<float>{0, 0.5F, 0.5F}));
    CHECK(spvox::softmax(rows).to_vector()[7] == doctest::Approx(0.731059));

    using spvox::InvalidArgument;
    check_error<InvalidArgument>([&] { return spvox::slice_channels(rows, 2, 4); },
                                 {"[2, 4)", "input's 3"});
    check_error<InvalidArgument>([&] { return spvox::broadcast(rows, x); }, {"2 samples, got 3"});
    check_error<InvalidArgument>([&] { return spvox::GroupNorm<float, Device>(on, {6, 4}); },
                                 {"6 channels, got 4"});
    check_error<InvalidArgument>([&] { return spvox::cross_entropy(rows, labels, norm.weight()); },
                                 {"class weights", "have 3"});
  }

  TEST_CASE("dropout follows its seed, and runs only in training") {
    const Device on = device();
    const auto ones = tensor_on<float, 2>(on, {250, 16}, std::vector<double>(4000, 1));
    const auto dropped = spvox::dropout(ones, 0.75, 7).to_vector();
    CHECK(std::ranges::count(dropped, 0) + std::ranges::count(dropped, 4) == 4000);
    CHECK(std::abs(std::ranges::count(dropped, 4) - 1000) < 110);  // four standard deviations
    CHECK((dropped == spvox::dropout(ones.to(spvox::Cpu{1}), 0.75, 7).to_vector()));
    CHECK((dropped != spvox::dropout(ones, 0.75, 8).to_vector()));
    CHECK((spvox::dropout(ones, 1, 7).to_vector() == std::vector<float>(4000)));

    spvox::Dropout layer;
    const auto twice = [&](const spvox::TapeOptions& options) {
      const spvox::Tape tape(on, layer, options);
      return std::array{layer(tape.track(ones)).value().to_vector(),
                        layer(tape.track(ones)).value().to_vector()};
    };
    const auto masks = twice({.seed = 1});
    CHECK((masks[0] != masks[1] && masks == twice({.seed = 1}) && masks != twice({.seed = 2})));
    CHECK((twice({.batch_statistics = false})[0] == layer(ones).to_vector()));
    check_error<spvox::InvalidArgument>([&] { return twice({}); }, {"no seed"});
    check_error<spvox::InvalidArgument>([&] { return spvox::dropout(ones, -1, 0); },
                                        {"0 to 1, got -1"});
  }
}

}  // namespace test
