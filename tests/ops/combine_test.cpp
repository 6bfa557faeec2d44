#include <map>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

/// Sums of rows by cell, in sorted order.
struct SumsByCell {
  std::map<Index<3>, std::vector<std::vector<float>>> rows;

  void add(const Input<3>& input) {
    for (std::size_t row = 0; row < input.indices.size(); ++row) {
      const auto first = input.features.begin() + row * input.channels;
      rows[input.indices[row]].emplace_back(first, first + input.channels);
    }
  }

  template <class T>
  void check(const spvox::SparseTensor<T, 3, Device>& y, spvox::Merge merge) const {
    std::vector<Index<3>> indices;
    std::vector<double> expected;
    for (const auto& [cell, held] : rows) {
      indices.push_back(cell);
      for (int channel = 0; channel < y.channels(); ++channel) {
        double sum = 0;
        for (const auto& row : held) sum += row[channel];
        if (merge == spvox::Merge::mean) sum /= held.size();
        expected.push_back(merge == spvox::Merge::first ? held[0][channel] : sum);
      }
    }
    REQUIRE((indices_of(y) == indices));
    CHECK(relative_error(values_of(y), expected) <= layer_tolerance<T>);
  }
};

}  // namespace

TEST_SUITE("ops") {
  TEST_CASE_TEMPLATE("add and concatenate work row by row", T, float, spvox::Half) {
    const Device on = device();
    Random random(25);
    for (const auto& [first, second] : {std::pair{3, 16}, {16, 3}, {16, 40}}) {
      const auto input = random_input<T, 3>(random, 8, 70, first);
      const auto x = input.template on<T>(on);
      const auto values = random.values<T>(70 * second);
      const spvox::SparseTensor y(tensor_on<T, 2>(on, {70, second}, values), x.coordinates());
      std::vector<double> expected;
      for (int row = 0; row < 70; ++row) {
        for (int c = 0; c < first; ++c) expected.push_back(input.features[row * first + c]);
        for (int c = 0; c < second; ++c) expected.push_back(values[row * second + c]);
        for (int c = 0; c < first; ++c)
          expected.push_back(std::max(input.features[row * first + c], 0.0F) +
                             input.features[row * first + c]);
      }
      const auto joined = spvox::concatenate(x, y, spvox::add(x, spvox::ReLU{}(x)));
      CHECK(joined.coordinates().same_as(x.coordinates()));
      CHECK((values_of(joined) == expected));
      const auto& dense = x.features();
      CHECK((values_of(spvox::concatenate(dense, y.features(),
                                          spvox::add(spvox::ReLU{}(dense), dense))) == expected));
    }
  }

  TEST_CASE("add and concatenate reject rows that do not match") {
    using spvox::InvalidArgument;
    const Device on = device();
    const auto x = block_of_ones(2, 4).on(on);
    const auto other = block_of_ones(2, 4).on(on);
    check_error<InvalidArgument>([&] { return spvox::add(x, other); }, {"spvox::add", "add_union"});
    check_error<InvalidArgument>([&] { return spvox::concatenate(x, x, other); },
                                 {"spvox::concatenate", "coordinates"});
    check_error<InvalidArgument>([&] { return spvox::add(x, spvox::concatenate(x, x)); },
                                 {"8 channels", "has 4"});
    check_error<InvalidArgument>([&] { return spvox::add(x.features(), x.features().slice(0, 3)); },
                                 {"3 rows", "has 8"});
    check_error<InvalidArgument>([&] { return spvox::add_union(x, block_of_ones(3, 4).on(on)); },
                                 {"[2, 2, 2]", "[3, 3, 3]"});
    check_error<InvalidArgument>([&] { return spvox::add_union(x, block_of_ones(2, 1).on(on)); },
                                 {"1 channels", "has 4"});
  }

  TEST_CASE_TEMPLATE("add_union has each cell of either term", T, float, spvox::Half) {
    const Device on = device();
    for (unsigned seed = 0; seed < 8; ++seed) {
      CAPTURE(seed);
      Random random(seed);
      const int channels = seed % 2 == 0 ? 3 : 16;
      auto a = random_input<T, 3>(random, 7, seed == 0 ? 0 : random.between(1, 500), channels, 2);
      auto b = random_input<T, 3>(random, 7, seed == 1 ? 0 : random.between(1, 500), channels, 2);
      if (seed % 3 == 2) a.shape = b.shape = 100000;  // 64-bit keys
      SumsByCell expected;
      expected.add(a);
      expected.add(b);
      const auto capacity = seed < 4 ? std::nullopt : std::optional{700};
      expected.check(spvox::add_union(a.template on<T>(on), b.template on<T>(on), capacity),
                     spvox::Merge::sum);
    }
  }

  TEST_CASE("add_union reports the overflows of both terms, and its own") {
    const auto x = block_of_ones(2).on(device());
    const auto cut = spvox::add_union(x, x, 3);
    CHECK((features_of(cut) == std::vector<float>{2, 2, 2}));
    const auto y = spvox::add_union(x, cut);
    CHECK((features_of(y) == std::vector<float>{3, 3, 3, 1, 1, 1, 1, 1}));
    check_error<spvox::CapacityError>([&] { y.coordinates().check(); },
                                      {"add_union", "at least 8"});
  }

  TEST_CASE_TEMPLATE("merge_duplicates keeps one row of each cell", T, float, spvox::Half) {
    const Device on = device();
    Random random(26);
    for (const auto merge : {spvox::Merge::sum, spvox::Merge::mean, spvox::Merge::first}) {
      for (const int channels : {3, 16}) {
        Input<3> input{
            channels == 3 ? 4 : 100000, {}, random.values<T>(400 * channels), channels, 2};
        for (int row = 0; row < 400; ++row) {
          input.indices.push_back({random.between(0, 1), random.between(0, 3), random.between(0, 3),
                                   random.between(0, 3)});
        }
        SumsByCell expected;
        expected.add(input);
        expected.check(
            spvox::merge_duplicates(tensor_on<T, 2>(on, {400, channels}, input.features),
                                    tensor_on<int, 2>(on, {400, 4}, input.cells().indices),
                                    input.shape, 2, merge),
            merge);
      }
    }
  }

  TEST_CASE("merged rows convolve as one, and their indices are still checked") {
    const Device on = device();
    const auto merged = [&](int last_x, std::int64_t rows) {
      return spvox::merge_duplicates(
          tensor_on<float, 2>(on, {3, 1}, {1, 10, 100}).slice(0, rows),
          tensor_on<int, 2>(on, {3, 4}, {0, 1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1.0 * last_x}),
          spvox::Extents<3>{4}, 1, spvox::Merge::sum);
    };
    const auto conv = unit_layer<spvox::SubMConv3d<float, Device>>(on, {1, 1});
    CHECK((features_of(conv(merged(2, 3))) == std::vector<float>{111, 111}));
    check_error<spvox::InvalidArgument>([&] { return merged(4, 3); },
                                        {"merge_duplicates: row 2 has x = 4"});
    check_error<spvox::InvalidArgument>([&] { return merged(2, 2); },
                                        {"3 rows of indices", "[2, 1]"});
  }
}

}  // namespace test
