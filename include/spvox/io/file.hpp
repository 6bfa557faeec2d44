// Reading and writing binary files, with errors that name the file.
#pragma once

#include <bit>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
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

/// Has `write(stream)` fill a file beside `path`, then renames it. So a failure, or the death of
/// the process, leaves an earlier file whole. A link is followed, and a device or pipe written to.
template <class Write>
void replace_file(std::string_view operation, const std::filesystem::path& path,
                  const Write& write) {
  namespace fs = std::filesystem;
  const auto reject = [&](const std::string& cause) {
    fail<FileError>(operation, path.string(), " cannot be written: ", cause);
  };
  const auto fill = [&](const fs::path& file) {
    std::ofstream stream(file, std::ios::binary);
    if (!stream) reject(last_system_error());
    write(stream);
    stream.close();
    if (!stream) reject(last_system_error());
  };
  std::error_code error;
  if (fs::is_other(path, error)) return fill(path);
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) reject(error.message());

  struct Draft {
    fs::path path;

    ~Draft() {
      std::error_code ignored;
      fs::remove(path, ignored);
    }
  };
  const Draft draft{fs::path(target) += text(".", std::random_device{}(), ".partial")};
  fill(draft.path);
  fs::rename(draft.path, target, error);
  if (error) reject(error.message());
}

}  // namespace spvox::detail
