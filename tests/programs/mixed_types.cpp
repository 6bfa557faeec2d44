// With MIXED, this must not compile, and the error must name both types.
#include <spvox/compiled.hpp>

int main() {
  const spvox::Cpu cpu;
  const spvox::Tensor<spvox::Half, 2, spvox::Cpu> x(cpu, {1, 1});
#ifdef MIXED
  auto y = spvox::Linear<float, spvox::Cpu>(cpu, {1, 1})(x);
#endif
}
