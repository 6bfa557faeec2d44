// Cells without a grid, against answers known by hand and a map of cells.
#include <map>
#include <set>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

using Line = spvox::SparseTensor<float, 1, Device>;

Line signed_line(const Device& on, const std::vector<int>& positions,
                 const std::vector<float>& values, int stride = 1) {
  std::vector<int> indices;
  for (const int position : positions) indices.insert(indices.end(), {0, position});
  const std::int64_t rows = std::ssize(positions);
  return {tensor_on<float, 2>(on, {rows, 1}, values),
          {spvox::Tensor<int, 2, Device>(on, {rows, 2}, indices), spvox::NoGrid<1>{stride}}};
}

std::map<int, float> along(const Line& x) {
  std::map<int, float> values;
  const auto features = features_of(x);
  for (auto next = features.begin(); const auto& cell : indices_of(x)) values[cell[1]] = *next++;
  return values;
}

/// How far a tap reaches on an axis, in steps of the finer cells.
int offset_of(const spvox::KernelOptions<2>& kernel, int tap, int axis) {
  const int size = kernel.kernel_size[axis];
  const int place = axis == 0 ? tap / kernel.kernel_size[1] : tap % size;
  return (place - (size % 2 == 1 ? size / 2 : 0)) * kernel.dilation[axis];
}

/// Each cell plus each offset, where that is a multiple of the new tensor stride.
std::vector<Index<2>> expanded_by_hand(const spvox::Coordinates<2, Device>& input,
                                       const spvox::Extents<2>& stride,
                                       const spvox::KernelOptions<2>& kernel) {
  const auto& step = input.tensor_stride();
  std::set<Index<2>> found;
  for (const auto& cell : as_rows<3>(cells_of(input).indices)) {
    for (int tap = 0; tap < kernel.kernel_size[0] * kernel.kernel_size[1]; ++tap) {
      const int first = cell[1] + offset_of(kernel, tap, 0) * step[0];
      const int second = cell[2] + offset_of(kernel, tap, 1) * step[1];
      if (first % (step[0] * stride[0]) == 0 && second % (step[1] * stride[1]) == 0)
        found.insert({cell[0], first, second});
    }
  }
  return {found.begin(), found.end()};
}

/// The input row that each output reads through each tap, from the definition.
std::vector<int> neighbors_by_hand(const spvox::IndicePairs<2, Device>& pairs,
                                   const spvox::KernelOptions<2>& kernel, bool transposed) {
  std::map<Index<2>, int> rows;
  for (const auto& cell : as_rows<3>(cells_of(pairs.input()).indices))
    rows.emplace(cell, static_cast<int>(rows.size()));
  const auto& step = (transposed ? pairs.output() : pairs.input()).tensor_stride();
  std::vector<int> found;
  for (const auto& output : as_rows<3>(cells_of(pairs.output()).indices)) {
    for (int tap = 0; tap < kernel.kernel_size[0] * kernel.kernel_size[1]; ++tap) {
      Index<2> cell = output;
      for (const int axis : {0, 1})
        cell[1 + axis] += (transposed ? -1 : 1) * offset_of(kernel, tap, axis) * step[axis];
      found.push_back(rows.contains(cell) ? rows[cell] : -1);
    }
  }
  return found;
}

}  // namespace

