// Splits a text into lines and words, however it was saved.
#pragma once

#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "spvox/detail/readers/file.hpp"

namespace spvox::detail {

inline std::string lower_case(std::string_view word) {
  std::string lower(word);
  for (char& c : lower) c = 'A' <= c && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

/// Walks the lines that hold a word. They may end in LF, CRLF or CR, and the last in nothing. A
/// word that starts with `#` begins a comment.
class TextLines {
 public:
  /// `lines_before` is the number of lines in `file` ahead of `text`.
  TextLines(const InputFile& file, std::string_view text, std::int64_t lines_before = 0)
      : file_(file), text_(text), line_(lines_before) {
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    if (text.starts_with(byte_order_mark)) position_ = byte_order_mark.size();
  }

  /// False at the end of the text.
  bool next() {
    words_.clear();
    while (words_.empty() && position_ < text_.size()) split_line();
    return !words_.empty();
  }

  [[nodiscard]] const std::vector<std::string_view>& words() const { return words_; }
  [[nodiscard]] std::int64_t line() const { return line_; }
  /// Where the next line starts.
  [[nodiscard]] std::size_t position() const { return position_; }

  [[nodiscard]] std::uint64_t count(std::size_t i) const {
    const std::string_view word = words_[i];
    const char* end = word.data() + word.size();
    std::uint64_t value = 0;
    const auto [stop, error] = std::from_chars(&word.front() + word.starts_with('+'), end, value);
    if (error == std::errc::result_out_of_range) reject(excerpt(word), " is out of range");
    if (error != std::errc{} || stop != end) reject(excerpt(word), " is no count");
    return value;
  }

  /// It may be NaN or infinite. libc++ has `std::from_chars` for integers only.
  [[nodiscard]] double real(std::size_t i) {
    const std::string_view word = words_[i];
    localized_ = word;
    const std::size_t point = word.find('.');
    if (point != std::string_view::npos) localized_.replace(point, 1, decimal_point_);
    char* stop = nullptr;
    errno = 0;
    const double value = std::strtod(localized_.c_str(), &stop);
    if (word.find(',') != std::string_view::npos || stop != localized_.data() + localized_.size()) {
      reject(excerpt(word), " is no number",
             word.find_first_of(",;") == std::string_view::npos
                 ? ""
                 : "; use decimal points, and spaces between values");
    }
    if (errno == ERANGE && std::abs(value) > 1) reject(excerpt(word), " is out of range");
    return value;
  }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    file_.reject("is malformed on line ", line_, ": ", parts...);
  }

 private:
  void split_line() {
    const auto ends_line = [&](std::size_t i) {
      return i == text_.size() || text_[i] == '\n' || text_[i] == '\r';
    };
    const auto is_blank = [&](std::size_t i) { return text_[i] == ' ' || text_[i] == '\t'; };
    bool in_comment = false;
    std::size_t i = position_;
    while (!ends_line(i)) {
      const std::size_t start = i;
      in_comment |= text_[i] == '#';
      while (!ends_line(i) && !is_blank(i)) ++i;
      if (i == start) {
        ++i;
      } else if (!in_comment) {
        words_.push_back(text_.substr(start, i - start));
      }
    }
    // Where lines end in CR alone, an LF after one may be the first byte of binary data.
    const bool after_cr = position_ > 0 && text_[position_ - 1] == '\r';
    const bool pair = !after_cr && text_.substr(i).starts_with("\r\n");
    position_ = lesser(i + (pair ? 2 : 1), text_.size());
    ++line_;
  }

  const InputFile& file_;
  std::string_view text_;
  std::size_t position_ = 0;
  std::int64_t line_;
  std::vector<std::string_view> words_;
  std::string decimal_point_ = std::localeconv()->decimal_point;  // the one that strtod wants
  std::string localized_;
};

}  // namespace spvox::detail
