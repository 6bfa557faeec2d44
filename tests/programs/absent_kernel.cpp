// With ABSENT, a kernel that spvox::compiled lacks must not compile in a file without nvcc.
#include <spvox/compiled.hpp>

int main() {
  const spvox::Tensor<float, 2, spvox::Cuda> x(spvox::Cuda{0}, {1, 1});
#ifdef ABSENT
  auto y = x.cast<short>();
#endif
}
