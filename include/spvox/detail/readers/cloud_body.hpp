// Reads the records that follow a point cloud's header.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/detail/readers/cloud_channels.hpp"
#include "spvox/detail/readers/lzf.hpp"

namespace spvox::detail {

/// Each encoding finds where a record's fields start, and `store` takes the channels from there.
/// The other elements are walked too, so that a file cut short is always noticed.
template <class Real>
class CloudBody {
 public:
  /// Loads the data, and unpacks it if it is compressed.
  CloudBody(InputFile& file, const CloudHeader& header, const std::vector<CloudChannel>& channels)
      : file_(file),
        header_(header),
        channels_(channels),
        bytes_(file.read(header.bytes, file.size() - header.bytes - header.trailer_bytes)) {
    if (header.encoding == CloudEncoding::compressed && header.points().records > 0) decompress();
  }

  /// Fills `target[points, channels]`. Gives the values of each channel at some hundred points, as
  /// they were before rounding.
  std::vector<std::vector<double>> read(Real* target) {
    next_ = target;
    until_sample_ = 0;
    point_bytes_.fill(header_.bytes);
    samples_.resize(channels_.size());
    if (header_.encoding == CloudEncoding::text) {
      read_text();
    } else if (header_.by_field) {
      read_columns();
    } else {
      read_binary();
    }
    return std::exchange(samples_, {});
  }

  /// Where in the file the points start and end, once they have been read record by record.
  [[nodiscard]] std::array<std::uint64_t, 2> point_bytes() const { return point_bytes_; }

 private:
  void note_end(const CloudElement& element, std::uint64_t position) {
    if (&element < &header_.points()) point_bytes_[0] = header_.bytes + position;
    if (&element == &header_.points()) point_bytes_[1] = header_.bytes + position;
  }

  /// Appends a point, whose channels are `value(channel)`.
  template <class Value>
  void store(const Value& value) {
    for (const CloudChannel& channel : channels_)
      *next_++ = static_cast<Real>(channel.from(value(channel)));
    if (until_sample_-- > 0) return;
    until_sample_ = header_.points().records / 512;
    for (std::size_t i = 0; i < channels_.size(); ++i)
      samples_[i].push_back(channels_[i].from(value(channels_[i])));
  }

  [[noreturn]] void reject_end(const CloudElement& element, std::uint64_t record) const {
    file_.reject("ends after ", record, " of its ", element.records, " ", element.name,
                 " records; it is cut short, or its header is wrong");
  }

  [[noreturn]] void reject_excess() const {
    file_.reject("has more data than the ", header_.earlier_points + header_.points().records,
                 " points that its header promises; correct the header");
  }

  void read_text() {
    TextLines lines(file_, bytes_, header_.lines);
    for (const CloudElement& element : header_.elements) {
      starts_.resize(element.fields.size());
      for (std::uint64_t record = 0; record < element.records && !starts_.empty(); ++record) {
        if (!lines.next()) reject_end(element, record);
        locate_words(lines, element);
        if (&element != &header_.points()) continue;
        store([&](const CloudChannel& channel) -> double {
          const double value = lines.real(starts_[channel.field] + channel.item);
          // A colour that was printed as a float has lost its bits if that is NaN.
          const bool as_bits =
              channel.type != element.fields[channel.field].type && !std::isnan(value);
          return as_bits ? bit_cast<std::uint32_t>(static_cast<float>(value)) : value;
        });
      }
      note_end(element, lines.position());
    }
    if (lines.next()) reject_excess();
  }

  void locate_words(const TextLines& line, const CloudElement& element) {
    const std::size_t words = line.words().size();
    const auto locate = [&](bool with_padding) {
      std::uint64_t word = 0;
      for (std::size_t i = 0; i < starts_.size(); ++i) {
        const CloudField& field = element.fields[i];
        starts_[i] = word;
        if (field.length_type && word < words) {
          word += lesser<std::uint64_t>(line.count(word), max_rows);
        }
        if (with_padding || !field.is_padding()) word += field.count;
      }
      return word;
    };
    if (const std::uint64_t expected = locate(true); expected != words && locate(false) != words) {
      line.reject("a ", element.name, " has ", expected, " values between spaces or tabs, got ",
                  words, ", starting with ", excerpt(line.words()[0]));
    }
  }

  [[nodiscard]] double number_at(std::string_view bytes, std::uint64_t offset,
                                 FieldType type) const {
    return detail::number_at(bytes, offset, type, header_.encoding == CloudEncoding::big_endian);
  }

