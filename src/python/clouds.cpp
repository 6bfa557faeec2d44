// Point clouds for the command: all their fields, as doubles, a chunk at a time.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "binding.hpp"
#include "spvox/detail/readers/read_cloud.hpp"

namespace spvox::python {
namespace {

using detail::CloudChannel;
using detail::CloudEncoding;
using detail::CloudField;
using detail::CloudHeader;

/// A chunk is read as a cloud of its own, whose header describes a stretch of the file.
class CloudChunks {
 public:
  /// A field's name, type and number of values, and whether it is big-endian.
  using Field = std::tuple<nb::bytes, int, std::uint64_t, bool>;

  CloudChunks(const std::filesystem::path& path, const io::ReadPointsOptions& options)
      : file_("read", path), header_(detail::read_cloud_header(file_, path, options)) {
    detail::check_promise(file_, header_);
    detail::choose_channels(file_, header_.points(), {"x", "y", "z"}, {});
    declared_ = header_.points();
    rest_ = header_;
    for (CloudField& field : points().fields) {
      // A double cannot hold such an integer, but it can hold each half.
      if (!is_text() && (field.type == FieldType::i64 || field.type == FieldType::u64)) {
        field.type = FieldType::u32;
        field.count *= 2;
      }
    }
    std::vector<std::string> names;
    for_each_field([&](const CloudField& field) { names.push_back(field.name); });
    channels_ = detail::choose_channels(file_, points(), names, {});
  }

  [[nodiscard]] const CloudHeader& header() const { return header_; }
  [[nodiscard]] bool is_text() const { return header_.encoding == CloudEncoding::text; }
  [[nodiscard]] std::size_t channels() const { return channels_.size(); }
  [[nodiscard]] std::array<std::uint64_t, 2> point_bytes() const { return point_bytes_; }

  [[nodiscard]] std::vector<Field> fields() const {
    std::vector<Field> found;
    for_each_field([&](const CloudField& field) {
      found.emplace_back(nb::bytes(field.name.data(), field.name.size()),
                         static_cast<int>(field.type), field.count,
                         field.big_endian || header_.encoding == CloudEncoding::big_endian);
    });
    return found;
  }

  /// Up to `wanted` points, or all of a file that cannot be cut. Takes at most `room` bytes.
  std::vector<double> next(std::uint64_t wanted, std::uint64_t room) {
    CloudHeader chunk = rest_;
    const bool whole = !can_be_cut();
    std::uint64_t& count = chunk.elements[chunk.point_element].records;
    if (!whole) count = std::min(count, wanted);
    std::uint64_t end = file_.size() - header_.trailer_bytes;
    std::int64_t lines = 0;
    if (is_text() && !whole) {
      if (const auto part = whole_lines(count, lines); count < points().records) end = part;
    } else if (count < points().records || (header_.by_field && !whole)) {
      end = chunk.bytes + count * points().bytes();
    }
    if (count < points().records) chunk.elements.resize(1);
    chunk.trailer_bytes = file_.size() - end;

    const std::uint64_t needed = end - chunk.bytes + count * (points().bytes() + 8 * channels());
    if (needed > room) {
      file_.reject("must be read in a piece of ", needed, " bytes, and ", room, " are left; give ",
                   "more memory, or save the points alone, in binary and not compressed");
    }
    std::vector<double> values(count * channels());
    if (header_.by_field && !whole) {
      read_columns(chunk, values.data());
    } else {
      detail::CloudBody<double> body(file_, chunk, channels_);
      body.read(values.data());
      const auto [start, stop] = body.point_bytes();
      point_bytes_ = {rest_.earlier_points == 0 ? start : point_bytes_[0], stop};
    }
    rest_.earlier_points += count;
    points().records -= count;
    rest_.bytes = end;
    rest_.lines += lines;
    return values;
  }

 private:
  detail::CloudElement& points() { return rest_.elements[rest_.point_element]; }

  /// Only the two ends together tell whether a first newline is data or a stray blank line.
  bool can_be_cut() {
    if (header_.encoding == CloudEncoding::compressed || header_.point_element > 0) return false;
    const std::uint64_t excess =
        file_.size() - header_.bytes - declared_.records * declared_.bytes();
    if (is_text() || excess == 0 || excess > 2) return true;
    return file_.read(header_.bytes, excess) != (excess == 2 ? "\r\n" : "\n");
  }

