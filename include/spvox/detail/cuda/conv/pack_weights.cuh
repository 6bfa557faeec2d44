// The layout in which CUDA's convolution reads packed weights, and the kernel that packs them.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "spvox/detail/cuda/conv/multiply.cuh"
#include "spvox/detail/kernel/pack_weights.hpp"

namespace spvox::detail {

/// `[taps, out_channels, depth]`.
template <class Types>
struct FilterLayout<Types, Cuda> {
  using Element = typename Types::Weight;

  FilterShape shape;
  std::int64_t depth;

  explicit FilterLayout(const FilterShape& filter)
      : shape(filter), depth(round_up(filter.group_inputs, tap_multiple<Element>)) {}

  [[nodiscard]] std::int64_t size() const { return offset(shape.taps, 0, 0, 0); }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int group, int in, int out) const {
    return ((std::int64_t{tap} * shape.groups + group) * shape.group_outputs + out) * depth + in;
  }
};

/// Whether the convolution can read `weight` as it is: in whole, aligned chunks of its own type.
/// Values for TF32 are any floats, and must be rounded.
template <class T>
bool lies_as_packed(const GivenWeight<T>& weight) {
  const std::int64_t bytes = weight.output_step * weight.shape.out_channels() * sizeof(T);
  return weight.orientation == Orientation::forward && weight.narrow == is_narrow<T> &&
         weight.shape.group_inputs % tap_multiple<T> == 0 &&
         reinterpret_cast<std::uintptr_t>(weight.values) % chunk_bytes == 0 &&
         std::in_range<unsigned>(bytes);
}

/// A call writes one chunk of the layout, padding included.
template <class T, class Stored>
struct PackChunks {
  static constexpr int run = chunk_bytes / sizeof(T);

  FilterShape shape;
  WeightSource<Stored> source;
  int chunks;  // of a line
  /// So many neighbouring threads take one line. Where a line is a column of the source, two fill
  /// a sector, and the next pairs read the neighbouring columns.
  int together;
  bool whole;  // whether the source has aligned chunks too
  T* packed;

  PackChunks(const FilterShape& product, const WeightSource<Stored>& values, std::int64_t depth,
             T* target)
      : shape(product),
        source(values),
        chunks(static_cast<int>(depth / run)),
        together(source.in_step == 1 ? chunks : 2 - chunks % 2),
        whole(source.in_step == 1 && shape.group_inputs % run == 0 &&
              reinterpret_cast<std::uintptr_t>(source.first) % (run * sizeof(Stored)) == 0),
        packed(target) {}

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t calls() const {
    return std::int64_t{shape.taps} * shape.groups * shape.group_outputs * chunks;
  }

  __device__ void operator()(std::int64_t i) const {
    const int of_group = shape.group_outputs * chunks;
    const auto block = static_cast<int>(i / of_group);  // among the taps and their groups
    const auto place = static_cast<int>(i - std::int64_t{block} * of_group);
    const int out = place / together % shape.group_outputs;
    const int in = (place / together / shape.group_outputs * together + place % together) * run;
    const Stored* first = source.at(block / shape.groups, block % shape.groups, in, out);
    Pack<Stored, run> values{};
    if (whole) {
      if (in < shape.group_inputs) values = Pack<Stored, run>::load(first);
    } else {
      SPVOX_UNROLL
      for (int j = 0; j < run; ++j) {
        if (in + j < shape.group_inputs) values[j] = first[j * source.in_step];
      }
    }
    convert_each<T>(values).store(packed + (std::int64_t{block} * of_group + out * chunks) * run +
                                  in);
  }
};

template <class T, class Stored, class Types>
Buffer<T> run_packing(const Cuda& gpu, PackWeights<T, Stored, T, FilterLayout<Types, Cuda>> job) {
  auto packed = allocate<T>(gpu, job.layout.size());
  const PackChunks<T, Stored> body(job.shape, job.source, job.layout.depth, packed.get());
  for_each(gpu, body.calls(), body);
  return packed;
}

template <class Body>
struct Twice {
  Body first;
  Body second;

  __device__ void operator()(std::int64_t i) const {
    if (i < first.calls()) first(i);
    if (i < second.calls()) second(i);
  }
};

template <class T>
std::pair<Buffer<const void>, Buffer<const void>> pack_both_ways(const Cuda& gpu,
                                                                 const GivenWeight<T>& back) {
  GivenWeight<T> forward = back;
  forward.orientation = Orientation::forward;
  if (lies_as_packed(forward)) return {};
  const FilterLayout<TypesOf<T>, Cuda> layouts[] = {FilterLayout<TypesOf<T>, Cuda>(forward.shape),
                                                    FilterLayout<TypesOf<T>, Cuda>(back.turned())};
  const auto there = allocate<T>(gpu, layouts[0].size());
  const auto turned = allocate<T>(gpu, layouts[1].size());
  back.visit([&]<class Stored>(const Stored* values) {
    const Twice<PackChunks<T, Stored>> body{
        {layouts[0].shape, forward.source(values), layouts[0].depth, there.get()},
        {layouts[1].shape, back.source(values), layouts[1].depth, turned.get()}};
    for_each(gpu, greater(body.first.calls(), body.second.calls()), body);
  });
  return {there, turned};
}

}  // namespace spvox::detail
