// `cpu` or `cuda:N`.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "reject.hpp"

namespace example {

/// The ordinal of `cuda:N`, or none for `cpu`.
inline std::optional<int> parse_device(const std::string& text) {
  constexpr std::string_view prefix = "cuda:";
  if (text == "cpu") return std::nullopt;
  int ordinal = -1;
  const char* end = text.data() + text.size();
  const bool whole = text.starts_with(prefix) &&
                     std::from_chars(text.data() + prefix.size(), end, ordinal).ptr == end;
  if (!whole || ordinal < 0) reject("--device must be cpu or cuda:N, got '" + text + "'");
  return ordinal;
}

inline constexpr const char* no_cuda =
    "this build has no CUDA; build it again with nvcc on the PATH, or use --device cpu";

}  // namespace example
