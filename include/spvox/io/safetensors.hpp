// Reads and writes safetensors files. This header needs nlohmann/json, so spvox.hpp leaves it
// out.
#pragma once

#include <algorithm>
#include <array>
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

#include "spvox/detail/readers/file.hpp"
#include "spvox/detail/readers/safetensors_header.hpp"
#include "spvox/io/replace_file.hpp"
#include "spvox/state/state_dict.hpp"

namespace spvox {
namespace detail {

/// The file starts with the length of the header.
inline std::uint64_t header_length(InputFile& file) {
  constexpr std::uint64_t max_length = 100'000'000;  // the format's own limit
  std::uint64_t length = 0;
  if (file.size() >= sizeof length) file.read(0, &length, sizeof length);
  if (length == 0 || length > max_length || length > file.size() - sizeof length) {
    file.reject("has ", file.size(), " bytes and claims a header of ", length,
                "; it is cut short or no safetensors file");
  }
  return length;
}

/// Tensors must fill the data exactly, so a file cannot claim more memory than its own size.
inline void check_coverage(const InputFile& file, const std::map<std::string, TensorEntry>& entries,
                           std::uint64_t data_bytes) {
  std::multimap<std::pair<std::int64_t, std::int64_t>, std::string_view> by_offset;
  for (const auto& [name, entry] : entries)
    by_offset.insert({{entry.offsets[0], entry.offsets[1]}, name});
  std::int64_t end = 0;
  for (const auto& [range, name] : by_offset) {
    if (range.first != end) file.reject("has a gap or an overlap before ", excerpt(name));
    end = range.second;
  }
  if (std::cmp_not_equal(end, data_bytes)) {
    file.reject("holds ", data_bytes, " bytes of data but its header lists ", end,
                "; it is cut short or damaged");
  }
}

inline StoredTensor read_tensor(InputFile& file, const std::string& name, const TensorEntry& entry,
                                std::uint64_t data_start) {
  const std::int64_t size = entry.offsets[1] - entry.offsets[0];
  std::vector<std::byte> bytes(static_cast<std::size_t>(size));
  file.read(data_start + entry.offsets[0], bytes.data(), bytes.size());
  const auto type = static_cast<DataType>(
      std::ranges::find(data_types, entry.dtype, &DataTypeInfo::name) - data_types.begin());
  if (type >= DataType::other)
    return Access::make<StoredTensor>(entry.dtype, entry.shape, std::move(bytes));
  try {
    return {type, entry.shape, std::move(bytes)};
  } catch (const InvalidArgument&) {
    file.reject("gives ", excerpt(name), " ", size, " bytes, which do not fit ", entry.dtype,
                entry.shape);
  }
}

inline StateDict read_state_dict(InputFile& file) {
  const std::uint64_t length = header_length(file);
  const std::uint64_t data_start = sizeof length + length;
  SafetensorsHeader header(file, file.read(sizeof length, length));
  check_coverage(file, header.entries, file.size() - data_start);
  StateDict dict{.metadata = std::move(header.metadata)};
  for (const auto& [name, entry] : header.entries) {
    dict.tensors.emplace(name, read_tensor(file, name, entry, data_start));
  }
  return dict;
}

inline void write_state_dict(std::string_view operation, const std::filesystem::path& path,
                             const StateDict& dict) {
  // Wide types go first, which aligns every tensor for readers that map the file.
  std::multimap<int, const std::pair<const std::string, StoredTensor>*, std::greater<>> by_width;
  for (const auto& item : dict.tensors) by_width.emplace(info(item.second.type()).bytes, &item);

  // Joined as text, since a tree of JSON values aborts if memory runs out while it is destroyed.
  const auto quoted = [](const std::string& words) { return nlohmann::json(words).dump(); };
  std::string members;
  const auto add = [&](std::string& list, const std::string& key, const std::string& value) {
    list += text(list.empty() ? "" : ",", quoted(key), ":", value);
  };
  std::string metadata;
  for (const auto& [key, value] : dict.metadata) add(metadata, key, quoted(value));
  if (!metadata.empty()) add(members, safetensors_metadata, "{" + metadata + "}");
  std::uint64_t end = 0;
  for (const auto& [width, item] : by_width) {
    const StoredTensor& tensor = item->second;
    const std::array offsets{end, end + tensor.bytes().size()};
    add(members, item->first,
        text(R"({"dtype":)", quoted(tensor.type_name()), R"(,"shape":)", tensor.shape(),
             R"(,"data_offsets":)", offsets, "}"));
    end = offsets[1];
  }
  std::string header = "{" + members + "}";
  header.resize(round_up<std::size_t>(header.size(), 8), ' ');

  io::replace_file(operation, path, [&](std::ostream& stream) {
    const std::uint64_t length = header.size();
    stream.write(reinterpret_cast<const char*>(&length), sizeof length) << header;
    for (const auto& [width, item] : by_width) {
      const auto bytes = item->second.bytes();
      stream.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    }
  });
}

}  // namespace detail

namespace io {

/// Throws `FileError`. A tensor of a type that spvox lacks is kept as `DataType::other`.
[[nodiscard]] inline StateDict read_safetensors(const std::filesystem::path& path) {
  detail::InputFile file("io::read_safetensors", path);
  return file.within_memory([&] { return detail::read_state_dict(file); });
}

/// Replaces the file at `path` in one step, and keeps its permissions. Throws `FileError`, and
/// leaves an earlier file whole.
inline void write_safetensors(const std::filesystem::path& path, const StateDict& dict) {
  constexpr std::string_view name = "io::write_safetensors";
  if (dict.tensors.contains(detail::safetensors_metadata)) {
    detail::fail(name, "the format reserves the key __metadata__; rename that tensor");
  }
  try {
    detail::within_memory(
        name, [&] { detail::write_state_dict(name, path, dict); }, "a header of ",
        dict.tensors.size(), " tensors");
  } catch (const nlohmann::json::exception& error) {
    detail::fail(name, "keys and metadata must be UTF-8: ", error.what());
  }
}

}  // namespace io
}  // namespace spvox
