// Writing a file without putting an earlier one at risk.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#if __has_include(<unistd.h>)
#include <fcntl.h>
#include <unistd.h>
#endif

#include "spvox/io/file.hpp"

namespace spvox::detail {

/// Waits until a file is on its disk, where the system has a way. Without that, a power cut can
/// keep a rename and lose the contents.
inline bool flush_to_disk([[maybe_unused]] const std::filesystem::path& file) {
#if __has_include(<unistd.h>)
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool flushed = ::fsync(descriptor) == 0 || errno == EINVAL;  // some file systems cannot
  return ::close(descriptor) == 0 && flushed;
#else
  return true;
#endif
}

/// Has `write(stream)` fill a file beside `path`, then renames it. So a failure, or a crash,
/// leaves an earlier file whole. A link is followed, and a device or pipe written to.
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
  if (!flush_to_disk(draft.path)) reject(last_system_error());
  fs::rename(draft.path, target, error);
  if (error) reject(error.message());
}

}  // namespace spvox::detail
