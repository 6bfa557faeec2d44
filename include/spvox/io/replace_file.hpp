// Writing a file without putting an earlier one at risk.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include "spvox/detail/readers/file.hpp"

namespace spvox::detail {

/// Waits until a file is on its disk. Without that, a power cut can
/// keep a rename and lose the contents.
inline bool flush_to_disk(const std::filesystem::path& file) {
#ifdef _WIN32
  const int descriptor = ::_wopen(file.c_str(), _O_WRONLY);
  if (descriptor < 0) return false;
  const bool flushed = ::_commit(descriptor) == 0;
  return ::_close(descriptor) == 0 && flushed;
#else
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool flushed = ::fsync(descriptor) == 0 || errno == EINVAL;  // some file systems cannot
  return ::close(descriptor) == 0 && flushed;
#endif
}

}  // namespace spvox::detail

namespace spvox::io {

/// Has `write(stream)` fill a file beside `path`, then renames it. So a failure, or a crash,
/// leaves an earlier file whole. A link is followed, and a device or pipe written to. Throws
/// `FileError` in the name of `operation`.
template <class Write>
void replace_file(std::string_view operation, const std::filesystem::path& path,
                  const Write& write) {
  namespace fs = std::filesystem;
  using detail::last_system_error;
  const auto reject = [&](const std::string& cause) {
    detail::fail<FileError>(operation, path.string(), " cannot be written: ", cause);
  };
  std::error_code error;
  const fs::file_status earlier = fs::status(path, error);
  const auto fill = [&](const fs::path& file) {
    std::ofstream stream(file, std::ios::binary);
    if (!stream) reject(last_system_error());
    // Before the contents, which may be private. Some file systems have no permissions to set.
    if (fs::is_regular_file(earlier)) fs::permissions(file, earlier.permissions(), error);
    write(stream);
    stream.close();
    if (!stream) reject(last_system_error());
  };
  if (fs::is_other(earlier)) return fill(path);
  if (fs::is_regular_file(earlier)) {
    // A rename asks only the folder, and the superuser could open the file anyway.
    if ((earlier.permissions() & fs::perms::owner_write) == fs::perms::none)
      reject("it is read-only; allow writing, or choose another name");
    if (!std::ofstream(path, std::ios::app)) reject(last_system_error());
  }
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) reject(error.message());

  struct Draft {
    fs::path path;

    ~Draft() {
      std::error_code ignored;
      fs::remove(path, ignored);
    }
  };
  const Draft draft{target.parent_path() /
                    detail::text(".spvox-", std::random_device{}(), ".partial")};
  fill(draft.path);
  if (!detail::flush_to_disk(draft.path)) reject(last_system_error());
  fs::rename(draft.path, target, error);
  if (error) reject(error.message());
}

}  // namespace spvox::io
