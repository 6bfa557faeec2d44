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

/// Text from a file, made fit for a message: short, and on one line.
inline std::string printable(std::string_view text, std::size_t most = 40) {
  std::string shown(text.substr(0, most));
  for (char& c : shown) c = ' ' <= c && c <= '~' ? c : '?';
  return text.size() > most ? shown + "..." : shown;
}

inline std::string excerpt(std::string_view word) { return text('\'', printable(word), '\''); }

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

  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t bytes) {
    std::string text(bytes, '\0');
    read(offset, text.data(), bytes);
    return text;
  }

  template <class Work>
  auto within_memory(const Work& work) const {
    return detail::within_memory(operation_, work, "the ", size_, " bytes of ", path_.string());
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
