// Reading binary files, with errors that name the file.
#pragma once

#include <bit>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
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
  InputFile(std::string_view operation, std::filesystem::path path)
      : operation_(operation), path_(std::move(path)) {
    std::error_code error;
    size_ = std::filesystem::file_size(path_, error);
    if (error) reject("cannot be read: ", error.message());
    stream_.open(path_, std::ios::binary);
    if (!stream_) reject("cannot be read: ", last_system_error());
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, void* target, std::uint64_t bytes) {
    if (bytes == 0) return;
    stream_.seekg(static_cast<std::streamoff>(offset));
    stream_.read(static_cast<char*>(target), static_cast<std::streamsize>(bytes));
    if (!stream_) reject("ended before byte ", offset + bytes, "; is it still being written?");
  }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail<FileError>(operation_, path_.string(), " ", parts...);
  }

 private:
  std::string_view operation_;
  std::filesystem::path path_;
  std::ifstream stream_;
  std::uint64_t size_ = 0;
};

}  // namespace spvox::detail
