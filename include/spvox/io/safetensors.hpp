// Reads and writes safetensors files. This header alone needs nlohmann/json, so spvox.hpp leaves it
// out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/io/file.hpp"
#include "spvox/io/replace_file.hpp"
#include "spvox/state/state_dict.hpp"

namespace spvox {
namespace detail {

inline constexpr const char* safetensors_metadata = "__metadata__";

/// What the header says of one tensor. Offsets count from the end of the header.
struct TensorEntry {
  std::string name;
  DataType type;
  std::vector<std::int64_t> shape;
  std::int64_t begin;
  std::int64_t end;
};

/// How deep the brackets of a JSON text go. The parser's own hook for this takes quadratic time.
inline int nesting_of(std::string_view json) {
  int depth = 0;
  int deepest = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    deepest = greater(deepest, depth);
  }
  return deepest;
}

/// The file starts with the length of the header, then the header, a JSON object.
inline std::pair<nlohmann::json, std::uint64_t> read_header(InputFile& file) {
  constexpr std::uint64_t max_length = 100'000'000;  // the format's own limit
  constexpr int max_depth = 8;
  std::uint64_t length = 0;
  if (file.size() >= sizeof length) file.read(0, &length, sizeof length);
  if (length == 0 || length > max_length || length > file.size() - sizeof length) {
    file.reject("has ", file.size(), " bytes and claims a header of ", length,
                "; it is cut short or no safetensors file");
  }
  const std::string header = file.read(sizeof length, length);
  if (nesting_of(header) > max_depth) file.reject("has a header nested over ", max_depth, " deep");
  auto json = nlohmann::json::parse(header);
  if (!json.is_object()) file.reject("has a header that is no JSON object");
  return {std::move(json), sizeof length + length};
}

inline TensorEntry parse_entry(const InputFile& file, const std::string& name,
                               const nlohmann::json& json) {
  const auto counts = [&](const char* field) {
    const nlohmann::json& list = json.at(field);
    const auto is_count = [](const nlohmann::json& value) {
      return value.is_number_unsigned() && value.get<std::int64_t>() >= 0;
    };
    if (!list.is_array() || !std::ranges::all_of(list, is_count)) {
      file.reject("gives ", excerpt(name), " the ", field, " ", printable(list.dump()),
                  ", which is no list of counts");
    }
    return list.get<std::vector<std::int64_t>>();
  };
  const auto dtype = json.at("dtype").get<std::string>();
  const auto type = std::ranges::find(data_types, dtype, &DataTypeInfo::name) - data_types.begin();
  if (type == std::ssize(data_types))
    file.reject("gives ", excerpt(name), " the unknown dtype ", excerpt(dtype));
  const auto offsets = counts("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    file.reject("gives ", excerpt(name), " the data_offsets ", offsets, ", which are no range");
  }
  return {name, static_cast<DataType>(type), counts("shape"), offsets[0], offsets[1]};
}

/// Tensors must fill the data exactly, so a file cannot claim more memory than its own size.
inline void check_coverage(const InputFile& file, std::vector<TensorEntry>& entries,
                           std::uint64_t data_bytes) {
  std::ranges::sort(entries, {}, [](const TensorEntry& e) { return std::pair(e.begin, e.end); });
  std::int64_t end = 0;
  for (const TensorEntry& entry : entries) {
    if (entry.begin != end) file.reject("has a gap or an overlap before ", excerpt(entry.name));
    end = entry.end;
  }
  if (std::cmp_not_equal(end, data_bytes)) {
    file.reject("holds ", data_bytes, " bytes of data but its header lists ", end,
                "; it is cut short or damaged");
  }
}

inline StoredTensor read_tensor(InputFile& file, const TensorEntry& entry,
                                std::uint64_t data_start) {
  std::vector<std::byte> bytes(static_cast<std::size_t>(entry.end - entry.begin));
  file.read(data_start + entry.begin, bytes.data(), bytes.size());
  try {
    return {entry.type, entry.shape, std::move(bytes)};
  } catch (const InvalidArgument&) {
    file.reject("gives ", excerpt(entry.name), " ", entry.end - entry.begin,
                " bytes, which do not fit ", info(entry.type).name, entry.shape);
  }
}

inline StateDict read_state_dict(InputFile& file) {
  const auto [header, data_start] = read_header(file);
  StateDict dict;
  std::vector<TensorEntry> entries;
  for (const auto& item : header.items()) {
    if (item.key() != safetensors_metadata) {
      entries.push_back(parse_entry(file, item.key(), item.value()));
    } else if (!item.value().is_null()) {
      item.value().get_to(dict.metadata);
    }
  }
  check_coverage(file, entries, file.size() - data_start);
  for (const auto& entry : entries) {
    dict.tensors.emplace(entry.name, read_tensor(file, entry, data_start));
  }
  return dict;
}

}  // namespace detail

namespace io {

/// Throws `FileError`.
[[nodiscard]] inline StateDict read_safetensors(const std::filesystem::path& path) {
  detail::InputFile file("io::read_safetensors", path);
  try {
    return file.within_memory([&] { return detail::read_state_dict(file); });
  } catch (const nlohmann::json::exception& error) {
    file.reject("has a malformed header: ", detail::printable(error.what(), 200));
  }
}

/// Replaces the file at `path` in one step. Throws `FileError`, and leaves an earlier file whole.
inline void write_safetensors(const std::filesystem::path& path, const StateDict& dict) {
  constexpr std::string_view operation = "io::write_safetensors";
  if (dict.tensors.contains(detail::safetensors_metadata)) {
    detail::fail(operation, "the format reserves the key __metadata__; rename that tensor");
  }
  // Wide types go first, which aligns every tensor for readers that map the file.
  std::multimap<int, const std::pair<const std::string, StoredTensor>*, std::greater<>> by_width;
  for (const auto& item : dict.tensors)
    by_width.emplace(detail::info(item.second.type()).bytes, &item);

  auto json = nlohmann::json::object();
  if (!dict.metadata.empty()) json[detail::safetensors_metadata] = dict.metadata;
  std::uint64_t offset = 0;
  for (const auto& [width, item] : by_width) {
    const StoredTensor& tensor = item->second;
    json[item->first] = {{"dtype", detail::info(tensor.type()).name},
                         {"shape", tensor.shape()},
                         {"data_offsets", {offset, offset + tensor.bytes().size()}}};
    offset += tensor.bytes().size();
  }
  std::string header;
  try {
    header = json.dump();
  } catch (const nlohmann::json::exception& error) {
    detail::fail(operation, "keys and metadata must be UTF-8: ", error.what());
  }
  header.resize(detail::round_up<std::size_t>(header.size(), 8), ' ');

  detail::replace_file(operation, path, [&](std::ostream& stream) {
    const std::uint64_t length = header.size();
    stream.write(reinterpret_cast<const char*>(&length), sizeof length) << header;
    for (const auto& [width, item] : by_width) {
      const auto bytes = item->second.bytes();
      stream.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    }
  });
}

}  // namespace io
}  // namespace spvox
