// A convolution and both of its gradients, on memory that spvox does not own.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/library.hpp"

namespace own_buffers {

/// Three cells in a row of a 4 by 4 grid, and a 3 by 3 kernel from 2 channels to 1.
struct Problem {
  std::vector<std::int32_t> indices{0, 1, 0, 0, 1, 1, 0, 1, 2};  // batch, y, x
  std::vector<float> features{1, 2, 3, 4, 5, 6};
  std::vector<float> weight{0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0};
  std::vector<float> output_gradient{1, 10, 100};
};

struct Results {
  std::vector<float> output;
  std::vector<float> input_gradient;
  std::vector<float> weight_gradient;
};

/// `own(values)` stands for a framework's allocator: it returns a `std::shared_ptr` to a copy of
/// `values` on `device`. spvox allocates only the pairs, the packed weights and scratch memory.
template <class Device, class Own>
Results step(const Device& device, const Own& own) {
  // The tensor keeps its owner alive, so the owner needs no name here.
  const auto wrap = [&]<class T, std::size_t Rank>(const std::array<std::int64_t, Rank>& shape,
                                                   const std::vector<T>& values) {
    const std::shared_ptr<T> memory = own(values);
    return spvox::Tensor<T, Rank, Device>::borrow(device, shape, memory.get(), memory);
  };
  using spvox::Shape;
  const Problem problem{};
  const auto indices = wrap(Shape<2>{3, 3}, problem.indices);
  const auto x = wrap(Shape<2>{3, 2}, problem.features);
  const auto weight = wrap(Shape<4>{1, 3, 3, 2}, problem.weight);
  const auto dy = wrap(Shape<2>{3, 1}, problem.output_gradient);
  const auto y = wrap(dy.shape(), std::vector<float>(3));
  const auto dx = wrap(x.shape(), std::vector<float>(6));
  const auto dw = wrap(weight.shape(), std::vector<float>(18));

  // Both can be kept: the pairs for every layer on these cells, and the weight for every input.
  const auto pairs = spvox::submanifold_pairs(spvox::Coordinates<2, Device>(indices, {4, 4}));
  const auto packed = spvox::pack_weight<float>(weight);

  spvox::convolve_into(x, pairs, packed, y);
  const spvox::GradientBuffers<float, 4, Device> gradients{.input = dx, .weight = dw};
  spvox::convolve_backward_into(x, pairs, packed, dy, gradients);
  return {y.to_vector(), dx.to_vector(), dw.to_vector()};
}

/// In cuda.cu, the one file that needs CUDA.
Results step_on_gpu(int ordinal);

}  // namespace own_buffers
