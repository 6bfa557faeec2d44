// The exceptions that spvox throws. An operation that throws leaves its operands as they were.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <locale>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "spvox/core/portable.hpp"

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

/// A reference to one part of a message. Erasing its type keeps the stream code out of every
/// check, which a program would otherwise compile once for each.
class Part {
 public:
  Part(const char* text)
      : value_(text), print_([](std::ostream& out, const void* value) {
          out << static_cast<const char*>(value);
        }) {}

  template <class T>
  Part(const T& value) : value_(static_cast<const void*>(&value)), print_(print<T>) {}

  void print_to(std::ostream& out) const { print_(out, value_); }

 private:
  template <class T>
  static void print(std::ostream& out, const void* erased) {
    const T& value = *static_cast<const T*>(erased);
    if constexpr (requires { out << value; }) {
      out << value;
    } else {
      const char* separator = "";
      out << '[';
      for (const auto& element : value) {
        out << separator << element;
        separator = ", ";
      }
      out << ']';
    }
  }

  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

SPVOX_COLD std::string join(std::initializer_list<Part> parts) {
  std::ostringstream out;
  out.exceptions(std::ios::badbit);  // or it would swallow std::bad_alloc, and cut the text short
  out.imbue(std::locale::classic());
  for (const Part& part : parts) part.print_to(out);
  return out.str();
}

/// The parts one after another, ranges as `[1, 2, 3]`.
template <class... Parts>
std::string text(const Parts&... parts) {
  return join({parts...});
}

/// Text from a file, made fit for a message: short, and on one line.
inline std::string printable(std::string_view text, std::size_t most = 40) {
  std::string shown(text.substr(0, most));
  for (char& c : shown) c = ' ' <= c && c <= '~' ? c : '?';
  return text.size() > most ? shown + "..." : shown;
}

inline std::string excerpt(std::string_view word) { return text('\'', printable(word), '\''); }

template <class... Parts>
std::string message(std::string_view operation, const Parts&... parts) {
  return text("spvox::", operation, ": ", parts...);
}

template <class Exception>
[[noreturn]] SPVOX_COLD void throw_joined(std::string_view operation,
                                          std::initializer_list<Part> parts) {
  throw Exception(message(operation, join(parts)));
}

template <class Exception = InvalidArgument, class... Parts>
[[noreturn]] void fail(std::string_view operation, const Parts&... parts) {
  throw_joined<Exception>(operation, {parts...});
}

/// `work()`, with `OutOfMemory` for `std::bad_alloc`. It goes round whatever takes host memory in
/// proportion to its input. `what` names that input.
template <class Work, class... Parts>
auto within_memory(std::string_view operation, const Work& work, const Parts&... what) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail<OutOfMemory>(operation, "the host has no room for ", what..., "; free memory or use less");
  }
}

/// For the state of an object, which a move takes away.
inline void require_unmoved(std::string_view object, bool has_state) {
  if (!has_state) fail(object, "it was used after a move; copy it instead, which is cheap");
}

inline void require_at_least(std::string_view operation, std::string_view name, std::int64_t value,
                             int minimum) {
  if (value < minimum) fail(operation, name, " must be at least ", minimum, ", got ", value);
}

}  // namespace detail
}  // namespace spvox
