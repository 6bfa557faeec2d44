// Points as a sensor's driver delivers them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "spvox/detail/kernel/operands.hpp"
#include "spvox/detail/kernel/tabulate.hpp"
#include "spvox/ops/points/point_field.hpp"

namespace spvox {

/// The names are those of ROS's `PointCloud2`.
struct PointLayout {
  /// The bytes from one record to the next.
  std::int64_t point_step = 0;
  /// One for each channel, x, y and z first. The rest of a record is not read.
  std::vector<PointField> fields{};
  bool is_bigendian = false;
  /// For an organised cloud with padded rows: the points in a row, and the bytes to the next row.
  std::int64_t width = 0;
  std::int64_t row_step = 0;
};

namespace detail {

/// A view of points has `channels`, and gives `(point, channel)` as a float. `start` is
/// where a point lies.
struct FloatPoints {
  const float* values;
  int channels;

  SPVOX_HOST_DEVICE float operator()(std::int64_t point, int channel) const {
    return start(point)[channel];
  }

  [[nodiscard]] SPVOX_HOST_DEVICE const float* start(std::int64_t point) const {
    return values + point * channels;
  }
};

struct RecordPoints {
  static constexpr int max_fields = 32;  // they travel as kernel arguments

  const std::byte* bytes;
  int channels;
  std::int64_t point_step;
  std::int64_t width;
  std::int64_t row_padding;
  bool big_endian;
  PointField fields[max_fields]{};  // NOLINT(bugprone-invalid-enum-default-initialization)

  SPVOX_HOST_DEVICE float operator()(std::int64_t point, int channel) const {
    const PointField& field = fields[channel];
    const std::byte* value = start(point) + field.offset;
    return static_cast<float>((load_number(value, field.type, big_endian) - field.origin) *
                              field.scale);
  }

  [[nodiscard]] SPVOX_HOST_DEVICE const std::byte* start(std::int64_t point) const {
    return bytes + point * point_step + (row_padding == 0 ? 0 : point / width * row_padding);
  }
};

inline RecordPoints checked_records(const void* bytes, const PointLayout& layout) {
  constexpr std::string_view name = "PointRecords";
  const auto channels = static_cast<int>(layout.fields.size());
  if (channels < 3 || channels > RecordPoints::max_fields) {
    fail(name, "give 3 to ", RecordPoints::max_fields, " fields, x, y and z first, got ", channels);
  }
  require_at_least(name, "point_step", layout.point_step, 1);
  for (const std::int64_t size : {layout.point_step, layout.width, layout.row_step}) {
    if (size < 0 || size > max_rows)
      fail(name, "point_step, width and row_step must be 0 to ", max_rows, ", got ", size);
  }
  const std::int64_t row_padding = layout.row_step - layout.width * layout.point_step;
  if (layout.row_step != 0 && row_padding < 0) {
    fail(name, "a row_step of ", layout.row_step, " does not suit a width of ", layout.width,
         " and a point_step of ", layout.point_step, "; it must hold a whole row");
  }
  RecordPoints points{
      static_cast<const std::byte*>(bytes),   channels,           layout.point_step, layout.width,
      layout.row_step == 0 ? 0 : row_padding, layout.is_bigendian};
  for (int i = 0; i < channels; ++i) {
    const PointField& field = points.fields[i] = layout.fields[i];
    const int size = bytes_of(field.type);
    if (size == 0) {
      fail(name, "field ", i, " has the type ", static_cast<int>(field.type), "; use a FieldType");
    }
    if (field.offset < 0 || field.offset > layout.point_step - size) {
      fail(name, "field ", i, " has ", size, " bytes at offset ", field.offset,
           ", outside a point_step of ", layout.point_step, "; correct one of them");
    }
  }
  return points;
}

struct UnpackRecords {
  RecordPoints points;
  Rows used;
  float unused;
  float* target;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t point = i / points.channels;
    target[i] =
        point < used.count() ? points(point, static_cast<int>(i % points.channels)) : unused;
  }
};

}  // namespace detail

/// A view of strided records, which `voxelize` reads where they lie. It shares its tensors.
template <DevicePolicy Device>
class PointRecords {
 public:
  /// `data` may hold bytes or structs, and must end with a whole record or padded row.
  template <class T, int Rank>
  PointRecords(const Tensor<T, Rank, Device>& data, const PointLayout& layout)
      : state_{data.device(), std::make_shared<Tensor<T, Rank, Device>>(data),
               detail::checked_records(data.data(), layout)} {
    const std::int64_t bytes = data.size() * std::int64_t{sizeof(T)};
    const bool padded = state_.points.row_padding > 0;
    const std::int64_t step = padded ? layout.row_step : layout.point_step;
    if (bytes % step != 0) {
      detail::fail("PointRecords", "the data has ", bytes, " bytes, not a multiple of the ",
                   padded ? "row_step " : "point_step ", step,
                   "; it is cut short, or has another layout");
    }
    state_.capacity =
        detail::checked_rows("PointRecords", bytes / step * (padded ? layout.width : 1), "points");
  }

  /// `[points, channels]` of float.
  template <class T>
  explicit PointRecords(const Tensor<T, 2, Device>& points)
      : PointRecords(points, floats(points.extent(1))) {
    static_assert(std::is_same_v<const T, const float>, "spvox: give these points a PointLayout");
  }

  /// The same records, of which only the first `count(0)` are points. Kernels read that value when
  /// they run, so one graph serves frames of any size up to `capacity()`.
  [[nodiscard]] PointRecords with_count(const Tensor<const std::int32_t, 1, Device>& count) const {
    detail::check_count("PointRecords", "the records are", device(), count);
    PointRecords counted = *this;
    counted.state_.count = count;
    return counted;
  }

  [[nodiscard]] const Device& device() const { return state_.device; }
  [[nodiscard]] std::int64_t capacity() const { return state_.capacity; }
  [[nodiscard]] int channels() const { return state_.points.channels; }

  /// `[capacity(), channels()]`, with NaN from the count on. Does not wait.
  [[nodiscard]] Tensor<float, 2, Device> to_tensor() const {
    Tensor<float, 2, Device> points(device(), {capacity(), channels()});
    const detail::RowCount used = state_.used();
    detail::run_each(device(), points.size(),
                     detail::UnpackRecords{state_.points, used.view(),
                                           std::numeric_limits<float>::quiet_NaN(), points.data()});
    return points;
  }

 private:
  friend detail::Access;

  struct State {
    Device device;
    std::shared_ptr<const void> data;
    detail::RecordPoints points;
    int capacity = 0;
    std::optional<Tensor<const std::int32_t, 1, Device>> count{};

    [[nodiscard]] detail::RowCount used() const {
      detail::require_unmoved("PointRecords", data != nullptr);
      return count ? detail::counted_rows(device, capacity, *count) : detail::RowCount{capacity};
    }
  };

  static PointLayout floats(std::int64_t channels) {
    PointLayout layout;
    for (int i = 0; i < detail::checked_channels("PointRecords", "channels", channels); ++i) {
      layout.fields.push_back({layout.point_step});
      layout.point_step += sizeof(float);
    }
    return layout;
  }

  State state_;
};

}  // namespace spvox
