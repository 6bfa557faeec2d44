// How many threads this process can keep busy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <sstream>
#include <string>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

#include "spvox/core/error.hpp"
#include "spvox/core/portable.hpp"

namespace spvox::detail {

/// Empty if it cannot be read. This spares every program the parsing of `<fstream>`.
inline std::string small_file(const std::string& path) {
  std::string words(4096, '\0');
  std::FILE* const file = std::fopen(path.c_str(), "r");
  words.resize(file ? std::fread(words.data(), 1, words.size(), file) : 0);
  if (file) std::fclose(file);
  return words;
}

/// `most`, or the processors' worth of time that Linux's control groups allow, rounded up. Each
/// group above ours binds too. `root` stands ahead of every path.
inline int within_cpu_quota(int most, const std::string& root = "") {
  std::istringstream groups(small_file(root + "/proc/self/cgroup"));
  for (std::string line; std::getline(groups, line);) {  // NUMBER:CONTROLLERS:PATH
    const std::size_t first = line.find(':') + 1;
    const std::size_t last = line.find(':', first);
    const std::string controllers = text(",", line.substr(first, last - first), ",");
    const bool version2 = controllers == ",,";
    if (!version2 && controllers.find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (std::string folder = mount + line.substr(last + 1); folder.size() >= mount.size();
         folder.resize(folder.rfind('/'))) {
      std::istringstream limit(version2 ? small_file(folder + "/cpu.max")
                                        : small_file(folder + "/cpu.cfs_quota_us") +
                                              small_file(folder + "/cpu.cfs_period_us"));
      std::int64_t quota = 0;  // "max" or -1 if there is none
      std::int64_t period = 0;
      if (limit >> quota >> period && quota > 0 && period > 0) {
        most = static_cast<int>(lesser<std::int64_t>(most, ceil_div(quota, period)));
      }
    }
  }
  return most;
}

inline int available_threads() {
  int threads = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    threads = CPU_COUNT(&allowed);
  threads = within_cpu_quota(threads);
#endif
  return threads;
}

}  // namespace spvox::detail
