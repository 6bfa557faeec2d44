// The Python literal that describes a NumPy array.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "spvox/detail/readers/file.hpp"

namespace spvox::detail {

/// A string, a bare word such as a number, or a list of literals. Tuples are lists too, and so is a
/// dict, of its keys and values in turn.
struct NpyLiteral {
  /// As it is written, but a string without its quotes.
  std::string_view text;
  bool is_list = false;
  std::vector<NpyLiteral> members{};

  /// Takes one from the start of `rest`.
  // NOLINTNEXTLINE(misc-no-recursion): the depth has a limit
  static NpyLiteral take(const InputFile& file, std::string_view& rest, int depth = 0) {
    constexpr std::string_view between = " \t\r\n,:";
    constexpr std::string_view closing = ")]}";
    constexpr int deepest = 32;
    const auto reject = [&] { file.reject("has no valid dict in its header; it is damaged"); };
    const auto next = [&] {
      rest.remove_prefix(lesser(rest.find_first_not_of(between), rest.size()));
      if (rest.empty() || depth > deepest) reject();
      return rest.front();
    };
    const char first = next();
    const std::string_view start = rest;
    if (first == '\'' || first == '"') {
      std::size_t end = 1;
      while (end < rest.size() && rest[end] != first) end += rest[end] == '\\' ? 2 : 1;
      if (end >= rest.size()) reject();
      rest.remove_prefix(end + 1);
      return {start.substr(1, end - 1)};
    }
    if (first != '(' && first != '[' && first != '{') {
      const std::size_t end = lesser(rest.find_first_of(" \t\r\n,:)]}'"), rest.size());
      if (end == 0) reject();
      rest.remove_prefix(end);
      // Python 2 wrote u'name'.
      return rest.starts_with('\'') ? take(file, rest, depth + 1)
                                    : NpyLiteral{start.substr(0, end)};
    }
    NpyLiteral list{{}, true};
    for (rest.remove_prefix(1); closing.find(next()) == std::string_view::npos;)
      list.members.push_back(take(file, rest, depth + 1));
    rest.remove_prefix(1);
    list.text = start.substr(0, start.size() - rest.size());
    return list;
  }

  /// Of a dict.
  [[nodiscard]] const NpyLiteral& at(const InputFile& file, std::string_view key) const {
    for (std::size_t i = 0; i + 1 < members.size(); i += 2) {
      if (members[i].text == key) return members[i + 1];
    }
    file.reject("has no valid ", key, " in its header; it is damaged");
  }
};

}  // namespace spvox::detail
