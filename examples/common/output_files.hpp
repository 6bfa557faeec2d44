// Finds out before any work whether its results can be saved, and at no loss.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <vector>

#include "reject.hpp"

namespace example {

struct FileArgument {
  std::string option;
  std::filesystem::path path;           // empty if it was not given
  std::string suffix = ".safetensors";  // of an output, unless its name has none
};

[[noreturn]] inline void reject_output(const std::filesystem::path& path,
                                       const std::string& cause) {
  reject(path.string() + " cannot be written: " + cause);
}

inline bool same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code error;
  return !b.empty() && (equivalent(a, b, error) ||
                        weakly_canonical(absolute(a)) == weakly_canonical(absolute(b)));
}

/// Leaves the file as it was.
inline void require_writable(const std::filesystem::path& path) {
  using std::filesystem::perms;
  const bool existed = exists(path);
  if (existed && (status(path).permissions() & perms::owner_write) == perms::none)
    reject_output(path, "it is read-only");
  if (!std::ofstream(path, std::ios::app))
    reject_output(path, std::generic_category().message(errno));
  if (!existed) std::filesystem::remove(canonical(path));
}

/// No output may be an input or another output.
inline void check_outputs(std::vector<FileArgument> inputs,
                          const std::vector<FileArgument>& outputs) {
  for (const FileArgument& output : outputs) {
    std::error_code error;
    if (output.path.empty() || is_other(status(output.path, error))) continue;  // such as /dev/null
    for (const FileArgument& other : inputs) {
      if (same_file(output.path, other.path)) {
        reject(output.option + " and " + other.option + " are both " + output.path.string() +
               "; choose another name");
      }
    }
    const std::string suffix = output.path.extension().string();
    if (!suffix.empty() && suffix != output.suffix) {
      reject(output.option + " writes no " + suffix + " file; end its name in " + output.suffix);
    }
    require_writable(output.path);
    inputs.push_back(output);
  }
}

}  // namespace example
