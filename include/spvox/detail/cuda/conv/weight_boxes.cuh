// The weights of a convolution as bulk copies fetch them, wherever they lie.
//
// A box is half a step of one tap, for all columns of a tile, so the two halves of a step may be of
// two taps. The output channels are cut into four axes, in such an order that the copy itself puts
// them where `WarpSums::channel_of_column` wants them.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "spvox/detail/cuda/conv/gather.cuh"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

struct WeightBoxes {
  static constexpr int value_bytes = 2;
  static constexpr int box_line_bytes = line_bytes / 2;
  static constexpr int depth = box_line_bytes / value_bytes;
  /// The channels within which columns change places: four lanes with a run of eight each.
  static constexpr int span = 32;

  CUtensorMap map{};
  // From one tap to the next: packed weights go on along the spans, and PyTorch's along the depth.
  int tap_spans;
  int tap_depth;

  static bool suit(const FilterShape& shape) {
    return shape.group_inputs % depth == 0 && shape.group_outputs % span == 0;
  }

  WeightBoxes(const Cuda& gpu, const GatherPlan& plan, const FilterShape& shape, int cols) {
    const cuuint64_t pitch = plan.channel_pitch;
    tap_spans = static_cast<int>(plan.tap_pitch / (span * pitch));
    tap_depth = static_cast<int>(plan.tap_pitch % (span * pitch) / value_bytes);
    const cuuint64_t later_taps = shape.taps - 1;
    const cuuint64_t extents[] = {later_taps * tap_depth + shape.group_inputs, 2, 4, 4,
                                  later_taps * tap_spans + shape.out_channels() / span};
    const cuuint64_t strides[] = {pitch, 8 * pitch, 2 * pitch, span * pitch};
    const cuuint32_t box[] = {depth, 2, 4, 4, static_cast<cuuint32_t>(cols / span)};
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    const DeviceGuard guard(gpu.ordinal());
    static const auto encode = find_encoder(guard);
    const CUresult status =
        encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5, const_cast<void*>(plan.filter), extents,
               strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_64B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    guard.check(static_cast<cudaError_t>(status), "describing the weights");  // the codes agree
  }

  /// Starts the copy of the box from that output channel on. One that does not exist is zeros.
  __device__ void copy(SharedAddress target, TapPlace from, int channel, int cols,
                       CopyBarrier& arrived) const {
    const int first = from.tap * tap_depth + static_cast<int>(from.offset / value_bytes);
    arrived.copy_box(target, map, from.exists ? first : -depth,
                     from.tap * tap_spans + channel / span, cols * box_line_bytes);
  }

 private:
  using Encoder = decltype(&cuTensorMapEncodeTiled);

  static Encoder find_encoder(const DeviceGuard& guard) {
    constexpr const char* name = "cuTensorMapEncodeTiled";
    void* function = nullptr;
#if CUDART_VERSION >= 13000
    const auto status = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
    const auto status = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    guard.check(status == cudaSuccess && !function ? cudaErrorSymbolNotFound : status,
                "looking up the driver's tensor maps");
    return reinterpret_cast<Encoder>(function);
  }
};

}  // namespace spvox::detail
