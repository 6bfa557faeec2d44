// Usage: spvox_tune SCAN [SHELL_SIDE [CHANNELS...]]
// Times the tiles of fp16 layers on GPU 0, on five levels of the scan and on a shell. Then it
// prints the winners as rows for detail/cuda/conv/tuning.cuh.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <map>
#include <random>
#include <spvox/compiled.hpp>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "shell.hpp"

namespace {

using spvox::Cuda;
using spvox::Half;
using spvox::detail::TileTrial;

/// On random values, since a GPU multiplies zeros at a higher clock.
void run_layer(const spvox::Coordinates<3, Cuda>& cells, int channels) {
  const Cuda& gpu = cells.device();
  std::minstd_rand random(channels);
  std::uniform_real_distribution<float> value(-1, 1);
  std::vector<Half> values(static_cast<std::size_t>(cells.rows()) * channels);
  std::ranges::generate(values, [&] { return Half(value(random)); });
  const spvox::SparseTensor<Half, 3, Cuda> x(
      spvox::Tensor<Half, 2, Cuda>(gpu, {cells.rows(), channels}, values), cells);
  static_cast<void>(spvox::SubMConv3d<Half, Cuda>(gpu, {channels, channels})(x));
}

std::string type_of(const spvox::detail::TileSizes& tile, bool warpgroups) {
  std::ostringstream text;
  text << (warpgroups ? "WarpgroupTile<" : "Tile<") << tile.rows << ", " << tile.cols << ", ";
  if (!warpgroups) text << tile.warp_rows << ", " << tile.warp_cols << ", ";
  text << tile.stages << ", " << tile.blocks << ">";
  return text.str();
}

void print_times(const TileTrial& trial) {
  std::cout << std::setw(5) << trial.problem.filter.group_outputs << " channels," << std::setw(7)
            << trial.problem.rows << " rows:" << std::fixed << std::setprecision(1);
  for (const auto& [row, tile, seconds] : trial.times)
    std::cout << "  " << tile.rows << 'x' << tile.cols << ' ' << 1e6 * seconds;
  std::cout << '\n';
}

/// A row's bounds are the fewest channels and blocks with which its tile has won.
void print_winners(const std::vector<TileTrial>& trials, int multiprocessors) {
  struct Bounds {
    int channels;
    std::int64_t blocks;
  };
  std::map<std::tuple<bool, int, std::string>, Bounds> rows;
  for (const auto& [problem, times] : trials) {
    const auto& [row, tile, seconds] = times.front();
    const Bounds won{problem.filter.group_outputs, 10 * tile.blocks_for(problem) / multiprocessors};
    Bounds& least =
        rows.try_emplace({problem.warpgroups, row, type_of(tile, problem.warpgroups)}, won)
            .first->second;
    least = {std::min(least.channels, won.channels), std::min(least.blocks, won.blocks)};
  }
  std::cout << "    // " << std::setw(48) << "channels" << "  blocks/SM x 10\n";
  for (const auto& [key, least] : rows) {
    std::cout << "    TileRow<" << std::left << std::setw(38) << std::get<2>(key) + ","
              << std::right << std::setw(5) << least.channels << ',' << std::setw(8) << least.blocks
              << ">,\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty()) throw std::invalid_argument("give it a scan in KITTI's format");
  std::vector<int> widths{16, 32, 64, 96, 128, 192, 256, 512};
  if (arguments.size() > 2) widths.clear();
  for (std::size_t i = 2; i < arguments.size(); ++i) widths.push_back(std::stoi(arguments[i]));

  const Cuda gpu{0};
  gpu.set_tuning(true);
  const auto points = spvox::io::read_points(arguments[0]).to(gpu);
  std::vector levels{
      bench::shell(gpu, arguments.size() > 1 ? std::stoi(arguments[1]) : 256),
      spvox::voxelize(points, spvox::SpMiddleFHD<Half, Cuda>::kitti_voxels()).tensor.coordinates()};
  while (levels.size() < 6)
    levels.push_back(spvox::strided_pairs(levels.back(), {.stride = 2, .padding = 1}).output());
  for (const int channels : widths) {
    for (const auto& cells : levels) run_layer(cells, channels);
  }

  auto& state = spvox::detail::gpu_state(gpu);
  const auto trials = state.tuner.trials();
  std::cout << "Microseconds of each tile, the quickest first\n";
  for (const TileTrial& trial : trials) print_times(trial);
  print_winners(trials, state.multiprocessors);
} catch (const std::exception& error) {
  std::cerr << "spvox_tune: " << error.what() << '\n';
  return 1;
}
