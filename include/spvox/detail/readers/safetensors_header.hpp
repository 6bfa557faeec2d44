// The JSON header of a safetensors file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "spvox/detail/readers/file.hpp"

namespace spvox::detail {

inline constexpr const char* safetensors_metadata = "__metadata__";

/// What the header says of one tensor. Offsets count from the end of the header.
struct TensorEntry {
  std::string dtype;
  std::vector<std::int64_t> shape{-1};  // until it is read
  std::vector<std::int64_t> offsets;    // where it begins and ends
};

/// Takes the header from the parser value by value. So it stops at the first that is wrong, and
/// builds no tree, which would take twenty times the text and need memory to be destroyed.
class SafetensorsHeader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  SafetensorsHeader(const InputFile& file, const std::string& text) : file_(file) {
    nlohmann::json::sax_parse(text, this);
  }

  std::map<std::string, TensorEntry> entries;
  std::map<std::string, std::string> metadata;

  bool null() override { return (depth_ == 1 && in_metadata()) || other("null"); }
  bool boolean(bool /*value*/) override { return other("a truth value"); }
  bool binary(binary_t& /*value*/) override { return other("bytes"); }
  bool number_integer(number_integer_t value) override { return other(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    return other(printable(text));
  }

  bool number_unsigned(number_unsigned_t value) override {
    if (!counts_ || value >> 63 != 0) return other(std::to_string(value));
    if (counts_->size() == max_rank) reject_field("over 64 values");
    counts_->push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool string(string_t& value) override {
    if (depth_ == 2 && in_metadata()) {
      metadata[field_] = std::move(value);
    } else if (depth_ == 2 && field_ == "dtype" && value == printable(value)) {
      entry_.dtype = value;
    } else {
      other(excerpt(value));
    }
    return true;
  }

  bool key(string_t& name) override {
    if (depth_ <= 2) (depth_ == 1 ? name_ : field_) = std::move(name);
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ >= 2) other("an object");
    return descend();
  }

  bool end_object() override {
    if (--depth_ != 1 || in_metadata()) return true;
    if (entry_.dtype.empty() || entry_.shape == TensorEntry().shape) {
      file_.reject("has a malformed header: ", excerpt(name_), " needs a dtype and a shape");
    }
    if (const auto& offsets = entry_.offsets; offsets.size() != 2 || offsets[0] > offsets[1]) {
      file_.reject("gives ", excerpt(name_), " the data_offsets ", offsets, ", which are no range");
    }
    entries[name_] = std::exchange(entry_, {});
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (depth_ == 2 && !in_metadata() && (field_ == "shape" || field_ == "data_offsets")) {
      counts_ = &(field_ == "shape" ? entry_.shape : entry_.offsets);
      counts_->clear();
    } else {
      other("a list");
    }
    return descend();
  }

  bool end_array() override {
    counts_ = nullptr;
    --depth_;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    file_.reject("has a malformed header: ", printable(error.what(), 200));
  }

 private:
  static constexpr std::size_t max_rank = 64;
  static constexpr int max_depth = 8;

  [[nodiscard]] bool in_metadata() const { return name_ == safetensors_metadata; }

  bool descend() {
    if (++depth_ > max_depth) file_.reject("has a header nested over ", max_depth, " deep");
    return true;
  }

  /// A value that the format has no place for. Only a tensor's unknown fields may hold one.
  bool other(const std::string& what) const {  // NOLINT(modernize-use-nodiscard)
    if (depth_ == 0) file_.reject("has a header that is no JSON object");
    if (depth_ == 1)
      file_.reject("has a malformed header: ", excerpt(name_), " is ", what, ", not an object");
    if (in_metadata() || field_ == "dtype" || field_ == "shape" || field_ == "data_offsets")
      reject_field(what);
    return true;
  }

  [[noreturn]] void reject_field(const std::string& what) const {
    file_.reject("has a malformed header: the ", printable(field_), " of ", excerpt(name_),
                 " holds ", what);
  }

  const InputFile& file_;
  int depth_ = 0;
  std::string name_;   // the key at depth 1
  std::string field_;  // and at depth 2
  TensorEntry entry_;
  std::vector<std::int64_t>* counts_ = nullptr;  // the list being read
};

}  // namespace spvox::detail
