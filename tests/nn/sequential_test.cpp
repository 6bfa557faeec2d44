#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("nn") {
  using Inner = spvox::Sequential<spvox::ReLU>;
  static_assert(
      std::is_same_v<decltype(spvox::Sequential{std::declval<Inner>()}), spvox::Sequential<Inner>>);

  TEST_CASE("a batch norm on its own follows its formula") {
    const Device on = device();
    spvox::BatchNorm1d<float, Device> norm(on, {.channels = 2, .eps = 1});
    norm.set_weight({on, {2}, {4, -1}});
    norm.set_bias({on, {2}, {1, 0}});
    norm.set_running_mean({on, {2}, {2, 0}});
    norm.set_running_var({on, {2}, {3, 15}});
    const auto x = Input<>{4, {{0, 0, 0, 0}, {0, 1, 0, 0}}, {3, 8, 0, -4}, 2}.on(on);
    CHECK((features_of(norm(x)) == std::vector<float>{3, -2, -3, 1}));
    CHECK((features_of(spvox::ReLU{}(norm(x))) == std::vector<float>{3, 0, 0, 1}));
    check_error<spvox::InvalidArgument>([&] { return decltype(norm)(on, {2, -1}); }, {"eps", "-1"});
    check_error<spvox::InvalidArgument>([&] { return norm(block_of_ones(1).on(on)); },
                                        {"rows of 1"});
  }

  TEST_CASE("a Sequential equals its layers one by one, on any device") {
    const Device on = device();
    Random random(10);
    const auto x = random_input<float, 3>(random, 8, 100, 4).on(on);
    const spvox::SubMConv3d<float, Device> first(on, {4, 8});
    const spvox::SparseConv3d<float, Device> second(on, {8, 8, 2, 2});
    const auto norm = random_norm<float>(random, on, 8);
    const spvox::ReLU relu;
    const spvox::Sequential net{
        first, norm, relu, norm, spvox::Sequential{second, relu}, norm, [](const auto& y) {
          return y.dense();
        }};
    const auto expected = norm(relu(second(norm(relu(norm(first(x))))))).dense().to_vector();
    CHECK(relative_error(net(x).to_vector(), expected) < 1e-6);
    const spvox::Cpu cpu{1};
    CHECK(relative_error(net.to(cpu)(x.to(cpu)).to_vector(), expected) < 1e-6);
  }

  TEST_CASE("a Sequential folds the norm into the convolution") {
    const Device on = device();
    // The sum, 80000, is too large for Half. Only a fused norm sees it before it is rounded.
    const spvox::BatchNorm1d<spvox::Half, Device> quarter(on, {.channels = 1, .eps = 15});
    const spvox::Sequential net{unit_layer<spvox::SubMConv3d<spvox::Half, Device>>(on, {2, 1}),
                                quarter};
    const auto x = Input<>{1, {{0, 0, 0, 0}}, {40000, 40000}, 2}.on<spvox::Half>(on);
    CHECK(features_of(net(x)).front() == 20000);
  }
}

}  // namespace test
