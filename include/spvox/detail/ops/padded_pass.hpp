// The end of a pass whose caller never waits: its rows are padded, and its faults kept for later.
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/matrix.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// Copies the rows in use. The others get zeros, and -1 for their indices. A call takes up to
/// `run_bytes` of one row.
struct PadRows {
  Rows rows;
  int words;  // of two bytes, in a row
  const std::uint16_t* source;
  std::uint16_t* target;
  Matrix<const std::int32_t> indices{};
  std::int32_t* target_indices = nullptr;  // may be null, and then so is `count`
  std::int32_t* count = nullptr;

  static constexpr int run = run_bytes / sizeof(std::uint16_t);

  [[nodiscard]] std::int64_t calls() const {
    return std::int64_t{rows.capacity} * ceil_div(words, run);
  }

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = i / ceil_div(words, run);
    const auto first = static_cast<int>(i - row * ceil_div(words, run)) * run;
    const bool used = row < rows.count();
    const std::int64_t start = row * words + first;
    using Run = Pack<std::uint16_t, run>;
    if (words % run == 0) {
      (used ? Run::load(source + start) : Run{}).store(target + start);
    } else {
      for (std::int64_t at = start; at < start + lesser(run, words - first); ++at)
        target[at] = used ? source[at] : 0;
    }
    if (first > 0 || !target_indices) return;
    for (std::int64_t at = row * indices.pitch; at < (row + 1) * indices.pitch; ++at)
      target_indices[at] = used ? indices.data[at] : -1;
    if (row == 0) *count = rows.count();
  }
};

/// Writes reports to memory that the host can read, but only those of a fault. So a fault stays
/// there through later passes, and through the replays of a graph. A call takes one report.
struct KeepFaults {
  static constexpr int most = 64;

  struct Report {
    const std::int32_t* words;
    std::int32_t* kept;
    int size;
    int telling;  // the word that is over the limit, or below 0, after a fault
    std::uint32_t limit;
  };

  Report reports[most]{};

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto& [words, kept, size, telling, limit] = reports[i];
    const auto value = static_cast<std::uint32_t>(words[telling]);
    if (value <= limit) return;
    if (const auto worst = static_cast<std::uint32_t>(kept[telling]); value <= worst) return;
    volatile std::int32_t* in_order = kept;
    for (int word = 0; word < size; ++word) {
      if (word != telling) in_order[word] = words[word];
    }
    in_order[telling] = words[telling];
  }
};

}  // namespace spvox::detail
