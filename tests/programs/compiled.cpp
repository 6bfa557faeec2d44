// What must not compile in a program on spvox::compiled, with no nvcc. With no case, all is well.
#include <spvox/compiled.hpp>

int main() {
  const spvox::Tensor<float, 2, spvox::Cuda> x(spvox::Cuda{0}, {1, 1});
#if defined(MIXED)
  auto y = spvox::Linear<float, spvox::Cpu>(spvox::Cpu{}, {1, 1})(x);
#elif defined(ABSENT)
  auto y = x.cast<short>();
#endif
}
