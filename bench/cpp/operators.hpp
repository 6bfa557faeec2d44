// A benchmark of each operator, at sizes that show how it scales.
#pragma once

#include <cstdint>
#include <spvox/training.hpp>
#include <string>
#include <vector>

#include "suite.hpp"

namespace bench {

/// `copies` of a scan as one batch, on a grid `roominess` times as long and as wide as KITTI's. An
/// operator's time should follow the first and ignore the second.
struct Scale {
  int copies;
  int roominess;
};

/// A user's function of a value, and of a row.
struct Square {
  template <class Sum>
  SPVOX_HOST_DEVICE Sum operator()(Sum x) const {
    return x * x;
  }

  template <class T>
  SPVOX_HOST_DEVICE void operator()(std::int64_t /*row*/, spvox::Row<const T> x,
                                    spvox::Row<T> y) const {
    y[0] = T((*this)(static_cast<float>(x[0])));
  }
};

template <class T, class Device>
class Operators {
  using Sparse = spvox::SparseTensor<T, 3, Device>;
  using Subm = spvox::SubMConv3d<T, Device>;
  static constexpr int channels = 64;

 public:
  Operators(const Suite<Device>& suite, const Points& scan, Scale scale)
      : suite_(suite),
        on_(suite.device),
        size_("/scans:" + std::to_string(scale.copies) +
              "/grid:" + std::to_string(scale.roominess * scale.roominess)),
        clouds_(scale.copies, scan.to(on_)),
        options_(roomy_options(scale.roominess)),
        voxels_(spvox::voxelize(clouds_, options_)),
        x_(spvox::Linear<T, Device>(
            on_, {voxels_.tensor.channels(), channels})(voxels_.tensor.template cast<T>())) {
    add_windows();
    add_functions();
    add_row_layers();
    add_arithmetic();
    add_selections();
    add_signed_cells();
    add_points();
    add_boxes();
    if (scale.roominess == 1) add_dense_maps();
  }

 private:
  static spvox::VoxelOptions roomy_options(int roominess) {
    spvox::VoxelOptions options = spvox::SpMiddleFHD<T, Device>::kitti_voxels();
    options.extra_cells = {1408 * (roominess - 1), 1600 * (roominess - 1), 1};
    return options;
  }

  template <class Work>
  void add(const std::string& name, const Work& work) const {
    suite_.add("op/" + name + size_, [work] { static_cast<void>(work()); });
  }

  template <class Layer>
  void add_layer(const std::string& name, const Layer& layer) const {
    add(name, [layer, x = x_] { return layer(x); });
  }

  /// With its pairs, on coordinates that no other benchmark shares.
  template <class Layer>
  void add_window(const std::string& name, const Layer& layer) const {
    add(name, [layer, x = Sparse(x_.features(), x_.coordinates().to(on_))] {
      auto y = layer(x);
      x.coordinates().release_pairs();
      return y;
    });
  }

  void add_windows() const {
    for (const int kernel : {3, 9}) {
      const std::string size = std::to_string(kernel);
      add_window("subm" + size, Subm(on_, {channels, channels, kernel}));
      add_window("depthwise" + size, Subm(on_, {channels, channels, kernel, 1, channels}));
    }
    add_window("groups4", Subm(on_, {channels, channels, 3, 1, 4}));
    add_window("transposed",
               spvox::SparseConvTranspose3d<T, Device>(on_, {channels, channels, 2, 2}));
    add_window("max_pool", spvox::SparseMaxPool3d{{3, 2, 1}});
    add_window("avg_pool", spvox::SparseAvgPool3d{{3, 2, 1}});
    add("inverse", [up = spvox::SparseInverseConv3d<T, Device>(on_, {channels, channels, 2}),
                    coarse = spvox::SparseMaxPool3d{}(x_), target = x_.coordinates()] {
      coarse.coordinates().release_pairs();
      return up(coarse, target);
    });
  }

  /// On kept pairs and weights, into kept memory.
  void add_functions() const {
    const auto weight = Subm(on_, {channels, channels}).weight();
    const auto packed = spvox::pack_weight<T>(weight);
    const auto pairs = spvox::submanifold_pairs(x_.coordinates());
    const spvox::Tensor<T, 2, Device> rows(on_, x_.features().shape());
    const spvox::Tensor<float, 5, Device> weight_gradient(on_, weight.shape());
    add("pack_weight", [weight] { return spvox::pack_weight<T>(weight); });
    add("convolve_into", [=, x = x_] { spvox::convolve_into(x, pairs, packed, rows); });
    add("convolve_backward_into", [=, x = x_] {
      spvox::convolve_backward_into(x, pairs, packed, x.features(),
                                    {.input = rows, .weight = weight_gradient});
    });
  }

