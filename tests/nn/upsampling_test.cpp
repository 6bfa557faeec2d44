// Transposed and inverse convolutions: answers known by hand, many rows, and errors.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("convolution") {
  using Strided = spvox::SparseConv3d<float, Device>;
  using Transposed = spvox::SparseConvTranspose3d<float, Device>;
  using Inverse = spvox::SparseInverseConv3d<float, Device>;

  TEST_CASE("an inverse convolution returns to its target, and to no other") {
    using spvox::InvalidArgument;
    const Device on = device();
    const Input<> input{5, {{0, 0, 0, 4}, {0, 0, 0, 0}, {0, 0, 0, 1}}, {100, 1, 10}};
    const auto x = input.on(on);
    const auto coarse = unit_layer<Strided>(on, {1, 1, 2, 2})(x);
    Inverse up(on, {1, 1, 2});
    set_weight(up, {1, 2, 0, 0, 0, 0, 0, 0});
    up.set_bias({on, {1}, {0.5F}});

    const auto other_frame = input.on(on).coordinates();
    check_error<InvalidArgument>([&] { return up(coarse, other_frame); },
                                 {"spvox::SparseInverseConv3d", "not made from the target's"});
    check_error<InvalidArgument>([&] { return up(x, x.coordinates()); }, {"not made from"});
    check_error<InvalidArgument>([&] { return Inverse(on, {1, 1, 3})(coarse, x.coordinates()); },
                                 {"[3, 3, 3]", "[2, 2, 2]"});
    x.coordinates().release_pairs();  // the way back does not depend on the cache
    const auto y = up(coarse, x.coordinates());
    CHECK(y.coordinates().same_as(x.coordinates()));
    CHECK((features_of(y) == std::vector<float>{0.5F, 11.5F, 22.5F}));
    const spvox::Sequential halved{spvox::ReLU{}, up, spvox::BatchNorm1d<float, Device>(on, {1, 3}),
                                   spvox::ReLU{}};
    CHECK(
        (features_of(halved(coarse, x.coordinates())) == std::vector<float>{0.25F, 5.75F, 11.25F}));
  }

  TEST_CASE("reversed pairs are right for many rows, with or without a capacity") {
    const Device on = device();
    Random random(21);
    const Cells cells = random.cells({10, 30, 30}, 2, 2500);
    const auto fine = coordinates_on<3>(on, cells);
    const Geometry geometry{{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
    for (const auto capacity : {std::optional<int>{}, std::optional{3000}}) {
      const auto coarse =
          Strided(on, {1, 1, 3, 2, 1, 1, 1, true, 0, capacity}).pairs(fine).output();
      CHECK((Inverse(on, {1, 1, 3}).pairs(coarse, fine).neighbors().to_vector() ==
             inverse_pairs(cells_of(coarse), cells, geometry).neighbors));

      const DensePairs expected = transposed_pairs(cells_of(coarse), geometry);
      Transposed::Options options{1, 1, 3, 2, 1, 1};
      if (capacity) options.capacity = 20000;
      const auto spread = Transposed(on, options).pairs(coarse);
      REQUIRE((cells_of(spread.output()) == expected.output));
      CHECK(
          (spread.neighbors().slice(0, expected.output.rows()).to_vector() == expected.neighbors));
    }
  }

  TEST_CASE("a transposed convolution keeps its first rows on overflow") {
    const Device on = device();
    const auto layer = unit_layer<Transposed>(
        on, {.in_channels = 1, .out_channels = 1, .kernel_size = 2, .stride = 2, .capacity = 3});
    const auto y = layer(Input<>{4, {{0, 1, 1, 1}}, {7}}.on(on));
    CHECK((indices_of(y) == std::vector<Index<3>>{{0, 2, 2, 2}, {0, 2, 2, 3}, {0, 2, 3, 2}}));
    CHECK((features_of(y) == std::vector<float>{7, 7, 7}));
    check_error<spvox::CapacityError>([&] { y.coordinates().check(); },
                                      {"SparseConvTranspose3d", "at least 8"});
  }

  TEST_CASE("a transposed convolution can widen the keys") {
    const Device on = device();
    const auto x = Input<>{1000, {{3, 999, 999, 999}}, {2}, 1, 4}.on(on);
    const auto y = unit_layer<Transposed>(on, {1, 1, {1, 1, 2}, 2})(x);
    CHECK((indices_of(y) == std::vector<Index<3>>{{3, 1998, 1998, 1998}, {3, 1998, 1998, 1999}}));
    CHECK((features_of(y) == std::vector<float>{2, 2}));
  }

  TEST_CASE("a transposed convolution rejects geometry that does not fit") {
    using spvox::InvalidArgument;
    const Device on = device();
    const auto x = block_of_ones(2).on(on);
    check_error<InvalidArgument>([&] { return Transposed(on, {1, 1, 3, 2, 0, {0, 2, 0}}); },
                                 {"SparseConvTranspose3d: output_padding", "0 to 1 on axis y"});
    check_error<InvalidArgument>([&] { return Transposed(on, {1, 1, 3, 1, 0, 0, 0}); },
                                 {"dilation"});
    check_error<InvalidArgument>([&] { return Transposed(on, {1, 1, 3, 1, 2})(x); },
                                 {"none of the 4 output cells on axis z", "at most 1"});
    check_error<InvalidArgument>([&] { return Transposed(on, {1, 1, 3, 2147483646})(x); },
                                 {"2^31"});
  }
}

}  // namespace test