TEST_SUITE("signed_cells") {
  using Values = std::map<int, float>;
  using Down = spvox::MinkowskiConv1d<float, Device>;
  using Up = spvox::MinkowskiConvTranspose1d<float, Device>;
  using spvox::InvalidArgument;

  TEST_CASE("strides round down, and transposed layers spread or land on a target") {
    const Device on = device();
    const auto x = signed_line(on, {1, -3, 0, -1}, {8, 1, 4, 2});
    CHECK((indices_of(x)[1] == Index<1>{0, -3}));
    const auto coarse = unit_layer<Down>(on, {1, 1, 2, 2})(x);
    CHECK((along(coarse) == Values{{-4, 1}, {-2, 2}, {0, 12}}));
    CHECK((coarse.coordinates().tensor_stride() == 2 && coarse.coordinates().origin() == -4));
    CHECK(unit_layer<Down>(on, {1, 1, 1, 2})(x).coordinates().same_as(coarse.coordinates()));
    CHECK((along(coarse.to(on)) == along(coarse)));

    const auto pruned = spvox::prune(coarse, tensor_on<float, 1>(on, {3}, {1, 0, 1}));
    const Values back{{-3, 1}, {-1, 0}, {0, 12}, {1, 12}};
    CHECK((along(spvox::Sequential{unit_layer<Up>(on, {1, 1, 2, 2})}(pruned, x.coordinates())) ==
           back));
    CHECK((along(spvox::unpool(pruned, x.coordinates())) == back));
    CHECK((along(spvox::subdivide(pruned)) == Values{{-4, 1}, {-3, 1}, {0, 12}, {1, 12}}));

    const auto two = signed_line(on, {0, 1}, {1, 10});
    Up generative(on, {1, 1, 2});
    Down expanding(on, {.in_channels = 1, .out_channels = 1, .kernel_size = 2, .expand = true});
    set_weight(generative, {1, 2});
    set_weight(expanding, {1, 2});
    CHECK((along(generative(two)) == Values{{0, 1}, {1, 12}, {2, 20}}));
    CHECK((along(expanding(two)) == Values{{0, 21}, {1, 10}, {2, 0}}));
    const auto narrow = unit_layer<Down>(
        on, {.in_channels = 1, .out_channels = 1, .kernel_size = 1, .stride = 2, .expand = true});
    CHECK((along(narrow(signed_line(on, {1, 4}, {1, 10}))) == Values{{4, 10}}));
    CHECK((along(spvox::add_union(x, signed_line(on, {70, -1}, {5, 6}))) ==
           Values{{-3, 1}, {-1, 8}, {0, 4}, {1, 8}, {70, 5}}));
    CHECK(generative(unit_layer<Down>(on, {1, 1, 3, 2})(signed_line(on, {}, {}))).rows() == 0);
  }

  TEST_CASE("pairs between any two sets of cells follow their definition") {
    const Device on = device();
    Random random(90);
    for (int trial = 0; trial < 24; ++trial) {
      CAPTURE(trial);
      const auto pick = [&](int most) {
        return spvox::Extents<2>{random.between(1, most), random.between(1, most)};
      };
      const spvox::KernelOptions<2> kernel{pick(4), pick(2)};
      const spvox::Extents<2> stride = pick(3);
      const spvox::Extents<2> step = pick(2);
      const auto cells = [&](const spvox::Extents<2>& by) {
        auto made = random.cells({9, 9}, 2, 50).indices;
        const int shifts[] = {random.between(-7, 0), random.between(-7, 0)};
        for (int i = 0; i < 150; ++i) {
          if (const int axis = i % 3 - 1; axis >= 0)
            made[i] = (made[i] + shifts[axis]) * step[axis] * by[axis];
        }
        // A far cell takes the keys to 64 bits.
        if (trial % 4 == 0) made[1] = made[2] = -36 * 100000;
        return spvox::Coordinates<2, Device>(spvox::Tensor<int, 2, Device>(on, {50, 3}, made),
                                             spvox::NoGrid<2>{{step[0] * by[0], step[1] * by[1]}});
      };
      const auto fine = cells(1);
      const auto coarse = cells(stride);
      const auto check = [&](const spvox::IndicePairs<2, Device>& pairs, bool transposed) {
        const auto table = pairs.neighbors().slice(0, pairs.output().rows()).to_vector();
        CHECK((table == neighbors_by_hand(pairs, kernel, transposed)));
        return std::ranges::count_if(table, [](int row) { return row >= 0; });
      };
      check(spvox::pairs_onto(fine, coarse, kernel), false);
      check(spvox::pairs_onto(fine, spvox::floor_cells(fine, stride, 60), kernel), false);
      const auto expanded = spvox::expanded_cells(fine, stride, kernel);
      CHECK((as_rows<3>(cells_of(expanded).indices) == expanded_by_hand(fine, stride, kernel)));
      check(spvox::pairs_onto(fine, expanded, kernel), false);
      check(spvox::transposed_pairs_onto(coarse, fine, kernel), true);
      const auto all = spvox::transposed_pairs_onto(
          coarse, spvox::generated_cells(coarse, stride, kernel), kernel);
      CHECK(check(all, true) == 50 * kernel.kernel_size[0] * kernel.kernel_size[1]);
    }
  }

  TEST_CASE("cells that do not fit are refused") {
    const Device on = device();
    const auto x = signed_line(on, {-4, 2}, {1, 2}, 2);
    check_error<InvalidArgument>([&] { return signed_line(on, {-2000000000, 2000000000}, {1, 2}); },
                                 {"[-2000000000] to [2000000000]", "too far apart"});
    const spvox::Tensor<int, 2, Device> wide(on, {2, 4},
                                             {0, 0, 0, 0, 0, 3000000, 3000000, 3000000});
    check_error<InvalidArgument>([&] { return spvox::Coordinates(wide, spvox::NoGrid<3>{}); },
                                 {"too far apart"});
    check_error<InvalidArgument>([&] { return signed_line(on, {2, -3}, {1, 2}, 2); },
                                 {"row 1 is no multiple", "[2]"});
    check_error<InvalidArgument>([&] { return signed_line(on, {2, -4, -4}, {1, 2, 3}, 2); },
                                 {"rows 1 and 2", "[0, -4]"});
    check_error<InvalidArgument>(
        [&] { return unit_layer<Up>(on, {1, 1, 3})(signed_line(on, {INT32_MAX}, {1})); },
        {"range of int32"});
    check_error<InvalidArgument>([&] { return unit_layer<Up>(on, {1, 1, 3, 4})(x); },
                                 {"[4] does not divide", "[2]"});
    check_error<InvalidArgument>(
        [&] { return unit_layer<Down>(on, {1, 1, 3, 2})(x, x.coordinates()); }, {"does not lead"});
    check_error<InvalidArgument>([&] { return spvox::SparseMaxPool1d{}(x); }, {"needs a grid"});
    check_error<InvalidArgument>([&] { return spvox::add_union(x, signed_line(on, {2}, {1})); },
                                 {"strides [2] and [1]"});
    CHECK((spvox::find_rows(x.coordinates(), spvox::Tensor<int, 2, Device>(
                                                 on, {4, 2}, {0, 2, 0, 3, 0, INT32_MIN, 1, 2}))
               .to_vector() == std::vector{1, -1, -1, -1}));
  }

  TEST_CASE("points are interpolated, splatted, quantised and labelled") {
    const Device on = device();
    const auto points = tensor_on<float, 2>(on, {3, 2}, {0, -1.5, 0, 1.5, 0, NAN});
    CHECK((spvox::interpolate(signed_line(on, {-2, 0}, {10, 30}, 2), points).to_vector() ==
           std::vector<float>{15, 7.5F, 0}));
    const auto values = tensor_on<float, 2>(on, {3, 1}, {4, 8, 1});
    CHECK((along(spvox::splat(values.slice(0, 2), points.slice(0, 2), spvox::NoGrid<1>{2})) ==
           Values{{-2, 3}, {0, 3}, {2, 6}}));
    CHECK((spvox::quantize(points.slice(0, 2), 0.4F).to_vector() == std::vector{0, -4, 0, 3}));
    check_error<InvalidArgument>([&] { return spvox::splat<1>(values, points); },
                                 {"spvox::splat: point 2 is not finite"});

    const auto cells = signed_line(on, {0, 1, 2, 3, 4}, {0, 0, 0, 0, 0}).coordinates();
    const spvox::Tensor<int, 1, Device> rows(on, {11}, {0, 0, 1, 1, 2, 2, 2, 4, 4, 4, -1});
    const spvox::Tensor<int, 1, Device> labels(on, {11}, {4, 4, 6, 2, 9, 9, -5, 7, 1, 7, 3});
    CHECK((spvox::voxel_labels(cells, rows, labels, {spvox::LabelRule::agreement}).to_vector() ==
           std::vector{4, -100, -100, -100, -100}));
    CHECK((spvox::voxel_labels(cells, rows, labels, {.ignore_label = 9}).to_vector() ==
           std::vector{4, 2, -5, 9, 7}));
  }

  TEST_CASE("collapsing, subdividing, padding and the view from above match the dense map") {
    const Device on = device();
    Random random(91);
    const auto x = random_input<float, 3>(random, {3, 4, 5}, 70, 2, 2).on(on);
    constexpr auto last = spvox::DenseLayout::channels_last;
    const auto map = x.dense(last).to(spvox::Cpu{1});
    const auto sums = spvox::collapse(x, 1, spvox::Merge::sum).dense(last).to(spvox::Cpu{1});
    const auto largest =
        spvox::collapse(spvox::ReLU{}(x), 1, spvox::Merge::max, 40).dense(last).to(spvox::Cpu{1});
    const auto split = spvox::subdivide(x, {1, 2, 3}).dense(last).to(spvox::Cpu{1});
    const auto above = spvox::birds_eye_view(x, spvox::AxisOrder::xyz).to(spvox::Cpu{1});
    REQUIRE((above.shape() == spvox::Shape<4>{2, 10, 3, 4}));
    int wrong = 0;
    for (int i = 0; i < 60; ++i) {
      const auto [b, u, w, c] = std::array{i / 30, i / 10 % 3, i / 2 % 5, i % 2};
      float sum = 0;
      float most = 0;
      for (int v = 0; v < 4; ++v) {
        const float value = map(b, u, v, w, c);
        sum += value;
        most = std::max(most, value);
        wrong += above(b, c * 5 + w, u, v) != value ||
                 split(b, u, 2 * v + i % 2, 3 * w + i % 3, c) != value;
      }
      wrong += std::abs(sums(b, u, w, c) - sum) > 1e-6F || largest(b, u, w, c) != most;
    }
    CHECK(wrong == 0);

    const auto padded = spvox::pad_grid(x, 4);
    CHECK((padded.shape() == spvox::Extents<3>{4, 4, 8}));
    CHECK((values_of(spvox::features_at(padded, x.indices())) == values_of(x)));
    const auto cover = spvox::unpool(spvox::SparseMaxPool3d{{4}}(padded), padded.coordinates());
    CHECK(std::ranges::equal(values_of(cover), values_of(x), std::greater_equal()));

    const auto plane = spvox::merge_duplicates(
        tensor_on<float, 2>(on, {3, 1}, {-1, -2, 4}),
        spvox::Tensor<int, 2, Device>(on, {3, 3}, {0, 5, -6, 0, -9, -6, 0, 5, 2}),
        spvox::NoGrid<2>{{1, 2}}, spvox::Merge::max);
    CHECK((along(spvox::collapse(plane, 0, spvox::Merge::max)) == Values{{-6, -1}, {2, 4}}));
  }
}

}  // namespace test
