// Times each choice of detail/cuda/runtime/thresholds.hpp beside its alternatives, in fp16, but for
// the forward tiles, which tune.cpp times. Lines that differ only in their last part are to be
// compared.
#pragma once

#include <spvox/training.cuh>
#include <string>
#include <tuple>
#include <vector>

#include "suite.hpp"

namespace bench {

class Alternatives {
  using Cuda = spvox::Cuda;
  using Half = spvox::Half;
  using Model = spvox::SpMiddleFHD<Half, Cuda>;
  using Sparse = spvox::SparseTensor<Half, 3, Cuda>;
  using Conv = spvox::SubMConv3d<Half, Cuda>;
  using Thresholds = spvox::detail::Thresholds;

 public:
  Alternatives(const Suite<Cuda>& suite, const Points& scan)
      : suite_(suite), gpu_(suite.device), points_(scan.to(gpu_)) {
    for (const int copies : {1, 4}) add_pairs(copies);
    add_voxelizers();

    // From four scans at a quarter of the resolution, down to a few hundred rows.
    auto cells = voxels(4).coordinates();
    for (int level = 1; level <= 6; ++level) {
      cells = spvox::strided_pairs(cells, {.stride = 2, .padding = 1}).output();
      if (level == 1) continue;
      for (const int channels : {64, 128, 256, 512}) {
        const Sparse x(spvox::Tensor<Half, 2, Cuda>::zeros(gpu_, {cells.rows(), channels}), cells);
        add_layers(Conv(gpu_, {.in_channels = channels, .out_channels = channels, .bias = false}),
                   x, level);
      }
    }
  }

 private:
  [[nodiscard]] Sparse voxels(int copies) const {
    return spvox::voxelize(std::vector(copies, points_), Model::kitti_voxels()).tensor.cast<Half>();
  }

  template <class Work>
  void add(const std::string& name, const Thresholds& thresholds, const Work& work) const {
    suite_.add("alternatives/" + name, [gpu = gpu_, thresholds, work] {
      spvox::detail::gpu_state(gpu).thresholds = thresholds;
      static_cast<void>(work());
      spvox::detail::gpu_state(gpu).thresholds = {};
    });
  }

  /// A pass from bare indices on.
  void add_pairs(int copies) const {
    const auto pass = [model = Model(gpu_), x = voxels(copies)] {
      return model(Sparse(x.features(), x.indices(), x.shape(), x.batch_size()));
    };
    const std::string name = "backbone/scans:" + std::to_string(copies) + "/";
    add(name + "as_tuned", {}, pass);
    add(name + "flat_maps", {.flat_map_cells = 1 << 30}, pass);
    add(name + "two_level_maps", {.flat_map_cells = 0}, pass);
    add(name + "sorts", {.two_level_map_cells = 0}, pass);
    add(name + "late_launches", {.early_launches = false}, pass);
    add(name + "layer_by_layer", {.pairs_together = false}, pass);
    for (const int segments : {1, 8, 128})
      add(name + "merged:" + std::to_string(segments), {.merged_segments = segments}, pass);
  }

  void add_voxelizers() const {
    for (const int most : {5, 32, 100}) {
      spvox::VoxelOptions options = Model::kitti_voxels();
      options.max_points = most;
      if (most > 5) options.voxel_size = {0.16F, 0.16F, 4};
      const auto work = [points = points_, options] { return spvox::voxelize(points, options); };
      const std::string name = "voxelize/max_points:" + std::to_string(most);
      add(name + "/map", {.mapped_max_points = most}, work);
      add(name + "/sort", {.mapped_max_points = 0}, work);
    }
  }

  void add_layers(const Conv& conv, const Sparse& x, int level) const {
    const std::string size =
        "/channels:" + std::to_string(x.channels()) + "/rows:" + std::to_string(x.rows()) + "/";
    const auto forward = [conv, x] { return conv(x); };
    if (level >= 4) {
      add("taps" + size + "whole", {.split_outputs = 0}, forward);
      add("taps" + size + "split", {.split_depth = 0, .split_outputs = 1 << 20}, forward);
    }
    if (level > 4) return;
    add("products" + size + "as_tuned", {}, forward);
    add("products" + size + "by_warps", {.warpgroups = false}, forward);
    // With the building of the pairs, and of their order.
    const auto from_cells = [conv, x] {
      x.coordinates().release_pairs();
      return conv(x);
    };
    add("order" + size + "planes", {.fine_order_work = INT64_MAX}, from_cells);
    add("order" + size + "fine", {.fine_order_work = 0}, from_cells);
    if (level == 3) return;
    add_gradient_tiles(spvox::detail::GradientTiles<Half>{}, "gradient" + size, x, [conv, x] {
      return spvox::backward(conv, x, x.features(), {.input = false});
    });
  }

  template <class... Rows, class Work>
  void add_gradient_tiles(spvox::detail::TileTable<Rows...> /*table*/, const std::string& name,
                          const Sparse& x, const Work& work) const {
    int row = 0;
    for (const auto& [outs, ins, by_warpgroups] :
         {std::tuple(Rows::Tile::outs, Rows::Tile::ins, Rows::Tile::by_warpgroups)...}) {
      const std::string tile = std::to_string(outs) + "x" + std::to_string(ins);
      const bool runs =
          !by_warpgroups || spvox::detail::suits_warpgroups<Half>(gpu_, {1, 1, 128, 128});
      if (runs && ins <= x.channels() && 8 * outs >= x.channels())
        add(name + tile + (by_warpgroups ? "_wgmma" : ""), {.gradient_tile = row}, work);
      ++row;
    }
  }

  Suite<Cuda> suite_;
  Cuda gpu_;
  spvox::Tensor<float, 2, Cuda> points_;
};

}  // namespace bench
