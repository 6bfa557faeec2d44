#include "support/dense_convolution.hpp"
#include "support/device.hpp"
#include "support/mixed_types.hpp"

namespace test {

TEST_SUITE("cpu") {
  using spvox::Cpu;

  TEST_CASE_TEMPLATE("every instruction set of this machine matches", T, EVERY_FEATURE_TYPE) {
    for (const auto set : spvox::supported_instruction_sets()) {
      const Cpu cpu{2, set};
      Random random(12);
      // Between them, these widths use every register tile.
      for (const int out : {1, 16, 19, 48, 64, 80, 120}) {
        INFO(name(set), ", ", out, " channels");
        const auto layer =
            random_layer<T, spvox::SubMConv3d<T, Cpu>>(random, cpu, {out / 2 + 3, out});
        const auto input = random_input<T, 3>(random, 12, 500, out / 2 + 3);
        check_against_dense<T>(input, layer);
        const auto x = input.template on<T>(cpu);
        const auto y = layer(x);
        const auto expected = convolved_back(dense_pairs(input, layer.options()), values_of(x),
                                             weights_of(layer), values_of(y));
        CHECK(relative_error(values_of(spvox::backward(layer, x, y.features()).weight),
                             expected.weight) <= layer_tolerance<spvox::Accumulator<T>>);
        check_against_dense<T>(
            random_input<T, 3>(random, 12, 500, out),
            random_layer<T, spvox::SubMConv3d<T, Cpu>>(
                random, cpu, {.in_channels = out, .out_channels = out, .groups = out}));
      }
    }
  }

  TEST_CASE("a kernel's output need not have the type of its input") { check_mixed_types(Cpu{1}); }

  TEST_CASE("freed memory serves a tensor of about its size") {
    const Cpu cpu{1};
    const void* first = spvox::Tensor<float, 1, Cpu>(cpu, {100000}).data();
    const spvox::Tensor<float, 1, Cpu> small(cpu, {10});
    CHECK(spvox::Tensor<float, 1, Cpu>(cpu, {105000}).data() == first);
  }

  TEST_CASE("a Cpu rejects what it cannot do") {
    using spvox::InstructionSet;
    check_error<spvox::OutOfMemory>([] { return spvox::Tensor<char, 1, Cpu>(Cpu{1}, {1LL << 58}); },
                                    {"bytes"});
    const bool arm = Cpu{}.instruction_set() == InstructionSet::neon;
    check_error<spvox::InvalidArgument>([] { return Cpu{0}; }, {"spvox::Cpu", "threads", "got 0"});
    check_error<spvox::InvalidArgument>(
        [&] { return Cpu{1, arm ? InstructionSet::avx2 : InstructionSet::neon}; }, {"cannot run"});
  }
}

}  // namespace test
