// Splits a command line into options and other words.
#pragma once

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace example {

[[noreturn]] inline void reject(const std::string& reason) { throw std::invalid_argument(reason); }

struct CommandLine {
  bool help = false;
  std::vector<std::string> words;
  /// From `--name value` and `--name=value`.
  std::vector<std::pair<std::string, std::string>> options;

  explicit CommandLine(std::span<char*> all) {
    for (std::size_t i = 1; i < all.size() && !help; ++i) {
      const std::string word = all[i];
      if (word == "--help" || word == "-h") {
        help = true;
      } else if (!word.starts_with('-')) {
        words.push_back(word);
      } else if (const std::size_t equals = word.find('='); equals != std::string::npos) {
        options.emplace_back(word.substr(0, equals), word.substr(equals + 1));
      } else if (i + 1 < all.size() && !std::string_view(all[i + 1]).starts_with("--")) {
        options.emplace_back(word, all[++i]);
      } else {
        reject(word + " is no option, or lacks its value; see --help");
      }
    }
    // As a rule these come from a variable that was never set.
    for (const std::string& word : words) {
      if (word.empty()) reject("an argument is empty; name a file, or leave it out");
    }
    for (const auto& [name, value] : options) {
      if (value.empty()) reject(name + " has an empty value; give one, or leave the option out");
    }
  }
};

inline int parse_number(const std::string& what, const std::string& text, int minimum) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end || value < minimum) {
    reject(what + " must be a whole number of at least " + std::to_string(minimum) + ", got '" +
           text + "'");
  }
  return value;
}

inline double parse_real(const std::string& what, const std::string& text) {
  char* stop = nullptr;
  const double value = std::strtod(text.c_str(), &stop);
  if (text.empty() || *stop != 0 || !std::isfinite(value)) {
    reject(what + " takes numbers, got '" + text + "'");
  }
  return value;
}

/// The position of `value` among `choices`.
inline int parse_choice(const std::string& what, const std::string& value,
                        const std::vector<std::string_view>& choices) {
  std::string listed;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (choices[i] == value) return static_cast<int>(i);
    listed.append(i == 0 ? "" : i + 1 < choices.size() ? ", " : " or ").append(choices[i]);
  }
  reject(what + " must be " + listed + ", got '" + value + "'");
}

/// The parts between commas.
inline std::vector<std::string> parse_list(const std::string& text) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == ',') {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

/// The ordinal of `cuda:N`, or none for `cpu`.
inline std::optional<int> parse_device(const std::string& text) {
  if (text == "cpu") return std::nullopt;
  if (!text.starts_with("cuda:")) reject("--device must be cpu or cuda:N, got '" + text + "'");
  return parse_number("the N of cuda:N", text.substr(5), 0);
}

inline constexpr const char* no_cuda =
    "this build has no CUDA; build it again with nvcc on the PATH, or use --device cpu";

}  // namespace example
