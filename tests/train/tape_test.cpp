#include "support/checks.hpp"
#include "support/small_model.hpp"

namespace test {

TEST_SUITE("training") {
  using Small = SmallModel<float, Device>;

  TEST_CASE("both devices start from the same weights and find the same gradients") {
    const Device on = device();
    const spvox::Cpu cpu{1};
    Small model(on, 5);
    SmallModel<float, spvox::Cpu> host(cpu, 5);
    CHECK((state_of(model) == state_of(host)));
    CHECK((state_of(model) != state_of(Small(on, 6))));
    check_each_gradient(small_gradients(model, on, 1, 3000), small_gradients(host, cpu, 1, 3000),
                        1e-5);
  }

  TEST_CASE_TEMPLATE("narrow features train fp32 weights", T, spvox::Half, spvox::BFloat16) {
    const Device on = device();
    Small exact(on);
    SmallModel<T, Device> model(on);
    auto gradients = small_gradients(model, on, 2, 200, 1024);
    gradients.scale(1.0 / 1024);
    check_each_gradient(gradients, small_gradients(exact, on, 2), 4 * layer_tolerance<T>);

    const double too_large = std::is_same_v<T, spvox::Half> ? 1e9 : 1e42;
    auto overflowed = small_gradients(model, on, 2, 200, too_large);
    CHECK_FALSE(std::isfinite(overflowed.norm()));
    overflowed.clip(1);
    CHECK_FALSE(std::isfinite(overflowed.norm()));
  }

  TEST_CASE("a batch norm trains as PyTorch's does") {
    const Device on = device();
    spvox::BatchNorm1d<float, Device> norm(on, {.channels = 1, .eps = 4, .momentum = 0.25});
    const auto before = norm;
    const auto run = [&](const std::vector<double>& values,
                         const spvox::TapeOptions& options = {}) {
      const spvox::Tape tape(on, norm, options);
      return values_of(
          norm(tape.track(tensor_on<float, 2>(on, {std::ssize(values), 1}, values))).value());
    };
    const auto counted = [&] {
      return spvox::state_dict(norm, spvox::WeightLayout::spconv2)
          .tensors.at("num_batches_tracked")
          .values<std::int64_t>()[0];
    };
    // The mean is 6, and the variance 12, or unbiased 16.
    CHECK((run({0, 8, 8, 8}) == std::vector{-1.5, 0.5, 0.5, 0.5}));
    CHECK(values_of(norm.running_mean())[0] == 1.5);
    CHECK(values_of(norm.running_var())[0] == 4.75);
    CHECK(counted() == 1);
    CHECK(values_of(before.running_mean())[0] == 0);

    const auto state = state_of(norm);
    CHECK(run({1.5, 1.5}, {.batch_statistics = false})[0] == doctest::Approx(0));
    CHECK(run({9})[0] == 0);
    CHECK((state_of(norm) == state));
  }

  TEST_CASE("an empty batch gives zero gradients and leaves the statistics alone") {
    const Device on = device();
    Small model(on);
    const auto before = state_of(model);
    double loss = -1;
    CHECK(small_gradients(model, on, 3, 0, 1, &loss).norm() == 0);
    CHECK(loss == 0);

    // With a capacity, kernels are launched and find no rows.
    const auto none = Input<>{4, {}, {}, 2, 3}.on(on);
    for (const auto& x : {none, spvox::add_union(none, none, 9)}) {
      spvox::Tape tape(on, model);
      const auto y =
          spvox::SparseAvgPool3d{}(spvox::SparseMaxPool3d{}(spvox::GELU{}(model(tape.watch(x)))));
      const auto pooled =
          spvox::add(spvox::SparseGlobalMaxPool{}(y), spvox::SparseGlobalAvgPool{}(y));
      const auto ones = tensor_on<float, 2>(on, {3, 2}, std::vector(6, 1));
      CHECK(tape.backward(spvox::mean_squared_error(pooled, ones) +
                          spvox::mean_squared_error(y, y.value()))
                .norm() == 0);
    }
    CHECK((state_of(model) == before));
  }

  TEST_CASE("a capacity changes no bit of a gradient") {
    const Device on = device();
    Random random(48);
    const auto x = random_input<float, 3>(random, 20, 2500, 2).on(on);
    const auto gradients = [&](std::optional<int> capacity) {
      Small model(on);
      spvox::Tape tape(on, model);
      const auto input = spvox::add_union(x, x, capacity);
      return values_of(tape.backward(spvox::mean_squared_error(model(tape.track(input)), input)));
    };
    CHECK(same_bits(gradients(9000), gradients({})));
  }

  TEST_CASE("members that began as copies get gradients of their own") {
    const Device on = device();
    const auto layer = unit_layer<spvox::Linear<float, Device>>(on, {1, 1});
    spvox::Sequential net{layer, spvox::LeakyReLU{0.5}, layer};
    spvox::Tape tape(on, net);
    const auto x = tensor_on<float, 2>(on, {1, 1}, {-4});
    const auto gradients = tape.backward(spvox::weighted_sum(net(tape.track(x)), x));
    CHECK((values_of(gradients) == std::vector<double>{8, 8}));
  }

  TEST_CASE("a read-only input can be a residual, and be assigned to") {
    const Device on = device();
    auto layer = unit_layer<spvox::Linear<float, Device>>(on, {1, 1});
    spvox::Tape tape(on, layer);
    const auto x = tape.watch(spvox::Tensor<const float, 2, Device>(on, {1, 1}, {3}));
    auto y = x;
    for (int i = 0; i < 2; ++i) y = layer(y, {.residual = y});
    check_error<spvox::InvalidArgument>([&] { return x.gradient(); }, {"none yet"});
    const auto gradients =
        tape.backward(spvox::weighted_sum(y.reshape<1>({1}), tensor_on<float, 1>(on, {1}, {1})));
    CHECK(values_of(x.gradient())[0] == 4);  // of 3 (w + 1)^2
    CHECK(values_of(gradients)[0] == 12);
  }

  TEST_CASE("a tape rejects what it cannot play") {
    using spvox::InvalidArgument;
    const Device on = device();
    Small model(on);
    const auto x = block_of_ones(2, 2).on(on);
    spvox::Tape tape(on, model);
    spvox::Tape other(on, model, {.gradients = false});
    const auto input = tape.track(x);
    const auto loss = spvox::mean_squared_error(model(input), x);
    const auto unkept = spvox::mean_squared_error(model(other.track(x)), x);
    check_error<InvalidArgument>([&] { return Small(on)(input); },
                                 {"not in the tape's model", "for_each_member"});
    check_error<InvalidArgument>([&] { return spvox::add(input, other.track(x)); },
                                 {"different tapes"});
    check_error<InvalidArgument>([&] { return loss + unkept; }, {"different tapes"});
    check_error<InvalidArgument>([&] { return tape.backward(unkept); }, {"another tape"});
    check_error<InvalidArgument>([&] { return other.backward(unkept); }, {".gradients = true"});
    check_error<InvalidArgument>([&] { return spvox::add_union(input, input, 20).features(); },
                                 {"unused rows"});
    const auto gradients = tape.backward(loss);
    CHECK(gradients.norm() > 0);
    check_error<InvalidArgument>([&] { return tape.backward(loss); }, {"has been played"});
    check_error<InvalidArgument>([&] { return model(input); }, {"has been played"});
    check_error<InvalidArgument>([&] { return input.gradient(); }, {"Tape::watch"});
    check_error<InvalidArgument>([&] { return gradients.at("stem"); }, {"no parameter 'stem'"});
  }

  TEST_CASE("a batch that is not finite leaves the running statistics as they were") {
    const Device on = device();
    spvox::BatchNorm1d<float, Device> norm(on, {.channels = 4, .momentum = 0.5});
    const float endless = std::numeric_limits<float>::infinity();
    // The third channel is finite, but its variance is not.
    const spvox::Tensor<float, 2, Device> x(on, {2, 4},
                                            {endless, std::nanf(""), 3e38F, 1, 1, 1, -3e38F, 3});
    const spvox::Tape tape(on, norm);
    static_cast<void>(norm(tape.track(x)));
    CHECK((norm.running_mean().to_vector() == std::vector<float>{0, 0, 0, 1}));
    CHECK((norm.running_var().to_vector() == std::vector<float>{1, 1, 1, 1.5F}));
  }
}

}  // namespace test
