// Usage: spvox_work SCAN JOB CALLS
// Does one job so many times on GPU 2, for bench/counts. The jobs are voxelize, capacities (a pass
// of SpMiddleFHD with them), int8 (one in that), wide (a 256-channel layer on its third stage),
// wide_gradient, norm (with a ReLU, forward and backward), shell64, shell128 and shell256 (a layer
// on 252,392 rows), level (one of 96 channels on SpUNet's first), and shares.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <spvox/compiled.hpp>
#include <spvox/detail/cuda/runtime/pair_shares.hpp>
#include <string>
#include <vector>

#include "shell.hpp"

namespace {

using spvox::Cuda;
using spvox::Half;
using Model = spvox::SpMiddleFHD<Half, Cuda>;
using Sparse = spvox::SparseTensor<Half, 3, Cuda>;

/// The cells of each of the model's stages but the first.
std::vector<spvox::Coordinates<3, Cuda>> stages_of(spvox::Coordinates<3, Cuda> cells) {
  std::vector<spvox::Coordinates<3, Cuda>> stages;
  for (const spvox::StridedPairOptions<3>& down : {spvox::StridedPairOptions<3>{3, 2, 1},
                                                   {3, 2, 1},
                                                   {3, 2, {0, 1, 1}},
                                                   {{3, 1, 1}, {2, 1, 1}}}) {
    stages.push_back(cells = spvox::strided_pairs(cells, down).output());
  }
  return stages;
}

void run_with_capacities(const Sparse& x, int calls) {
  spvox::SpMiddleFHDOptions options;
  const auto stages = stages_of(x.coordinates());
  for (std::size_t i = 0; i < stages.size(); ++i)
    options.capacities.at(i) = stages[i].rows() * 5 / 4;
  const Model model(x.device(), options);
  for (int call = 0; call < calls; ++call) {
    x.coordinates().release_pairs();
    static_cast<void>(model(x));
  }
}

/// All layers but the first and the last. Their ranges change no count.
void run_in_int8(const Sparse& x, int calls) {
  Model model(x.device());
  auto weights = spvox::state_dict(model, spvox::WeightLayout::plain);
  for (int layer = 3; layer < 39; layer += 3) {
    weights.tensors.emplace("middle_conv." + std::to_string(layer) + ".input_range",
                            spvox::StoredTensor({}, std::vector{1.0F}));
  }
  spvox::load_state_dict(model, weights);
  spvox::use_int8(model);
  for (int call = 0; call < calls; ++call) static_cast<void>(model(x));
}

/// Prints the useful operations of one call.
void run_layer(const spvox::Coordinates<3, Cuda>& cells, int channels, bool gradient, int calls) {
  const Cuda& gpu = cells.device();
  const Sparse x(spvox::Tensor<Half, 2, Cuda>::zeros(gpu, {cells.rows(), channels}), cells);
  const spvox::SubMConv3d<Half, Cuda> conv(
      gpu, {.in_channels = channels, .out_channels = channels, .bias = false});
  std::cout << "useful " << 2 * conv.pairs(cells).count() * channels * channels << '\n';
  for (int call = 0; call < calls; ++call) {
    if (gradient) {
      static_cast<void>(spvox::backward(conv, x, x.features(), {.input = false}));
    } else {
      static_cast<void>(conv(x));
    }
  }
}

void run_norm(const Sparse& voxels, int calls) {
  const Cuda& gpu = voxels.device();
  const auto features = spvox::Tensor<Half, 2, Cuda>::zeros(gpu, {voxels.rows(), 32});
  spvox::BatchNorm1d<Half, Cuda> norm(gpu, {32});
  spvox::Tape tape(gpu, norm);
  auto y = tape.watch(voxels.with_features(features));
  for (int call = 0; call < calls; ++call) {
    y = spvox::detail::record_fused(
        "norm", y, spvox::Fused<decltype(y)>{.norm = norm, .activation = spvox::ReLU{}});
  }
  static_cast<void>(tape.backward(spvox::weighted_sum(y, features)));
}

/// Prints the least that the mean of the weight gradient's blocks has of the pairs of the longest,
/// over five levels and the numbers of shares that its tiles take on 132 multiprocessors.
void print_shares(spvox::Coordinates<3, Cuda> cells) {
  double least = 1;
  for (int level = 0; level < 5; ++level, cells = spvox::strided_pairs(cells, {2, 2}).output()) {
    const auto neighbors = spvox::submanifold_pairs(cells).neighbors().to_vector();
    std::vector<std::int64_t> starts(28);
    for (std::size_t i = 0; i < neighbors.size(); ++i) starts[i % 27 + 1] += neighbors[i] >= 0;
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const int most : {44, 66, 132, 264, 396, 528}) {
      const spvox::detail::PairShares shares{
          starts.data(), {static_cast<int>(cells.rows())}, 27, most};
      std::vector<std::int64_t> held(shares.count());
      for (int share = 0; share < shares.count(); ++share)
        shares.for_each_piece(share, [&](auto piece) { held[share] += piece.end - piece.first; });
      std::erase(held, 0);
      least = std::min(least, static_cast<double>(starts.back()) /
                                  static_cast<double>(std::ssize(held) * std::ranges::max(held)));
    }
  }
  std::cout << "balance " << least << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& job = arguments.at(1);
  const int calls = std::stoi(arguments.at(2));
  const Cuda gpu{2};
  const auto points = spvox::io::read_points(arguments.at(0)).to(gpu);
  const auto voxelize = [&] { return spvox::voxelize(points, Model::kitti_voxels()).tensor; };
  const Sparse x = voxelize().cast<Half>();
  const auto first_level = [&] {
    const spvox::VoxelOptions street{
        {0.05F, 0.05F, 0.05F}, {-102.4F, -102.4F, -32}, {102.4F, 102.4F, 6.4F}};
    return spvox::voxelize(points, street).tensor.coordinates();
  };
  if (job == "voxelize") {
    for (int call = 0; call < calls; ++call) static_cast<void>(voxelize());
  } else if (job == "capacities") {
    run_with_capacities(x, calls);
  } else if (job == "int8") {
    run_in_int8(x, calls);
  } else if (job == "wide" || job == "wide_gradient") {
    run_layer(stages_of(x.coordinates())[1], 256, job == "wide_gradient", calls);
  } else if (job == "norm") {
    run_norm(x, calls);
  } else if (job.starts_with("shell")) {
    run_layer(bench::shell(gpu, 256), std::stoi(job.substr(5)), false, calls);
  } else if (job == "level") {
    run_layer(first_level(), 96, false, calls);
  } else if (job == "shares") {
    print_shares(first_level());
  } else {
    throw std::invalid_argument("there is no job " + job);
  }
  gpu.synchronize();
} catch (const std::exception& error) {
  std::cerr << "spvox_work: " << error.what() << '\n';
  return 1;
}
