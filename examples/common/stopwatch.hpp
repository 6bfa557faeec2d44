// Lap times of the work on a device.
#pragma once

#include <chrono>
#include <vector>

#include "library.hpp"

namespace example {

/// `mark()` notes the end of the work issued so far and never waits. `laps()` waits, and gives the
/// milliseconds between marks.
template <class Device>
class Stopwatch;

template <>
class Stopwatch<spvox::Cpu> {
 public:
  explicit Stopwatch(const spvox::Cpu& /*cpu*/) {}

  void mark() { marks_.push_back(std::chrono::steady_clock::now()); }

  [[nodiscard]] std::vector<double> laps() const {
    std::vector<double> laps;
    for (std::size_t i = 1; i < marks_.size(); ++i) {
      laps.push_back(std::chrono::duration<double, std::milli>(marks_[i] - marks_[i - 1]).count());
    }
    return laps;
  }

 private:
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

}  // namespace example
