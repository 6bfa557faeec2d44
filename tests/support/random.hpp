// Seeded values that are the same on every platform.
#pragma once

#include <cstdint>
#include <random>
#include <set>
#include <vector>

#include "support/dense_reference.hpp"

namespace test {

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  int between(int low, int high) {
    return low + static_cast<int>(engine_() % static_cast<unsigned>(high - low + 1));
  }

  float real(float low, float high) {
    return low + (high - low) * static_cast<float>(engine_() >> 8) * 0x1p-24F;
  }

  /// Values in [-1, 1] that `T` holds exactly.
  template <class T = float>
  std::vector<float> values(std::int64_t count) {
    std::vector<float> result(static_cast<std::size_t>(count));
    for (float& value : result) value = static_cast<float>(T{real(-1, 1)});
    return result;
  }

  /// Distinct cells in random order.
  Cells cells(const std::vector<int>& shape, int batch_size, int rows) {
    Cells result{shape, batch_size};
    std::set<std::vector<int>> seen;
    while (result.rows() < rows) {
      std::vector<int> cell{between(0, batch_size - 1)};
      for (const int extent : shape) cell.push_back(between(0, extent - 1));
      if (!seen.insert(cell).second) continue;
      result.indices.insert(result.indices.end(), cell.begin(), cell.end());
    }
    return result;
  }

 private:
  std::mt19937 engine_;
};

}  // namespace test
