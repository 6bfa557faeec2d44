// A network as a list of steps, checked and fused. It depends on neither a device nor a type.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/detail/cells/offset_pairs.hpp"
#include "spvox/detail/graph/dense_view.hpp"
#include "spvox/detail/ops/overlay.hpp"
#include "spvox/detail/ops/row_functions.hpp"
#include "spvox/ops/points/voxel_settings.hpp"
#include "spvox/ops/rows/activation.hpp"
#include "spvox/ops/window/pooling.hpp"

namespace spvox::detail {

enum class Operation : std::uint8_t {
  /// A convolution or, with no window, a linear layer. An epilogue follows.
  multiply,
  /// An epilogue alone.
  finish,
  /// One of `for_each_formula`.
  formula,
  row_function,
  softmax,
  layer_norm,
  instance_norm,
  product,
  concatenate,
  pool,
  global_pool,
  overlay,
  /// The features without their indices.
  features,
  scatter,
  /// Signed cells with no features: those that a kernel leads to, a union, and one for each sample.
  derive_cells,
  unite_cells,
  sample_cells,
  /// For each cell of its target, the row of that cell or of its sample.
  features_at,
  broadcast,
};

/// Steps refer to values, cells, filters and constants by their numbers in the program.
inline constexpr int no_entry = -1;

struct Step {
  Operation operation;
  /// The nodes that it stands for, between `+`.
  std::string name;
  std::vector<int> inputs;
  int output = no_entry;

  std::optional<Window> window{};
  /// In the place of a window, on signed cells.
  std::optional<MinkowskiGeometry> kernel{};
  /// The value on whose cells it lands, if it does not find them.
  int target = no_entry;
  int filter = no_entry;

  // The epilogue, in its order. A layer norm has a scale and a shift too.
  int bias = no_entry;
  int scale = no_entry;
  int shift = no_entry;
  int residual = no_entry;
  FusedActivation activation{};

  // In int8, the ranges to which it rounds its input, and the two terms of its addition.
  float input_range = 0;
  float sum_range = 0;
  float residual_range = 0;

  std::string formula{};
  RowFunction function{};
  double eps = 0;
  Reduction reduction = Reduction::max;
  std::vector<Projection> projections{};
  DenseView view{};
  /// The values that no later step reads.
  std::vector<int> last_reads{};

  [[nodiscard]] bool is_int8() const { return input_range != 0 || sum_range != 0; }
};

/// The rows that some values share. Equal windows on equal cells give equal cells.
struct CellsInfo {
  /// On the file's grid. It is empty for signed cells, and for the samples of a global pooling.
  Axes shape{};
  /// That of signed cells.
  Axes stride{};
  /// The capacity in the file, if a step has to find these cells.
  std::optional<int> bound{};
};

struct ValueInfo {
  int cells;
  int channels;
  /// Whether it has indices. The others are plain rows.
  bool sparse;
  /// That with which its step writes it in int8, or 0; and whether it writes floating point.
  float range = 0;
  bool floating = true;
};

struct Program {
  /// The input is value 0, on cells 0.
  std::vector<ValueInfo> values;
  std::vector<CellsInfo> cells;
  std::vector<Step> steps;
  std::vector<std::pair<std::string, int>> outputs;
  /// The cells of each node that finds rows.
  std::map<std::string, int> finders;
  std::optional<AxisOrder> axis_order;
  std::optional<VoxelSettings> voxel_settings;
};

/// A program's numbers, which are dropped once they are on a device.
struct Constants {
  struct Values {
    std::string name;
    std::vector<std::int64_t> shape;
    std::vector<float> values;
  };

  /// Biases, scales and shifts.
  std::vector<Values> vectors;

  struct Weight : Values {
    int groups;
    /// In int8, one for each output, and that of the input.
    std::vector<float> ranges{};
    float input_range = 0;
  };
  std::vector<Weight> filters;
};

}  // namespace spvox::detail
