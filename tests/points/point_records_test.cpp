#include <bit>
#include <cstring>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

using Bytes = spvox::Tensor<std::uint8_t, 1, Device>;
using Count = spvox::Tensor<std::int32_t, 1, Device>;

template <class T>
void put(std::uint8_t* target, double value, bool big_endian) {
  auto bytes = std::bit_cast<std::array<std::uint8_t, sizeof(T)>>(static_cast<T>(value));
  if (big_endian) std::ranges::reverse(bytes);
  std::ranges::copy(bytes, target);
}

/// In the order of `FieldType`.
constexpr std::array putters{put<std::int8_t>,   put<std::uint8_t>, put<std::int16_t>,
                             put<std::uint16_t>, put<std::int32_t>, put<std::uint32_t>,
                             put<float>,         put<double>,       put<std::int64_t>,
                             put<std::uint64_t>};

}  // namespace

TEST_SUITE("core") {
  TEST_CASE("records of any layout give the voxels of their values") {
    const Device on = device();
    Random random(40);
    for (int trial = 0; trial < 8; ++trial) {
      constexpr int channels = 10;
      constexpr int width = 5;
      constexpr int points = 8 * width;
      spvox::PointLayout layout{.is_bigendian = trial % 2 == 1, .width = width};
      for (int i = 0; i < channels; ++i) {
        const auto type = static_cast<spvox::FieldType>((3 * trial + i) % channels + 1);
        layout.fields.insert(layout.fields.begin(), {layout.point_step, type, 1.0 * i, 0.25});
        layout.point_step += trial < 2 ? 8 : random.between(8, 11);
      }
      layout.row_step = width * layout.point_step + trial / 4 * 3;

      std::vector<std::uint8_t> bytes(points / width * layout.row_step, 0xff);
      std::vector<float> values;
      for (int point = 0; point < points; ++point) {
        const std::int64_t record =
            point / width * layout.row_step + point % width * layout.point_step;
        for (const spvox::PointField& field : layout.fields) {
          const int type = static_cast<int>(field.type) - 1;
          const int value = type % 2 == 0 ? random.between(-100, 100) : random.between(0, 200);
          putters.at(type)(&bytes[record + field.offset], value, layout.is_bigendian);
          values.push_back(static_cast<float>((value - field.origin) / 4));
        }
      }
      const spvox::PointRecords records(Bytes(on, {std::ssize(bytes)}, bytes), layout);
      REQUIRE((records.to_tensor().to_vector() == values));

      const spvox::VoxelOptions options{{20, 20, 20}, {-20, -20, -20}, {40, 40, 40}, 3, {}, {}, {},
                                        true};
      const auto actual = spvox::voxelize(records, options);
      const auto expected =
          spvox::voxelize(tensor_on<float, 2>(on, {points, channels}, values), options);
      CHECK(expected.tensor.rows() > 1);
      CHECK((indices_of(actual.tensor) == indices_of(expected.tensor)));
      CHECK((features_of(actual.tensor) == features_of(expected.tensor)));
      CHECK((values_of(actual.points) == values_of(expected.points)));
    }
  }

  TEST_CASE("an origin is subtracted in double") {
    const spvox::Tensor<double, 2, Device> points(device(), {2, 3},
                                                  {0, 5000000.05, 0, 0, 5000000.20, 0});
    constexpr auto f64 = spvox::FieldType::f64;
    const spvox::PointRecords records(points, {24, {{0, f64}, {8, f64, 5000000}, {16, f64}}});
    const auto pillars = spvox::pillarize(records, {{1, 0.125F, 1}, {0, 0, 0}, {1, 1, 1}});
    CHECK((indices_of(pillars.tensor) == std::vector<Index<2>>{{0, 0, 0}, {0, 1, 0}}));
  }

  TEST_CASE("a count on the device says how many records are points") {
    const Device on = device();
    const auto points = tensor_on<float, 2>(on, {4, 3}, {0, 0, 0, NAN, 0, 0, 9, 0, 0, 1, 0, 0});
    const Count count(on, {1});
    const auto records = spvox::PointRecords(points).with_count(count);
    const auto voxels_of = [&](int value) {
      count.copy_from({value});
      auto voxels = spvox::voxelize(records, {{1, 1, 1}, {0, 0, 0}, {2, 2, 2}});
      count.copy_from({1});  // the next frame's does not change this one's report
      return voxels;
    };
    const auto too_many = voxels_of(7).tensor;
    CHECK(too_many.rows() == 2);
    check_error<spvox::CapacityError>([&] { too_many.coordinates().check(); },
                                      {"spvox::voxelize", "4 points", "at least 7"});
    const auto negative = voxels_of(-1).tensor;
    CHECK(negative.rows() == 0);
    check_error<spvox::InvalidArgument>([&] { negative.coordinates().check(); }, {"got -1"});

    for (int value = 0; value <= 4; ++value) {
      const auto voxels = voxels_of(value);
      CHECK_NOTHROW(voxels.tensor.coordinates().check());
      CHECK(voxels.tensor.rows() == (value > 0) + (value > 3));
      CHECK(voxels.dropped().not_finite == (value > 1));
      CHECK(voxels.dropped().out_of_range == (value > 2));
      CHECK(voxels.point_to_voxel.to_vector().back() == (value > 3 ? 1 : -1));
    }
    CHECK(std::isnan(records.to_tensor().to_vector().back()));
  }

  TEST_CASE("a layout that does not fit its data is an error") {
    const Device on = device();
    const Bytes bytes(on, {48});
    const auto rejects = [&](const spvox::PointLayout& layout, const std::string& cause) {
      check_error<spvox::InvalidArgument>([&] { return spvox::PointRecords(bytes, layout); },
                                          {"spvox::PointRecords", cause});
    };
    rejects({12, {{0}, {4}}}, "got 2");
    rejects({12, std::vector<spvox::PointField>(33)}, "got 33");
    rejects({0, {{0}, {4}, {8}}}, "point_step must be at least 1");
    rejects({12, {{0}, {4}, {9}}}, "field 2 has 4 bytes at offset 9");
    rejects({12, {{-1}, {4}, {8}}}, "offset -1");
    rejects({12, {{0}, {4, std::bit_cast<spvox::FieldType>(std::uint8_t{0})}, {8}}},
            "field 1 has the type 0");
    rejects({1LL << 40, {{0}, {4}, {8}}}, "must be 0 to");
    CHECK(spvox::PointRecords(bytes.slice(0, 0), {12, {{0}, {4}, {8}}, false, 0, 16}).capacity() ==
          0);
    rejects({20, {{0}, {4}, {8}}}, "48 bytes");
    rejects({12, {{0}, {4}, {8}}, false, 2, 23}, "row_step of 23");
    rejects({12, {{0}, {4}, {8}}, false, 2, 25}, "row_step 25");
    check_error<spvox::InvalidArgument>(
        [&] {
          return spvox::PointRecords(bytes, {12, {{0}, {4}, {8}}}).with_count(Count(on, {2}));
        },
        {"one value, got 2"});
  }

  TEST_CASE("records may hold halves") {
    const auto halves = tensor_on<spvox::Half, 1>(device(), {4}, {1.5, -2, 9, 0.25});
    constexpr auto half = spvox::FieldType::f16;
    const spvox::PointRecords records(halves, {8, {{0, half}, {2, half}, {6, half}}});
    CHECK((records.to_tensor().to_vector() == std::vector{1.5F, -2.0F, 0.25F}));
  }
}

}  // namespace test