  void add_row_layers() const {
    add_layer("linear", spvox::Linear<T, Device>(on_, {channels, channels}));
    add_layer("batch_norm", spvox::BatchNorm1d<T, Device>(on_, {channels}));
    add_layer("layer_norm", spvox::LayerNorm<T, Device>(on_, {channels}));
    add_layer("relu", spvox::ReLU{});
    add_layer("leaky_relu", spvox::LeakyReLU{});
    add_layer("gelu", spvox::GELU{});
    add_layer("silu", spvox::SiLU{});
    add_layer("sigmoid", spvox::Sigmoid{});
    add_layer("global_max_pool", spvox::SparseGlobalMaxPool{});
    add_layer("global_avg_pool", spvox::SparseGlobalAvgPool{});
    add("add", [x = x_] { return spvox::add(x, x); });
    add("concatenate", [x = x_] { return spvox::concatenate(x, x); });
  }

  void add_arithmetic() const {
    add_layer("group_norm", spvox::GroupNorm<T, Device>(on_, {channels, 8}));
    add_layer("instance_norm", spvox::InstanceNorm<T, Device>(on_, {channels}));
    add("subtract", [x = x_] { return spvox::subtract(x, x); });
    add("multiply", [x = x_] { return spvox::multiply(x, x); });
    add("scale", [x = x_] { return spvox::scale(x, 2); });
    add("broadcast",
        [x = x_, means = spvox::SparseGlobalAvgPool{}(x_)] { return spvox::broadcast(means, x); });
    add("softmax", [x = x_] { return spvox::softmax(x); });
    add("argmax", [x = x_] { return spvox::argmax(x); });
    add("slice_channels", [x = x_] { return spvox::slice_channels(x, 16, 48); });
    add("dropout", [x = x_] { return spvox::dropout(x, 0.5, 1); });
    add("map_elements", [x = x_] { return spvox::map_elements(x, Square{}); });
    add("map_rows", [x = x_] { return spvox::map_rows(x, 1, Square{}); });
    add("weighted_cross_entropy", [x = x_, labels = spvox::argmax(x_),
                                   weights = spvox::Tensor<float, 1, Device>(
                                       on_, {channels}, std::vector<float>(channels, 2))] {
      return spvox::cross_entropy(x, labels, weights);
    });
  }

  /// Those with new cells work on the same ones without their grid.
  void add_signed_cells() const {
    const auto without_grid = [cells = x_.indices()] {
      return spvox::Coordinates<3, Device>(cells, spvox::NoGrid<3>{});
    };
    add("no_grid", without_grid);
    const Sparse x(x_.features(), without_grid());
    const Sparse coarse = spvox::MinkowskiConv3d<T, Device>(on_, {channels, channels, 2, 2})(x);
    const auto add_with_pairs = [&](const std::string& name, const auto& work) {
      add(name, [=] {
        x.coordinates().release_pairs();
        coarse.coordinates().release_pairs();
        return work();
      });
    };
    spvox::MinkowskiConvOptions<3> options{channels, channels, 3, 2};
    add_with_pairs("floor_conv",
                   [x, conv = spvox::MinkowskiConv3d<T, Device>(on_, options)] { return conv(x); });
    options.expand = true;
    add_with_pairs("expanding_conv",
                   [x, conv = spvox::MinkowskiConv3d<T, Device>(on_, options)] { return conv(x); });
    const spvox::MinkowskiConvTranspose3d<T, Device> up(on_, {channels, channels, 2, 2});
    add_with_pairs("generative_conv", [=] { return up(coarse); });
    add_with_pairs("conv_onto",
                   [=, conv = spvox::MinkowskiConv3d<T, Device>(on_, {channels, channels, 3, 2})] {
                     return conv(x, coarse.coordinates());
                   });
    add_with_pairs("transposed_onto", [=] { return up(coarse, x.coordinates()); });
    add_with_pairs("unpool", [=] { return spvox::unpool(coarse, x.coordinates()); });
    add_with_pairs("subdivide", [=] { return spvox::subdivide(coarse); });
    add("collapse", [x = x_] { return spvox::collapse(x, 0, spvox::Merge::max); });
    add("pad_grid", [x = x_] { return spvox::pad_grid(x, 96); });

    const auto cells = x_.indices().to_vector();
    std::vector<float> inside(cells.begin(), cells.end());
    for (std::size_t i = 0; i < inside.size(); ++i) inside[i] += i % 4 == 0 ? 0 : 0.25F;
    const spvox::Tensor<float, 2, Device> points(on_, x_.indices().shape(), inside);
    add("quantize", [points] { return spvox::quantize(points, 2); });
    add("interpolate", [=] { return spvox::interpolate(x, points); });
    add("splat", [=] { return spvox::splat<3>(x.features(), points); });
    add("voxel_labels", [x = x_, rows = voxels_.point_to_voxel] {
      return spvox::voxel_labels(x.coordinates(), rows, rows);
    });
  }