  /// A packed colour counts as its parts.
  template <class Visit>
  void for_each_field(const Visit& visit) const {
    for (std::size_t i = 0; i < declared_.fields.size(); ++i) {
      const bool packed = !declared_.packed.empty() && declared_.packed[0].field == i;
      if (packed) {
        for (const auto& part : declared_.packed) visit(CloudField{part.name, FieldType::u8});
      } else if (!declared_.fields[i].is_padding()) {
        visit(declared_.fields[i]);
      }
    }
  }

  /// Lowers `count` to the records in the next block of text, and gives the offset of their end.
  std::uint64_t whole_lines(std::uint64_t& count, std::int64_t& lines) {
    const std::uint64_t left = file_.size() - rest_.bytes;
    std::string block = file_.read(
        rest_.bytes, std::min(left, detail::max_cloud_header_bytes + 16 * count * channels()));
    // A CR at the block's end may be the first half of a line's.
    if (block.size() < left) block.resize(block.find_last_of("\r\n", block.size() - 2) + 1);
    detail::TextLines text(file_, block);
    std::uint64_t found = 0;
    while (found < count && text.next()) ++found;
    if (found == 0 && count > 0) {
      file_.reject("ends after ", rest_.earlier_points, " of its ", declared_.records,
                   " points; it is cut short, or its header is wrong");
    }
    count = found;
    lines = text.line();
    return rest_.bytes + text.position();
  }

  /// Gathers the chunk's stretch of each column.
  void read_columns(CloudHeader chunk, double* values) {
    std::string columns;
    std::uint64_t start = header_.bytes;
    for (const CloudField& field : chunk.points().fields) {
      columns += file_.read(start + rest_.earlier_points * field.bytes(),
                            chunk.points().records * field.bytes());
      start += declared_.records * field.bytes();
    }
    chunk.bytes = chunk.trailer_bytes = 0;
    detail::InputFile gathered("read", std::as_bytes(std::span(columns)), file_.name());
    detail::CloudBody<double>(gathered, chunk, channels_).read(values);
  }

  detail::InputFile file_;
  CloudHeader header_;
  CloudHeader rest_;  // of what has not been read
  detail::CloudElement declared_;
  std::vector<CloudChannel> channels_;
  std::array<std::uint64_t, 2> point_bytes_{};
};

}  // namespace

void bind_clouds(nb::module_& module) {
  nb::class_<CloudChunks> chunks(module, "CloudChunks");
  chunks.def("__init__", [](CloudChunks* self, const std::filesystem::path& path,
                            std::vector<std::string> raw_fields, std::optional<int> raw_type,
                            std::optional<int> point_axis) {
    io::ReadPointsOptions options{.raw_fields = std::move(raw_fields)};
    if (raw_type) options.raw_type = static_cast<FieldType>(*raw_type);
    options.point_axis = point_axis;
    run([&] { new (self) CloudChunks(path, options); });
  });
  chunks.def_prop_ro("count", [](const CloudChunks& c) { return c.header().points().records; });
  chunks.def_prop_ro("header_bytes", [](const CloudChunks& c) { return c.header().bytes; });
  chunks.def_prop_ro("is_text", &CloudChunks::is_text);
  chunks.def_prop_ro("fields", &CloudChunks::fields);
  chunks.def_prop_ro("point_bytes", &CloudChunks::point_bytes);
  chunks.def("next", [](CloudChunks& self, std::uint64_t wanted, std::uint64_t room) {
    using Values = std::vector<double>;
    auto values = std::make_unique<Values>();
    run([&] { *values = self.next(wanted, room); });
    const nb::capsule owner(values.get(), [](void* v) noexcept { delete static_cast<Values*>(v); });
    Values& owned = *values.release();
    return nb::ndarray<nb::numpy, double>(owned.data(),
                                          {owned.size() / self.channels(), self.channels()}, owner);
  });

  module.def("map_origin", [](const std::array<std::vector<double>, 3>& positions) {
    std::vector<CloudChannel> axes;
    for (const int axis : {0, 1, 2})
      axes.push_back({.field = 0, .item = 0, .type = FieldType::f64, .axis = axis});
    return detail::needed_shifts(axes, {positions.begin(), positions.end()});
  });
}

}  // namespace spvox::python
