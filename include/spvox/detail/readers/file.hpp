// Reading binary files, with errors that name the file.
#pragma once

#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "spvox/core/error.hpp"

namespace spvox::detail {

static_assert(std::endian::native == std::endian::little,
              "spvox: the file formats are read in place, on little-endian machines");

inline std::string last_system_error() { return std::generic_category().message(errno); }

class InputFile {
 public:
  InputFile(std::string_view operation, const std::filesystem::path& path)
      : operation_(operation), name_(path.string()) {
    std::error_code error;
    size_ = std::filesystem::file_size(path, error);
    if (error) reject("cannot be read: ", error.message());
    stream_.open(path, std::ios::binary);
    if (!stream_) reject("cannot be read: ", last_system_error());
  }

  /// One that is in memory already, and stays there while this is read.
  InputFile(std::string_view operation, std::span<const std::byte> contents,
            std::string name = "the file in memory")
      : operation_(operation),
        name_(std::move(name)),
        contents_(contents),
        size_(contents.size()) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, void* target, std::uint64_t bytes) {
    if (bytes == 0) return;
    if (offset < contents_.size() && bytes <= contents_.size() - offset) {
      std::memcpy(target, &contents_[offset], bytes);
      return;
    }
    stream_.seekg(static_cast<std::streamoff>(offset));
    stream_.read(static_cast<char*>(target), static_cast<std::streamsize>(bytes));
    if (!stream_) reject("ended before byte ", offset + bytes, "; is it still being written?");
  }

  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t bytes) {
    std::string text(bytes, '\0');
    read(offset, text.data(), bytes);
    return text;
  }

  template <class Work>
  auto within_memory(const Work& work) const {
    return detail::within_memory(operation_, work, "the ", size_, " bytes of ", name_);
  }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail<FileError>(operation_, name_, " ", parts...);
  }

 private:
  std::string_view operation_;
  std::string name_;
  std::span<const std::byte> contents_;
  std::ifstream stream_;
  std::uint64_t size_ = 0;
};

}  // namespace spvox::detail
