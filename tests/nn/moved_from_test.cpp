// Nothing that has been moved from crashes, or passes for what it was.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {
namespace {

template <class Object, class Use>
void check_after_move(Object object, const Use& use) {
  const Object taker = std::move(object);
  CHECK_NOTHROW(static_cast<void>(use(taker)));
  // NOLINTNEXTLINE(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  check_error<spvox::InvalidArgument>([&] { return use(object); }, {"after a move"});
}

}  // namespace

TEST_SUITE("nn") {
  TEST_CASE("what has been moved from is an error to use") {
    const Device on = device();
    const auto x = block_of_ones(2, 4).on(on);
    const spvox::SubMConv3d<float, Device> conv(on, {4, 4});
    const auto call = [&](const auto& layer) { return layer(x); };
    const auto save = [](const auto& layer) {
      return spvox::state_dict(layer, spvox::WeightLayout::spconv1);
    };
    const auto check_layer = [&](const auto& layer) {
      check_after_move(layer, call);
      check_after_move(layer, save);
    };
    check_layer(conv);
    check_layer(spvox::BatchNorm1d<float, Device>(on, {4}));
    check_layer(spvox::LayerNorm<float, Device>(on, {4}));
    check_after_move(spvox::Sequential{conv, spvox::ReLU{}}, call);
    check_after_move(spvox::SpUNet<float, Device>(on, {4, 2, 4, {4, 4}, {1, 1}}), call);
    check_after_move(spvox::Embedding<float, Device>(on, {2, 4}),
                     [&](const auto& table) { return table(x.indices()); });
    const auto nothing = spvox::voxelize(spvox::Tensor<float, 2, Device>(on, {0, 4}),
                                         spvox::SpMiddleFHD<float, Device>::kitti_voxels());
    check_after_move(spvox::SpMiddleFHD<float, Device>(on),
                     [&](const auto& model) { return model(nothing.tensor); });

    const auto pairs = conv.pairs(x.coordinates());
    const auto packed = spvox::pack_weight<float>(conv.weight());
    check_after_move(x, [&](const auto& input) { return conv(input); });
    check_after_move(x.coordinates(), [](const auto& cells) { return cells.rows(); });
    check_after_move(pairs, [&](const auto& given) { return spvox::convolve(x, given, packed); });
    check_after_move(packed, [&](const auto& given) { return spvox::convolve(x, pairs, given); });
    check_after_move(spvox::PointRecords(x.features()),
                     [](const auto& points) { return points.to_tensor(); });
  }
}

}  // namespace test
