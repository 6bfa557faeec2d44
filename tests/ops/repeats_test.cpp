// Rows that share a cell, against their rule written out for each pair of rows.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test::repeats {
namespace {

constexpr int channels = 4;
constexpr spvox::Extents<2> grid{6, 7};

/// Thirty rows, of which the last ten lie on the cells of the first four.
spvox::Coordinates<2, Device> repeated_cells(const Device& on, Random& random) {
  std::vector<int> indices = random.cells(to_vector(grid), 2, 20).indices;
  for (int row = 0; row < 10; ++row) {
    const int first = 3 * random.between(0, 3);
    for (int column = 0; column < 3; ++column) indices.push_back(indices[first + column]);
  }
  return {spvox::Tensor<int, 2, Device>(on, {30, 3}, indices), grid, 2, spvox::Repeats::allowed};
}

struct Link {
  int output;
  int tap;
  int input;
};

/// For a window of 3 by 3 with a padding of 1, which leads from finer cells to coarser or back.
std::vector<Link> links_of(const spvox::IndicePairs<2, Device>& pairs, int stride, bool upward) {
  const auto inputs = as_rows<3>(pairs.input().indices().to_vector());
  const auto outputs = as_rows<3>(pairs.output().indices().to_vector());
  std::vector<Link> links;
  for (int output = 0; output < std::ssize(outputs); ++output) {
    for (int input = 0; input < std::ssize(inputs); ++input) {
      const auto& fine = upward ? outputs[output] : inputs[input];
      const auto& coarse = upward ? inputs[input] : outputs[output];
      const int y = fine[1] - coarse[1] * stride + 1;
      const int x = fine[2] - coarse[2] * stride + 1;
      if (fine[0] == coarse[0] && std::min(x, y) >= 0 && std::max(x, y) < 3)
        links.push_back({output, 3 * y + x, input});
    }
  }
  return links;
}

/// Calls `check(pairs, links, whether it is submanifold)` for each kind of window.
template <class Check>
void for_each_window(const spvox::Coordinates<2, Device>& cells, const Check& check) {
  const auto same = spvox::submanifold_pairs(cells);
  const auto down = spvox::strided_pairs(cells, {3, 2, 1});
  const auto spread = spvox::transposed_pairs(cells, {3, 2, 1});
  const auto back = spvox::inverse_pairs(down);
  CHECK((same.output().same_as(cells) && back.output().same_as(cells)));
  check(same, links_of(same, 1, false), true);
  check(down, links_of(down, 2, false), false);
  check(spread, links_of(spread, 2, true), false);
  check(back, links_of(back, 2, true), false);
}

}  // namespace