  void add_selections() const {
    const std::int64_t rows = x_.rows();
    std::vector<int> numbers(rows);
    for (std::int64_t row = 0; row < rows; ++row) numbers[row] = static_cast<int>(row * 7919 % 2);
    const spvox::Tensor<int, 1, Device> mask(on_, {rows}, numbers);
    for (std::int64_t row = 0; row < rows; ++row)
      numbers[row] = static_cast<int>(row * 7919 % rows);
    const spvox::Tensor<int, 1, Device> shuffled(on_, {rows}, numbers);
    const auto cells = spvox::gather_rows(x_.indices(), shuffled);

    add("prune", [x = x_, mask] { return spvox::prune(x, mask); });
    add("add_union", [x = x_, half = spvox::prune(x_, mask)] { return spvox::add_union(x, half); });
    add("find_rows", [x = x_, cells] { return spvox::find_rows(x.coordinates(), cells); });
    add("features_at", [x = x_, cells] { return spvox::features_at(x, cells); });
    add("gather_rows", [x = x_, shuffled] { return spvox::gather_rows(x, shuffled); });
    add("embedding",
        [table = spvox::Embedding<T, Device>(on_, {2, channels}), mask] { return table(mask); });
    add("merge_duplicates", [x = x_, cells] {
      return spvox::merge_duplicates(x.features(), cells, x.shape(), x.batch_size(),
                                     spvox::Merge::mean);
    });
  }

  void add_points() const {
    spvox::VoxelOptions options = options_;
    options.padded_points = true;
    add("padded_voxels", [clouds = clouds_, options] { return spvox::voxelize(clouds, options); });
    options.voxel_size = {0.16F, 0.16F, 4};
    options.extra_cells[2] = 0;
    options.max_points = 32;
    add("pillars", [clouds = clouds_, options] { return spvox::pillarize(clouds, options); });
    add("voxels_to_points",
        [x = x_, voxels = voxels_] { return spvox::voxels_to_points(x, voxels); });
  }

  /// A box of a car's size at each voxel, so that most overlap many others.
  void add_boxes() const {
    const auto means = voxels_.tensor.features().to_vector();
    const std::int64_t rows = x_.rows();
    std::vector<float> values;
    for (auto mean = means.begin(); mean != means.end(); mean += voxels_.tensor.channels())
      values.insert(values.end(), {mean[0], mean[1], mean[2], 4, 2, 1.5F, 9 * mean[3]});
    const spvox::Tensor<float, 2, Device> boxes(on_, {rows, 7}, values);
    const auto scores = x_.features().template reshape<1>({rows * channels}).slice(0, rows);
    add("nms", [=] { return spvox::nms(boxes, scores, 0.2F); });
    add("box_iou",
        [boxes] { return spvox::box_iou(boxes, boxes.slice(0, 100), spvox::Overlap::volume); });
    add("top_k", [x = x_] { return spvox::top_k(x, 500); });
  }

  /// On the grid of a detection head.
  void add_dense_maps() const {
    const Sparse coarse = spvox::SparseMaxPool3d{{{20, 8, 8}}}(x_);
    for (const auto layout :
         {spvox::DenseLayout::channels_first, spvox::DenseLayout::channels_last}) {
      const std::string order = layout == spvox::DenseLayout::channels_first ? "_first" : "_last";
      add("dense" + order, [coarse, layout] { return coarse.dense(layout); });
      add("from_dense" + order,
          [map = coarse.dense(layout), layout] { return spvox::from_dense(map, layout); });
    }
    const auto map = spvox::birds_eye_view(coarse);
    add("birds_eye_view_xyz",
        [coarse] { return spvox::birds_eye_view(coarse, spvox::AxisOrder::xyz); });
    add("corner_pool_top", [map] { return spvox::corner_pool(map, spvox::CornerSide::top); });
    add("corner_pool_left", [map] { return spvox::corner_pool(map, spvox::CornerSide::left); });
  }

  Suite<Device> suite_;
  Device on_;
  std::string size_;
  std::vector<spvox::Tensor<float, 2, Device>> clouds_;
  spvox::VoxelOptions options_;
  spvox::Voxels<3, Device> voxels_;
  Sparse x_;
};

template <class T, class Device>
void add_operators(const Suite<Device>& suite, const Points& scan) {
  for (const Scale scale : {Scale{1, 1}, {4, 1}, {1, 100}})
    Operators<T, Device>(suite, scan, scale);
}

}  // namespace bench
