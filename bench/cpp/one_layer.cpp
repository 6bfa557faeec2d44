// Usage: one_layer f32|bf16|int8 CHANNELS
// For bench/arm_counts: runs a submanifold layer on a full block of cells, between two lines of
// standard error. The first gives its useful products.
#include <cstdint>
#include <iostream>
#include <spvox/spvox.hpp>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace {

template <class T>
void run(int channels, [[maybe_unused]] bool int8) {
  constexpr int side = 6;
  constexpr int rows = side * side * side;
  const spvox::Cpu cpu{1};
  std::vector<std::int32_t> cells;
  for (int i = 0; i < rows; ++i)
    cells.insert(cells.end(), {0, i / side / side, i / side % side, i % side});
  const spvox::SparseTensor<T, 3, spvox::Cpu> x(
      spvox::Tensor<T, 2, spvox::Cpu>::zeros(cpu, {rows, channels}),
      {spvox::Tensor<std::int32_t, 2, spvox::Cpu>(cpu, {rows, 4}, cells), side, 1});
  spvox::SubMConv3d<T, spvox::Cpu> layer(cpu, {.in_channels = channels, .out_channels = channels});
  if constexpr (std::is_same_v<T, float>) {
    layer.set_input_range(1);
    spvox::use_int8(layer, int8);
  }
  const std::int64_t products = layer.pairs(x.coordinates()).count() * channels * channels;
  std::cerr << std::to_string(products) + " products" + '\n';
  static_cast<void>(layer(x));
  std::cerr << "end\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("this program is started by bench/arm_counts");
  const std::string type = argv[1];
  (type == "bf16" ? run<spvox::BFloat16> : run<float>)(std::stoi(argv[2]), type == "int8");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