TEST_SUITE("repeats") {
  TEST_CASE("a convolution reads every row of a cell, but at its centre only the row itself") {
    const Device on = device();
    Random random(90);
    for (const int groups : {1, 2, channels}) {
      const int depth = channels / groups;
      const auto w = random.values(std::int64_t{channels} * 9 * depth);
      const auto weight =
          spvox::pack_weight<float>(tensor_on<float, 4>(on, {channels, 3, 3, depth}, w), groups);
      for_each_window(repeated_cells(on, random), [&](const auto& pairs, auto links, bool subm) {
        std::erase_if(links, [&](Link l) { return subm && l.tap == 4 && l.input != l.output; });
        const spvox::Shape<2> from{pairs.input().rows(), channels};
        const spvox::Shape<2> to{pairs.output().rows(), channels};
        const auto x = random.values(from[0] * channels);
        const auto dy = random.values(to[0] * channels);
        std::vector<double> y(dy.begin(), dy.end());  // it is the residual too
        std::vector<double> dx(x.size());
        std::vector<double> dw(w.size());
        for (const auto& [output, tap, input] : links) {
          for (int i = 0; i < channels * depth; ++i) {
            const int out = output * channels + i / depth;
            const int in = input * channels + i / depth / depth * depth + i % depth;
            const int at = (i / depth * 9 + tap) * depth + i % depth;
            y[out] += w[at] * x[in];
            dx[in] += w[at] * dy[out];
            dw[at] += x[in] * dy[out];
          }
        }
        for (double& value : y) value = std::max(value, 0.0);
        const auto features = tensor_on<float, 2>(on, from, x);
        const auto seeds = tensor_on<float, 2>(on, to, dy);
        const auto actual = spvox::convolve(features, pairs, weight,
                                            {.residual = seeds, .activation = spvox::ReLU{}});
        const auto gradients = spvox::convolve_backward(features, pairs, weight, seeds);
        CHECK(relative_error(values_of(actual), y) < layer_tolerance<float>);
        CHECK(relative_error(values_of(gradients.input), dx) < layer_tolerance<float>);
        CHECK(relative_error(values_of(gradients.weight), dw) < layer_tolerance<float>);
      });
    }
  }

  TEST_CASE("pooling sees every row of a cell") {
    using spvox::Reduction;
    const Device on = device();
    Random random(91);
    for_each_window(repeated_cells(on, random), [&](const auto& pairs, const auto& links, bool) {
      const std::int64_t rows = pairs.output().rows();
      const auto x = random.values(pairs.input().rows());
      const auto dy = random.values(rows);
      std::vector<double> counts(rows);
      std::vector<double> largest(rows, -1);
      for (const auto& [output, tap, input] : links) {
        ++counts[output];
        largest[output] = std::max<double>(largest[output], x[input]);
      }
      for (const Reduction reduction : {Reduction::max, Reduction::mean, Reduction::sum}) {
        std::vector<double> y(rows);
        std::vector<double> dx(x.size());
        for (const auto& [output, tap, input] : links) {
          double share = reduction == Reduction::mean ? 1 / counts[output] : 1;
          if (reduction == Reduction::max && x[input] != largest[output]) share = 0;
          y[output] += share * x[input];
          dx[input] += share * dy[output];
        }
        const auto features = tensor_on<float, 2>(on, {std::ssize(x), 1}, x);
        const auto back = spvox::pool_backward(features, pairs, reduction,
                                               tensor_on<float, 2>(on, {rows, 1}, dy));
        CHECK(relative_error(values_of(spvox::pool(features, pairs, reduction)), y) < 1e-6);
        CHECK(relative_error(values_of(back), dx) < 1e-6);
      }
    });
  }

  TEST_CASE("other operators account for repeats, or refuse them") {
    const Device on = device();
    const spvox::Tensor<int, 2, Device> indices(on, {3, 3}, {0, 1, 2, 0, 1, 1, 0, 1, 2});
    const auto cells = [&](spvox::Repeats repeats, int side = 4) {
      return spvox::Coordinates<2, Device>(indices, side, 1, repeats);
    };
    const spvox::SparseTensor<float, 2, Device> x(
        spvox::Tensor<float, 2, Device>(on, {3, 1}, {1, 10, 100}), cells(spvox::Repeats::allowed));
    using Floats = std::vector<float>;
    const auto near = unit_layer<spvox::SubMConv2d<float, Device>>(on, {1, 1, 3});
    const auto single = unit_layer<spvox::SparseConv2d<float, Device>>(on, {1, 1, 1});
    CHECK((features_of(near(x)) == Floats{11, 111, 110}));
    CHECK((features_of(near(x.to(spvox::Cpu{1}).to(on))) == Floats{11, 111, 110}));
    CHECK((features_of(single(x)) == Floats{1, 10, 100}));
    CHECK((spvox::global_pool(x, spvox::Reduction::mean).to_vector() == Floats{37}));
    CHECK((features_of(spvox::collapse(x, 0, spvox::Merge::sum)) == Floats{10, 101}));
    CHECK((spvox::find_rows(x.coordinates(), indices).to_vector() == std::vector{0, 1, 0}));
    CHECK((spvox::submanifold_pairs(x.coordinates(), {{1, 3}}).neighbors().to_vector() ==
           std::vector{1, 0, -1, -1, 1, 0, 1, 0, -1}));

    const auto refuses = [](const auto& action, const std::string& name) {
      check_error<spvox::InvalidArgument>(action,
                                          {name, "3 rows lie in 2 cells", "merge_duplicates"});
    };
    refuses([&] { return x.dense(); }, "dense");
    refuses([&] { return spvox::add_union(x, x); }, "add_union");
    refuses([&] { return spvox::prune(x, x.features().reshape<1>({3})); }, "prune");
    refuses([&] { return spvox::pad_grid(x, 8); }, "pad_grid");
    refuses([&] { return spvox::features_at(x, indices); }, "features_at");
    refuses([&] { return spvox::interpolate(x, indices.cast<float>()); }, "interpolate");
    refuses([&] { return spvox::MinkowskiConv2d<float, Device>(on, {1, 1, 3})(x); }, "Minkowski");
    check_error<spvox::InvalidArgument>([&] { return cells(spvox::Repeats::rejected); },
                                        {"rows 0 and 2"});
    check_error<spvox::InvalidArgument>([&] { return cells(spvox::Repeats::allowed, 2); },
                                        {"outside the grid"});
  }
}

}  // namespace test::repeats
