// Pruning and the look-ups.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {

TEST_SUITE("ops") {
  TEST_CASE("prune keeps rows in their order, and layers find their neighbours") {
    const Device on = device();
    const spvox::SubMConv3d<float, Device> conv(on, {4, 4});
    for (unsigned seed = 0; seed < 12; ++seed) {
      CAPTURE(seed);
      Random random(seed);
      const auto input = random_input<float, 3>(random, 7, 400, 4, 2);
      auto x = input.on(on);
      if (seed % 2 == 1) x = spvox::add_union(x, x, 450);  // sorted, and with unused rows
      const auto indices = indices_of(x);
      const auto features = features_of(x);
      const std::optional<int> capacities[] = {std::nullopt, 300, 50};
      const auto capacity = capacities[seed % 3];
      const auto logits = random.values(x.features().extent(0));

      Input<3> expected{7, {}, {}, 4, 2};
      for (int row = 0; row < 400 && std::ssize(expected.indices) < capacity.value_or(400); ++row) {
        if (logits[row] <= 0) continue;
        expected.indices.push_back(indices[row]);
        expected.features.insert(expected.features.end(), &features[4 * row],
                                 &features[4 * row] + 4);
      }
      const auto y =
          spvox::prune(x, tensor_on<float, 1>(on, {std::ssize(logits)}, logits), capacity);
      REQUIRE((indices_of(y) == expected.indices));
      CHECK((features_of(y) == expected.features));
      CHECK(relative_error(values_of(conv(y)), dense_convolution(expected, conv)) < 2e-6);
      if (capacity == 50) {
        check_error<spvox::CapacityError>([&] { y.coordinates().check(); }, {"prune"});
      }
    }
  }

  TEST_CASE("prune takes flags, and checks their number") {
    const Device on = device();
    const auto x = Input<>{100000, {{0, 9, 9, 9}, {0, 1, 1, 1}, {0, 5, 5, 5}}, {1, 2, 3}}.on(on);
    using Flags = spvox::Tensor<bool, 1, Device>;
    const auto y = spvox::prune(x, Flags(on, {3}, {true, false, true}));
    CHECK((values_of(spvox::features_at(y, x.indices())) == std::vector<double>{1, 0, 3}));
    CHECK(spvox::prune(x, Flags::zeros(on, {3})).rows() == 0);
    CHECK((Flags(on, {2}, {true, false}).to_vector() == std::vector{true, false}));
    check_error<spvox::InvalidArgument>([&] { return spvox::prune(x, Flags::zeros(on, {2})); },
                                        {"spvox::prune", "3 rows", "got 2"});
  }

  TEST_CASE("any cell can be looked up, and none aliases another") {
    const Device on = device();
    Random random(27);
    const auto input = random_input<float, 3>(random, 5, 120, 8, 2);
    Input<3> queries{5, {}, {}};
    std::vector<int> rows;
    std::vector<double> expected;
    for (int i = 0; i < 2000; ++i) {
      Index<3>& cell = queries.indices.emplace_back(Index<3>{random.between(-1, 2)});
      for (int axis = 1; axis < 4; ++axis) cell[axis] = random.between(-1, 5);
      const auto row = std::ranges::find(input.indices, cell) - input.indices.begin();
      rows.push_back(row < 120 ? static_cast<int>(row) : -1);
      for (int c = 0; c < 8; ++c) expected.push_back(row < 120 ? input.features[row * 8 + c] : 0);
    }
    const auto x = input.on(on);
    const spvox::Tensor<int, 2, Device> cells(on, {2000, 4}, queries.cells().indices);
    CHECK((spvox::find_rows(x.coordinates(), cells).to_vector() == rows));
    CHECK((values_of(spvox::features_at(x, cells)) == expected));
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::features_at(x, cells.reshape<2>({4000, 2})); },
        {"spvox::features_at", "4 columns"});
  }

  TEST_CASE("gather_rows takes rows by number, and names one that is missing") {
    using Rows = spvox::Tensor<std::int64_t, 1, Device>;
    const Device on = device();
    const spvox::Tensor<int, 2, Device> table(on, {3, 2}, {1, 2, 3, 4, 5, 6});
    CHECK((spvox::gather_rows(table, Rows(on, {3}, {2, 0, 2})).to_vector() ==
           std::vector{5, 6, 1, 2, 5, 6}));
    for (const std::int64_t stray : {std::int64_t{3}, std::int64_t{-1}, std::int64_t{1} << 32}) {
      check_error<spvox::InvalidArgument>(
          [&] { return spvox::gather_rows(table, Rows(on, {3}, {0, stray, 9})); },
          {"spvox::gather_rows: index " + std::to_string(stray) + " at position 1", "3 rows"});
    }
    const auto ones = block_of_ones(2).on(on);
    const auto roomy = spvox::add_union(ones, ones, 20);
    CHECK((values_of(spvox::gather_rows(roomy, Rows(on, {1}, {7}))) == std::vector{2.0}));
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::gather_rows(roomy, Rows(on, {1}, {8})); }, {"8 rows"});
  }

  TEST_CASE("with a capacity, merging keeps the first cells and leaves its faults to check()") {
    const Device on = device();
    const auto merge = [&](int last_cell, int capacity) {
      return spvox::merge_duplicates<1>(
          tensor_on<float, 2>(on, {5, 1}, {1, 2, 4, 8, 16}),
          spvox::Tensor<int, 2, Device>(on, {5, 2}, {0, 3, 0, 1, 0, 3, 0, 1, 0, last_cell}), 6, 1,
          spvox::Merge::sum, capacity);
    };
    const auto sums = [](const auto& y) { return y.features().slice(0, y.rows()).to_vector(); };
    CHECK((sums(merge(5, 9)) == std::vector<float>{10, 5, 16}));
    CHECK_NOTHROW(merge(5, 3).coordinates().check());
    for (const int last_cell : {5, 6})
      CHECK((sums(merge(last_cell, 2)) == std::vector<float>{10, 5}));
    check_error<spvox::CapacityError>([&] { merge(5, 2).coordinates().check(); },
                                      {"merge_duplicates", "at least 3"});
    check_error<spvox::InvalidArgument>([&] { merge(6, 9).coordinates().check(); },
                                        {"row 4", "x = 6"});
  }
}

}  // namespace test
