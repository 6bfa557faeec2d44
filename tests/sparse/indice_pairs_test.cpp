#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {

TEST_SUITE("ops") {
  using Subm = spvox::SubMConv3d<float, Device>;
  using Strided = spvox::SparseConv3d<float, Device>;

  TEST_CASE("pairs are cached by geometry") {
    const Device on = device();
    const auto x = block_of_ones(3).on(on);
    CHECK(features_of(unit_layer<Subm>(on, {1, 1, {1, 3, 3}})(x))[13] == 9);
    CHECK(features_of(unit_layer<Subm>(on, {1, 1, 3})(x))[13] == 27);
    CHECK(features_of(unit_layer<Subm>(on, {1, 1, 3, 2})(x))[13] == 1);
    CHECK(Subm(on, {1, 1}).pairs(x.coordinates()).count() == 7 * 7 * 7);

    const Strided down(on, {1, 1, 2, 2});
    const auto first = down(x).coordinates();
    CHECK(Strided(on, {1, 5, 2, 2})(x).coordinates().same_as(first));
    x.coordinates().release_pairs();
    CHECK_FALSE(down(x).coordinates().same_as(first));
  }

  TEST_CASE("many rows give the dense pairs, shuffled or sorted") {
    const Device on = device();
    Random random(4);
    auto input = random_input<float, 3>(random, {12, 40, 40}, 9000, 1, 2);
    for (const bool sorted : {false, true}) {
      if (sorted) std::ranges::sort(input.indices);
      check_against_dense<float>(input, Subm(on, {1, 1}));
      check_against_dense<float>(input, Strided(on, {1, 1, 3, 2, 1}));
    }
    check_against_dense<float>(random_input<float, 3>(random, 40, 600, 1),
                               Strided(on, {1, 1, 3, 1, 1}));
    check_against_dense<float>(random_input<float, 3>(random, 20, 2100, 1), Subm(on, {1, 1, 5}));
  }

  TEST_CASE("keys of 64 bits give what keys of 32 do") {
    const Device on = device();
    Random random(5);
    const auto small = random_input<float, 3>(random, 8, 300, 2, 3);
    const Subm subm(on, {2, 3});
    const Strided down(on, {3, 2, 2, 2});
    const auto expected = down(subm(small.on(on)));
    // The first grid's output fits 32 bits again; the second's does not.
    for (const spvox::Extents<3> shape :
         {spvox::Extents<3>{40, 1600, 1408}, {4000, 40000, 40000}}) {
      Input<> far{shape, small.indices, small.features, 2, 64};
      const Index<3> shift{61, shape[0] - 8, shape[1] - 8, shape[2] - 8};
      auto indices = indices_of(expected);
      for (int column = 0; column < 4; ++column) {
        for (auto& index : far.indices) index[column] += shift[column];
        for (auto& index : indices) index[column] += shift[column] / (column == 0 ? 1 : 2);
      }
      const auto y = down(subm(far.on(on)));
      CHECK((indices_of(y) == indices));
      CHECK(same_bits(features_of(y), features_of(expected)));
    }
  }

  TEST_CASE("a roomy capacity changes no result") {
    const Device on = device();
    Random random(6);
    const auto x = random_input<float, 3>(random, 12, 150, 3).on(on);
    const auto rest = [&](const auto& y) {
      return Strided(on, {4, 2, 2, 2})(spvox::ReLU{}(Subm(on, {5, 4})(y)));
    };
    const auto exact = Strided(on, {3, 5, 3, 2, 1})(x);
    const auto bounded = Strided(on, {3, 5, 3, 2, 1, 1, 1, true, 0, 1000})(x);
    CHECK(bounded.features().extent(0) == 1000);
    CHECK(bounded.rows() == exact.rows());
    CHECK(same_bits(bounded.dense().to_vector(), exact.dense().to_vector()));
    CHECK(same_bits(features_of(rest(bounded)), features_of(rest(exact))));
    CHECK(same_bits(features_of(bounded.to(spvox::Cpu{1})), features_of(exact)));
    CHECK(Subm(on, {5, 4}).pairs(bounded.coordinates()).count() ==
          Subm(on, {5, 4}).pairs(exact.coordinates()).count());
    CHECK_NOTHROW(rest(bounded).coordinates().check());
  }

  TEST_CASE("an overflow keeps the first rows, and later layers report it") {
    const Device on = device();
    const auto x = Input<>{8, {{0, 1, 1, 1}}, {1}}.on(on);
    const auto y = unit_layer<Strided>(on, {1, 1, 3, 2, 1, 1, 1, false, 0, 4})(x);
    CHECK((indices_of(y) ==
           std::vector<Index<3>>{{0, 0, 0, 0}, {0, 0, 0, 1}, {0, 0, 1, 0}, {0, 0, 1, 1}}));
    const auto z = unit_layer<Strided>(on, {1, 1, 2, 2})(y).to(spvox::Cpu{1});
    CHECK((features_of(z) == std::vector<float>{4}));
    try {
      z.coordinates().check();
      FAIL("the overflow went unreported");
    } catch (const spvox::CapacityError& error) {
      CHECK(error.needed() == 8);
    }
  }
}

}  // namespace test
