// An epilogue on its own, for a norm or an activation that follows no convolution.
#pragma once

#include <cstdint>

#include "spvox/core/epilogue.hpp"
#include "spvox/core/sparse_tensor.hpp"

namespace spvox::detail {

template <class T>
struct ApplyEpilogue {
  Rows rows;
  const T* input;
  Epilogue<T> epilogue;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = i / epilogue.channels;
    if (row >= rows.count()) return;
    epilogue.store(Pack<Accumulator<T>, 1>{convert<Accumulator<T>>(input[i])}, row,
                   static_cast<int>(i - row * epilogue.channels));
  }
};

/// The caller fills in the steps of `epilogue`, and has gathered the operands.
template <class T, int Dim, class Device>
SparseTensor<T, Dim, Device> apply_epilogue(const SparseTensor<T, Dim, Device>& x,
                                            Epilogue<T> epilogue) {
  const Tensor<T, 2, Device> features(x.device(), x.features().shape());
  epilogue.channels = x.channels();
  epilogue.output = features.data();
  for_each(x.device(), features.size(),
           ApplyEpilogue<T>{rows_of(x.coordinates()), x.features().data(), epilogue});
  return {features, x.coordinates()};
}

}  // namespace spvox::detail
