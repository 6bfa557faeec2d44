// Each dot product that this processor has.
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
        for (const int outputs : {32, 48, 112}) check_int8_layer<float>(cpu, 30, 68, outputs);
        dots.pop_back();
      } while (!dots.empty() && set == spvox::Cpu{1}.instruction_set());
    }
  }
}

}  // namespace test