  [[nodiscard]] double value_at(std::string_view bytes, std::uint64_t offset,
                                const CloudChannel& channel) const {
    return channel.big_endian ? detail::number_at(bytes, offset, channel.type, true)
                              : number_at(bytes, offset, channel.type);
  }

  void read_binary() {
    std::string_view rest = bytes_;
    for (const CloudElement& element : header_.elements) {
      starts_.resize(element.fields.size());
      const bool sizes_vary = element.has_lists();
      std::uint64_t size = 0;
      for (std::uint64_t record = 0; record < element.records && !starts_.empty(); ++record) {
        if (record == 0 || sizes_vary) size = locate_bytes(rest, element);
        if (size > rest.size()) reject_end(element, record);
        if (&element == &header_.points()) {
          store([&](const CloudChannel& channel) {
            const std::uint64_t at = starts_[channel.field] + channel.item * bytes_of(channel.type);
            return value_at(rest, at, channel);
          });
        }
        rest.remove_prefix(size);
      }
      note_end(element, bytes_.size() - rest.size());
    }
    if (header_.allows_trailer && rest.size() % header_.points().bytes() != 0) return;
    const std::string_view blank_line = rest.size() == 2 ? "\r\n" : "\n";
    if (rest.size() == blank_line.size() && rest != blank_line && bytes_.starts_with(blank_line)) {
      file_.reject("has a blank line between its header and its binary data; remove it");
    }
    // Writers pad a file with zeros, or end it with a newline.
    if (rest.find_first_not_of(std::string_view("\0\r\n ", 4)) != std::string_view::npos) {
      reject_excess();
    }
  }

  /// The size of the record that `bytes` start with, which is more than theirs if they end first.
  std::uint64_t locate_bytes(std::string_view bytes, const CloudElement& element) {
    std::uint64_t size = 0;
    for (std::size_t i = 0; i < starts_.size(); ++i) {
      const CloudField& field = element.fields[i];
      starts_[i] = size;
      size += field.bytes();
      if (!field.length_type || size > bytes.size()) continue;
      const double length = number_at(bytes, starts_[i], *field.length_type);
      if (length < 0 || length > max_rows) {
        file_.reject("has a list of ", length, " values in a ", element.name, "; it is damaged");
      }
      size += static_cast<std::uint64_t>(length) * bytes_of(field.type);
    }
    return size;
  }

  /// Two sizes, packed and unpacked, come ahead of the data.
  void decompress() {
    const CloudElement& points = header_.points();
    constexpr std::size_t preamble = 8;
    const auto size_at = [&](std::size_t offset) {
      return static_cast<std::uint64_t>(number_at(bytes_, offset, FieldType::u32));
    };
    if (bytes_.size() < preamble || size_at(0) > bytes_.size() - preamble) {
      file_.reject("ends within its compressed data; it is cut short");
    }
    const std::uint64_t size = size_at(4);
    if (size != points.records * points.bytes() &&
        size != points.records * points.without_padding().bytes()) {
      file_.reject("has ", size, " bytes of data but ", points.records, " points of ",
                   points.bytes(), " bytes; correct the header");
    }
    auto columns = lzf_decompress(std::string_view(bytes_).substr(preamble, size_at(0)), size);
    if (!columns) file_.reject("has damaged compressed data");
    bytes_ = std::move(*columns);
  }

  void read_columns() {
    const CloudElement& points = header_.points();
    const bool with_padding = bytes_.size() == points.records * points.bytes();
    std::uint64_t start = 0;
    starts_.clear();
    for (const CloudField& field : points.fields) {
      starts_.push_back(start);
      if (with_padding || !field.is_padding()) start += points.records * field.bytes();
    }
    for (std::uint64_t record = 0; record < points.records; ++record) {
      store([&](const CloudChannel& channel) {
        const std::uint64_t value = record * points.fields[channel.field].count + channel.item;
        return value_at(bytes_, starts_[channel.field] + value * bytes_of(channel.type), channel);
      });
    }
  }

  const InputFile& file_;
  const CloudHeader& header_;
  const std::vector<CloudChannel>& channels_;
  std::string bytes_;
  std::vector<std::uint64_t> starts_;  // of each field, in words or bytes
  std::array<std::uint64_t, 2> point_bytes_{};
  Real* next_ = nullptr;
  std::vector<std::vector<double>> samples_;
  std::uint64_t until_sample_ = 0;
};

}  // namespace spvox::detail
