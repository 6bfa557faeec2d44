// Each dot product that this processor has.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"
#include "support/int8_reference.hpp"

namespace test {

TEST_SUITE("integers") {
  TEST_CASE("every dot product of int8 gives the bits of an integer loop") {
    for (const spvox::InstructionSet set : spvox::supported_instruction_sets()) {
      const spvox::Cpu cpu{2, set};
      auto& dots = spvox::detail::Access::state(cpu)->dots.int8;
      do {
        INFO(name(set), ", dots ", static_cast<int>(dots.back()));
        check_int8_extremes(cpu);
        check_int8_layer<float>(cpu, 600, 6, 18, 2);
        // Inputs of an odd number of words, of an even one, and of enough to be deep.
        for (const int inputs : {68, 72, 264}) {
          for (const int outputs : {32, 48, 112}) check_int8_layer<float>(cpu, 31, inputs, outputs);
        }
        check_int8_layer<float>(cpu, 600, 16, 38, 2);
        dots.pop_back();
      } while (!dots.empty() && set == spvox::Cpu{1}.instruction_set());
    }
  }
}

TEST_SUITE("cpu") {
  TEST_CASE("the dot products of bf16 match a dense convolution at every depth") {
    using spvox::BFloat16;
    using Layer = spvox::SubMConv3d<BFloat16, spvox::Cpu>;
    const spvox::Cpu cpu{2};
    Random random(5);
    for (const int inputs : {2, 4, 6, 8, 64, 136}) {
      for (const int groups : {1, 2}) {
        INFO(inputs, " channels in each of ", groups, " groups");
        check_against_dense<BFloat16>(
            random_input<BFloat16, 3>(random, 10, 550, groups * inputs),
            random_layer<BFloat16, Layer>(
                random, cpu,
                {.in_channels = groups * inputs, .out_channels = groups * 35, .groups = groups}));
      }
    }
  }
}

}  // namespace test
