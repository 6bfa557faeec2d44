#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

void check_rejected(const Input<>& input, const std::vector<std::string>& parts) {
  check_error<spvox::InvalidArgument>([&] { return input.on(device()); }, parts);
}

}  // namespace

TEST_SUITE("core") {
  TEST_CASE("an index outside the grid is an error, never another cell") {
    check_rejected({4, {{0, 0, 0, 4}}, {1}},
                   {"spvox::SparseTensor", "row 0 has x = 4", "[4, 4, 4]"});
    check_rejected({4, {{0, 1, 1, 1}, {0, 1, -1, 0}}, {1, 1}}, {"row 1 has y = -1"});
    check_rejected({4, {{2, 0, 0, 0}}, {1}, 1, 2}, {"batch index 2", "batch_size of 2"});
    check_rejected({4, {{-1, 0, 0, 0}}, {1}}, {"batch index -1"});
  }

  TEST_CASE("the first of many rows on the upper edge is the one named") {
    Random random(1);
    auto input = random_input<float, 3>(random, 200, 20000, 1);
    for (int row = 17; row < 20000; row += 100) input.indices[row][3] = 200;
    check_rejected(input, {"row 17 has x = 200, outside the grid [200, 200, 200]"});
  }

  TEST_CASE("two rows in one cell are an error that names both") {
    check_rejected({4, {{0, 1, 1, 1}, {0, 1, 1, 2}, {0, 1, 1, 1}}, {1, 100, 10}},
                   {"rows 0 and 2", "[0, 1, 1, 1]", "merge"});
  }

  TEST_CASE("a sparse tensor rejects parts that do not fit") {
    check_rejected({{4, 0, 4}, {}, {}}, {"at least 1", "[4, 0, 4]"});
    check_rejected({4, {}, {}, 1, 0}, {"batch_size", "got 0"});
    check_rejected({1 << 21, {}, {}}, {"2^62"});
    check_rejected({4, {}, {}, 0}, {"channels", "[0, 0]"});
    check_error<spvox::InvalidArgument>([] { return spvox::Extents<2>{1, (1LL << 32) + 8}; },
                                        {"fit an int", "4294967304"});
    const auto x = block_of_ones(2).on(device());
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::SparseTensor(x.features().slice(0, 7), x.coordinates()); },
        {"8 rows", "[7, 1]"});
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::Coordinates<2, Device>(x.indices(), 2); }, {"3 columns", "[8, 4]"});
  }

  TEST_CASE("coordinates do not change with the caller's indices") {
    const spvox::Cpu cpu{1};
    const spvox::Tensor<int, 2, spvox::Cpu> indices(cpu, {1, 2}, {0, 3});
    const spvox::Coordinates<1, spvox::Cpu> coordinates(indices, 4);
    indices(0, 1) = 9;
    CHECK(coordinates.to(device()).indices().to_vector().back() == 3);
  }

  TEST_CASE("moves and casts keep rows, order and grid") {
    Random random(2);
    const auto input = random_input<spvox::Half, 3>(random, {5, 6, 7}, 100, 3, 2);
    const auto x = input.on(device());
    const auto back = x.cast<spvox::Half>().to(spvox::Cpu{1}).to(device());
    CHECK((indices_of(back) == input.indices));
    CHECK((features_of(back) == input.features));
    CHECK((back.shape() == input.shape));
    CHECK(back.batch_size() == 2);
    CHECK(x.cast<spvox::Half>().coordinates().same_as(x.coordinates()));
  }
}

}  // namespace test
