// Windows with far more taps than inputs, against a loop over all pairs of cells.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

using spvox::Reduction;

struct Pooled {
  std::vector<double> values;
  std::vector<double> gradient;
};

/// One channel. `covers(input, output)` says which cells a window holds.
template <class Covers>
Pooled pool_by_hand(const std::vector<Index<3>>& inputs, const std::vector<Index<3>>& outputs,
                    const std::vector<double>& x, const std::vector<double>& dy,
                    Reduction reduction, const Covers& covers) {
  Pooled result{std::vector<double>(outputs.size()), std::vector<double>(inputs.size())};
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    std::vector<std::size_t> held;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i][0] == outputs[o][0] && covers(inputs[i], outputs[o])) held.push_back(i);
    }
    std::ranges::sort(held, {}, [&](std::size_t i) { return std::pair(-x[i], inputs[i]); });
    if (reduction == Reduction::max && !held.empty()) held.resize(1);
    const double share = reduction == Reduction::mean ? 1.0 / static_cast<double>(held.size()) : 1;
    for (const std::size_t i : held) {
      result.values[o] += share * x[i];
      result.gradient[i] += share * dy[o];
    }
  }
  return result;
}

template <class Covers>
void check_pooling(const spvox::SparseTensor<double, 3, Device>& x,
                   const spvox::IndicePairs<3, Device>& pairs, const Covers& covers) {
  Random random(3);
  for (const Reduction reduction : {Reduction::max, Reduction::mean, Reduction::sum}) {
    const auto y = spvox::pool(x, pairs, reduction);
    const auto dy =
        tensor_on<double, 2>(x.device(), y.features().shape(), random.values(y.features().size()));
    const Pooled expected =
        pool_by_hand(indices_of(x), indices_of(y), values_of(x), values_of(dy), reduction, covers);
    CHECK(relative_error(values_of(y), expected.values) < 1e-14);
    const auto dx = spvox::pool_backward(x, pairs, reduction, dy).slice(0, x.rows());
    CHECK(relative_error(values_of(dx), expected.gradient) < 1e-14);
  }
}

}  // namespace

TEST_SUITE("nn") {
  TEST_CASE("pooling takes a kernel and a stride of any size") {
    const auto x = Input<>{64, {{0, 0, 0, 0}, {0, 0, 0, 63}}, {1, 3}}.on(device());
    const auto y = spvox::SparseAvgPool3d{{64}}(x);
    CHECK((indices_of(y) == std::vector<Index<3>>{{0, 0, 0, 0}}));
    CHECK((features_of(y) == std::vector<float>{2}));
    CHECK((features_of(spvox::unpool(y, x.coordinates())) == std::vector<float>{2, 2}));
    CHECK(spvox::SparseMaxPool3d{{64}}(Input<>{64, {}, {}}.on(x.device())).rows() == 0);
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::SparseConv3d<float, Device>(x.device(), {1, 1, 64, 64}); },
        {"32768 taps"});
  }

  TEST_CASE("the memory of wide pooling follows the rows") {
    Random random(4);
    const auto input = random_input<float, 3>(random, 1024, 2000, 1);
    const auto peak = [&](int kernel) {
      const auto allocator = std::make_shared<CountingAllocator<Device>>();
      const auto y = spvox::SparseMaxPool3d{{kernel}}(input.on(device_with(allocator)));
      CHECK(y.rows() > 1900);
      return allocator->taken.load();
    };
    CHECK(peak(16) <= 2 * peak(2));
  }

  TEST_CASE("wide windows that overlap, with ties, padding, dilation and a capacity") {
    const Device on = device();
    Random random(5);
    for (const auto& [kernel, stride, padding, dilation] :
         {std::array{8, 8, 0, 1}, {12, 6, 5, 1}, {9, 10, 2, 2}, {7, 9, 0, 3}}) {
      auto input = random_input<float, 3>(random, 30, 150, 1, 2);
      for (float& value : input.features) value = std::round(2 * value);
      const auto x = input.on<double>(on);
      const auto covers = [k = kernel, s = stride, p = padding, d = dilation](const auto& fine,
                                                                              const auto& coarse) {
        bool inside = true;
        for (int axis = 1; axis <= 3; ++axis) {
          const int offset = fine[axis] + p - coarse[axis] * s;
          inside &= offset >= 0 && offset % d == 0 && offset / d < k;
        }
        return inside;
      };
      const auto capacity = kernel == 12 ? std::optional(400) : std::nullopt;
      check_pooling(
          x, spvox::strided_pairs(x.coordinates(), {kernel, stride, padding, dilation, capacity}),
          covers);
    }
  }

  TEST_CASE("wide windows lead onto signed cells that they did not make, and back") {
    const Device on = device();
    Random random(6);
    const auto cells = [&](int side, int rows, int batch_size, int step, int first) {
      auto indices = random.cells({side, side, side}, batch_size, rows).indices;
      for (std::size_t i = 0; i < indices.size(); ++i) {
        if (i % 4 != 0) indices[i] = indices[i] * step + first;
      }
      const spvox::Coordinates coordinates(spvox::Tensor<int, 2, Device>(on, {rows, 4}, indices),
                                           spvox::NoGrid<3>{step, batch_size});
      return spvox::SparseTensor<double, 3, Device>(
          tensor_on<double, 2>(on, {rows, 1}, random.values(rows)), coordinates);
    };
    const auto fine = cells(40, 400, 3, 1, -23);
    const auto coarse = cells(3, 30, 2, 8, -16);
    const auto covers = [](const auto& cell, const auto& corner) {
      bool inside = true;
      for (int axis = 1; axis <= 3; ++axis)
        inside &= cell[axis] >= corner[axis] && cell[axis] < corner[axis] + 8;
      return inside;
    };
    check_pooling(fine, spvox::pairs_onto(fine.coordinates(), coarse.coordinates(), {8}), covers);
    check_pooling(coarse,
                  spvox::transposed_pairs_onto(coarse.coordinates(), fine.coordinates(), {8}),
                  [&](const auto& corner, const auto& cell) { return covers(cell, corner); });
  }

  TEST_CASE("a convolution builds the table of a wide window, forward, back and for its gradient") {
    const Device on = device();
    Random random(7);
    const auto x = random_input<float, 3>(random, 10, 60, 1).on<double>(on);
    const auto down = unit_layer<spvox::SparseConv3d<double, Device>>(on, {1, 1, 5, 5});
    const auto up = unit_layer<spvox::SparseInverseConv3d<double, Device>>(on, {1, 1, 5});
    const auto y = down(x);
    const auto spread = values_of(spvox::unpool(y, x.coordinates()));
    CHECK(relative_error(values_of(y), values_of(spvox::pool(x, down.pairs(x.coordinates()),
                                                             Reduction::sum))) < 1e-14);
    CHECK((values_of(up(y, x.coordinates())) == spread));
    CHECK((values_of(spvox::backward(down, x, y.features()).input) == spread));
    CHECK(relative_error(values_of(spvox::backward(up, y, x.coordinates(), x.features()).input),
                         values_of(y)) < 1e-14);
  }
}

}  // namespace test
