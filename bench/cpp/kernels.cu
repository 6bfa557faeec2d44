// Instantiates the convolution kernels of every type, for bench/spills.
#include <spvox/detail/cuda/conv/convolution.cuh>
#include <spvox/detail/cuda/conv/weight_gradient.cuh>

namespace spvox::detail {

template <class T>
struct Kernels {  // NOLINT(misc-use-internal-linkage): its kernels would be dropped
  static void forward(const Cuda& gpu, const ConvProblem<TypesOf<T>, Cuda>& problem,
                      const FilterShape& shape) {
    multiply_windows(gpu, problem, shape, nullptr);
  }
  static void backward(const Cuda& gpu, const WeightGradientProblem<T, Cuda>& problem) {
    weight_gradient(gpu, problem, nullptr);
  }
};

template struct Kernels<double>;
template struct Kernels<float>;
template struct Kernels<Tf32>;
template struct Kernels<Half>;
template struct Kernels<BFloat16>;

template void multiply_windows(const Cuda&, const ConvProblem<Int8Types, Cuda>&, const FilterShape&,
                               const void*);

}  // namespace spvox::detail
