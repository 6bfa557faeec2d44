// What a device policy is, and the compile-time check that operands share one.
//
// Operations are written once, over primitives that each backend overloads in `spvox::detail` on
// its policy type. backend.hpp lists them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "spvox/core/error.hpp"

namespace spvox {
namespace detail {

/// The base of `Cpu` and `Cuda`. It brings `spvox::detail` into argument-dependent look-up, so an
/// operation finds the primitives of a backend that was included after it.
struct Policy {};

/// The base of the policy whose memory the host can read.
struct HostPolicy : Policy {};

/// Lets the library reach the private parts of its own public classes.
struct Access {
  template <class Object>
  static auto& state(Object& object) {
    return object.state_;
  }

  template <class Object>
  static const auto& checks(const Object& object) {
    return object.checks_;
  }

  template <class Object, class... Arguments>
  static Object make(Arguments&&... arguments) {
    return Object(std::forward<Arguments>(arguments)...);
  }
};

// A class, unlike a function, is instantiated where it is named, which puts this sentence ahead of
// any other error.
template <class A, class B>
struct SameDevice : std::is_same<A, B> {
  static_assert(std::is_same_v<A, B>,
                "spvox: the operands are on different devices; move one with .to(device)");
};

/// True, or a compile error. Put the rest of a function under `if constexpr` on it, and that error
/// is the only one.
template <class A, class B>
inline constexpr bool require_same_device = SameDevice<A, B>::value;

/// `value` as a `Result`, or that compile error alone: the check for a member initialiser.
template <class A, class B, class Result, class Value, bool Same = require_same_device<A, B>>
const Result& if_same_device(const Value& value) {
  if constexpr (Same) return value;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

/// Uninitialised device memory. It frees itself in stream order, on the device that made it.
template <class T>
using Buffer = std::shared_ptr<T>;

template <class Device>
Buffer<void> allocate_elements(const Device& device, std::int64_t count, std::size_t size) {
  return count == 0 ? nullptr : allocate_bytes(device, static_cast<std::size_t>(count) * size);
}

template <class T, class Device>
Buffer<T> allocate(const Device& device, std::int64_t count) {
  return std::static_pointer_cast<T>(allocate_elements(device, count, sizeof(T)));
}

template <class T, class Device>
Buffer<T> allocate_zeros(const Device& device, std::int64_t count) {
  Buffer<T> buffer = allocate<T>(device, count);
  if (buffer) fill_bytes(device, buffer.get(), 0, static_cast<std::size_t>(count) * sizeof(T));
  return buffer;
}

/// A copy of `source[0, count)` on `target`. Null stays null.
template <class T, class Target, class Source>
Buffer<T> copy_to(const Target& target, const Source& device, const T* source, std::int64_t count) {
  Buffer<T> buffer = allocate<T>(target, source ? count : 0);
  if (buffer) {
    copy_bytes(target, buffer.get(), device, source, static_cast<std::size_t>(count) * sizeof(T));
  }
  return buffer;
}

/// Refuses a step that no graph can hold, before it would spoil the capture.
template <class Device>
void require_no_capture(std::string_view operation, const Device& device, std::string_view fix) {
  if (current_capture(device) == 0) return;
  fail(operation, "this needs the host, but the stream is being captured into a graph; ", fix);
}

/// Waits for the device and returns one value from its memory.
template <class T, class Device>
T fetch(const Device& device, const T* source) {
  T value;
  download(device, &value, source, sizeof value);
  return value;
}

}  // namespace detail

/// `Cpu` or `Cuda`.
template <class Device>
concept DevicePolicy = std::is_base_of_v<detail::Policy, Device>;

}  // namespace spvox
