#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("ops") {
  using spvox::DenseLayout;

  TEST_CASE_TEMPLATE("dense maps of both layouts go there and back", T, float, spvox::Half) {
    const Device on = device();
    Random random(28);
    for (const int channels : {3, 16}) {
      auto input = random_input<T, 3>(random, {3, 4, 5}, 40, channels, 2);
      std::ranges::sort(input.indices);
      std::fill_n(input.features.begin(), channels - 1, 0.0F);  // one channel is enough
      input.batch_size = 3;
      std::vector<double> first(180 * channels);
      std::vector<double> last = first;
      for (int i = 0; i < 40 * channels; ++i) {
        const auto [b, z, y, x] = input.indices[i / channels];
        const int cell = (z * 4 + y) * 5 + x;
        first[(b * channels + i % channels) * 60 + cell] = input.features[i];
        last[(b * 60 + cell) * channels + i % channels] = input.features[i];
      }
      const auto x = input.template on<T>(on);
      CHECK((x.dense().shape() == spvox::Shape<5>{3, channels, 3, 4, 5}));
      CHECK((x.dense(DenseLayout::channels_last).shape() == spvox::Shape<5>{3, 3, 4, 5, channels}));
      for (const auto layout : {DenseLayout::channels_first, DenseLayout::channels_last}) {
        const auto map = x.dense(layout);
        CHECK((values_of(map) == (layout == DenseLayout::channels_first ? first : last)));
        for (const int offset : {0, 1}) {
          const std::int64_t end = offset + map.size();
          const auto stale = tensor_on<float, 1>(device(), {end}, std::vector<double>(end, 9));
          const auto own = stale.slice(offset, end).template reshape<5>(map.shape());
          x.dense_into(own, layout);
          CHECK((values_of(own) == values_of(map)));
        }
        const auto back = spvox::from_dense(map, layout);
        CHECK((cells_of(back.coordinates()) == input.cells()));
        CHECK((features_of(back) == input.features));
        CHECK((values_of(spvox::features_at(back, x.indices())) == values_of(x)));
      }
    }
  }

  TEST_CASE("a map of the caller's must have the right shape") {
    const auto x = Input<>{{2, 1, 2}, {{0, 1, 0, 0}}, {5, 7}, 2}.on(device());
    const spvox::Tensor<spvox::Half, 4, Device> map(x.device(), {1, 4, 1, 2});
    spvox::birds_eye_view_into(x, map);
    check_error<spvox::InvalidArgument>(
        [&] { spvox::birds_eye_view_into(x, map.reshape<4>({1, 2, 2, 2})); },
        {"birds_eye_view_into", "[1, 4, 1, 2], got [1, 2, 2, 2]"});
    check_error<spvox::InvalidArgument>([&] { x.dense_into(map.reshape<5>({1, 2, 2, 2, 1})); },
                                        {"dense_into", "[1, 2, 2, 1, 2]"});
    CHECK((values_of(map) == std::vector<double>{0, 0, 5, 0, 0, 0, 7, 0}));
  }

  TEST_CASE("from_dense keeps NaN, drops negative zero, and honours a capacity") {
    const Device on = device();
    const spvox::Tensor<float, 3, Device> map(on, {1, 5, 1}, {-0.0F, NAN, 0, 2, 3});
    const auto y = spvox::from_dense(map, DenseLayout::channels_last, 2);
    CHECK((indices_of(y) == std::vector<Index<1>>{{0, 1}, {0, 3}}));
    check_error<spvox::CapacityError>([&] { y.coordinates().check(); },
                                      {"from_dense", "at least 3"});
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::from_dense(map.slice(0, 0), DenseLayout::channels_last); },
        {"[0, 5, 1]"});
  }

  TEST_CASE_TEMPLATE("corner pooling is the maximum towards a side", T, float, spvox::Half) {
    using spvox::CornerSide;
    const Device on = device();
    Random random(29);
    for (const auto& [height, width] : {std::pair{1, 1}, {9, 21}, {5, 32}}) {
      const auto values = random.values<T>(6 * height * width);
      const auto map = tensor_on<T, 4>(on, {2, 3, height, width}, values);
      for (const auto& [side, dy, dx] : {std::tuple{CornerSide::top, 1, 0},
                                         {CornerSide::bottom, -1, 0},
                                         {CornerSide::left, 0, 1},
                                         {CornerSide::right, 0, -1}}) {
        std::vector<double> expected(values.size(), -2);
        for (int i = 0; i < 6 * height * width; ++i) {
          const int plane = i / width / height;
          for (int y = i / width % height, x = i % width;
               y >= 0 && y < height && x >= 0 && x < width; y += dy, x += dx) {
            expected[i] = std::max<double>(expected[i], values[(plane * height + y) * width + x]);
          }
        }
        CHECK((values_of(spvox::corner_pool(map, side)) == expected));
      }
    }
  }
}

}  // namespace test
