// It takes 5 GB, so it runs only if SPVOX_TEST_LARGE is set.
#include <cstdlib>

#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("large" * doctest::skip(std::getenv("SPVOX_TEST_LARGE") == nullptr)) {
  TEST_CASE("the last row of features beyond 2^31 bytes is right") {
    using spvox::Cpu;
    constexpr int channels = 256;
    constexpr int rows = (1 << 21) + 1000;
    const Cpu cpu;
    const auto indices = spvox::Tensor<int, 2, Cpu>::zeros(cpu, {rows, 2});
    for (int row = 0; row < rows; ++row) indices(row, 1) = row;
    const auto features = spvox::Tensor<float, 2, Cpu>::zeros(cpu, {rows, channels});
    features(rows - 2, channels - 1) = 3;
    features(rows - 1, channels - 1) = 4;
    const spvox::SparseTensor<float, 1, Cpu> x(features, indices, rows);
    const auto last = [](const auto& y) { return y.features()(y.rows() - 1, y.channels() - 1); };

    using Subm = spvox::SubMConv1d<float, Cpu>;
    CHECK(last(unit_layer<Subm>(cpu, {channels, 1})(x)) == 7);
    CHECK(last(unit_layer<Subm>(cpu, {channels, channels, 3, 1, 16})(x)) == 7);
    CHECK(last(unit_layer<Subm>(cpu, {channels, channels, 3, 1, channels})(x)) == 7);
    CHECK(last(unit_layer<spvox::Linear<float, Cpu>>(cpu, {channels, 1})(x)) == 4);
    const auto coarse = spvox::SparseMaxPool1d{}(x);
    CHECK(last(coarse) == 4);
    CHECK(last(unit_layer<spvox::SparseInverseConv1d<float, Cpu>>(cpu, {channels, channels, 2, 16})(
              coarse, x.coordinates())) == 4);
    CHECK(last(spvox::add(x, x)) == 8);
    const auto depthwise = unit_layer<Subm>(cpu, {channels, channels, 3, 1, channels});
    CHECK(spvox::backward(depthwise, x, features, {.input = false})
              .weight.value()(channels - 1, 1, 0) == 25);
    CHECK(last(spvox::add_union(x, x)) == 8);
    CHECK(last(spvox::LayerNorm<float, Cpu>(cpu, {channels})(x)) > 15);
    CHECK(spvox::SparseGlobalMaxPool{}(x)(0, channels - 1) == 4);
    CHECK(spvox::features_at(x, indices.slice(rows - 1, rows))(0, channels - 1) == 4);
    CHECK(last(spvox::from_dense(x.dense(spvox::DenseLayout::channels_last),
                                 spvox::DenseLayout::channels_last)) == 4);
  }
}

}  // namespace test
