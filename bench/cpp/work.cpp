// Usage: spvox_work SCAN JOB CALLS
// Does one job so many times on GPU 2, for bench/counts. The jobs are voxelize, capacities (a pass
// of SpMiddleFHD with them), int8 (one in that), wide (a 256-channel layer on its third stage) and
// wide_gradient.
#include <iostream>
#include <spvox/compiled.hpp>
#include <string>
#include <vector>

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
void run_wide(const Sparse& voxels, bool gradient, int calls) {
  constexpr int channels = 256;
  const Cuda& gpu = voxels.device();
  const auto cells = stages_of(voxels.coordinates())[1];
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

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& job = arguments.at(1);
  const int calls = std::stoi(arguments.at(2));
  const Cuda gpu{2};
  const auto points = spvox::io::read_points(arguments.at(0)).to(gpu);
  const auto voxelize = [&] { return spvox::voxelize(points, Model::kitti_voxels()).tensor; };
  const Sparse x = voxelize().cast<Half>();
  if (job == "voxelize") {
    for (int call = 0; call < calls; ++call) static_cast<void>(voxelize());
  } else if (job == "capacities") {
    run_with_capacities(x, calls);
  } else if (job == "int8") {
    run_in_int8(x, calls);
  } else if (job == "wide" || job == "wide_gradient") {
    run_wide(x, job == "wide_gradient", calls);
  } else {
    throw std::invalid_argument("there is no job " + job);
  }
  gpu.synchronize();
} catch (const std::exception& error) {
  std::cerr << "spvox_work: " << error.what() << '\n';
  return 1;
}
