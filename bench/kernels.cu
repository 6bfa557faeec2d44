// Instantiates the convolution kernels of every type, for bench/spills.
#include <spvox/cuda/convolution.cuh>
#include <spvox/cuda/weight_gradient.cuh>

namespace spvox::detail {

template <class T>
struct Kernels {  // NOLINT(misc-use-internal-linkage): its kernels would be dropped
  static constexpr auto forward = convolve<T>;
  static constexpr auto backward = weight_gradient<T>;
};

template struct Kernels<double>;
template struct Kernels<float>;
template struct Kernels<Tf32>;
template struct Kernels<Half>;
template struct Kernels<BFloat16>;

}  // namespace spvox::detail
