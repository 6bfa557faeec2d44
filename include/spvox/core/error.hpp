// The exceptions that spvox throws. An operation that throws leaves its operands as they were.
#pragma once

#include <cstdint>
#include <locale>
#include <ranges>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace spvox {

/// The base of every spvox exception. `what()` names the operation, the value and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option, a shape or a coordinate that the operation cannot take.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// Operands, streams or pointers that belong to different GPUs. Nothing has been launched.
class DeviceMismatch : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// The device had no room for an allocation. It stays usable.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// A file that cannot be read or written, or whose contents are malformed.
class FileError : public Error {
 public:
  using Error::Error;
};

/// An operation found more rows than its stated capacity, and kept the first of them.
class CapacityError : public Error {
 public:
  CapacityError(const std::string& message, std::int64_t needed)
      : Error(message), needed_(needed) {}

  /// The capacity that would have held every row.
  [[nodiscard]] std::int64_t needed() const noexcept { return needed_; }

 private:
  std::int64_t needed_;
};

namespace detail {

template <class Part>
void print(std::ostream& out, const Part& part) {
  if constexpr (std::ranges::range<Part> && !std::is_convertible_v<Part, std::string_view>) {
    const char* separator = "";
    out << '[';
    for (const auto& element : part) {
      out << separator << element;
      separator = ", ";
    }
    out << ']';
  } else {
    out << part;
  }
}

/// The parts one after another, ranges as `[1, 2, 3]`.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (detail::print(out, parts), ...);
  return out.str();
}

template <class... Parts>
std::string message(std::string_view operation, const Parts&... parts) {
  return text("spvox::", operation, ": ", parts...);
}

template <class Exception = InvalidArgument, class... Parts>
[[noreturn]] void fail(std::string_view operation, const Parts&... parts) {
  throw Exception(message(operation, parts...));
}

inline void require_at_least(std::string_view operation, std::string_view name, std::int64_t value,
                             int minimum) {
  if (value < minimum) fail(operation, name, " must be at least ", minimum, ", got ", value);
}

}  // namespace detail
}  // namespace spvox
