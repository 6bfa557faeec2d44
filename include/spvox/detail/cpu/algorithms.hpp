// The CPU's loop, scan and sort primitives.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cpu/memory.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// Calls `task(0)` to `task(count - 1)`, handing them to threads one at a time.
template <class Task>
void run_tasks(const Cpu& cpu, std::int64_t count, const Task& task) {
  Access::state(cpu)->threads.run(count, task);
}

template <class Body>
void for_each(const Cpu& cpu, std::int64_t count, const Body& body) {
  constexpr std::int64_t grain = 8192;
  run_tasks(cpu, ceil_div(count, grain), [&](std::int64_t task) {
    const Body local = body;  // stores cannot alias a local, so its members stay in registers
    const std::int64_t end = lesser(count, (task + 1) * grain);
    for (std::int64_t i = task * grain; i < end; ++i) local(i);
  });
}

inline void inclusive_sum(const Cpu&, std::int32_t* values, int count) {
  std::partial_sum(values, values + count, values);
}

/// A stable radix sort on the low `bits` of the keys. `values` may be null. Each thread counts the
/// digits of one stretch, and then moves it.
template <class Key>
void sort_by_key(const Cpu& cpu, Buffer<Key>& keys, Buffer<std::int32_t>& values, int count,
                 int bits) {
  const int stretches = std::clamp(count >> 14, 1, cpu.threads());
  const std::int64_t length = ceil_div(count, stretches);
  // Wide digits save passes, as long as their counters cost less than the keys do.
  const int widest_digit =
      std::clamp<int>(std::bit_width(static_cast<unsigned>(length)) - 2, 4, 14);
  const int digit_bits = ceil_div(bits, ceil_div(bits, widest_digit));
  const std::int64_t digits = std::int64_t{1} << digit_bits;
  std::vector<std::int32_t> starts(stretches * digits);
  auto spare_keys = allocate<Key>(cpu, count);
  auto spare_values = allocate<std::int32_t>(cpu, values ? count : 0);
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto for_each_key = [&](const auto& action) {
      run_tasks(cpu, stretches, [&](std::int64_t stretch) {
        const auto visit = action;  // stores cannot alias a local
        std::int32_t* const own = &starts[stretch * digits];
        const Key* const from = keys.get();
        const auto mask = static_cast<Key>(digits - 1);
        const auto end = lesser<std::int64_t>((stretch + 1) * length, count);
        for (std::int64_t i = stretch * length, by = shift; i < end; ++i)
          visit(i, own[from[i] >> by & mask]++);
      });
    };
    std::ranges::fill(starts, 0);
    for_each_key([](std::int64_t /*i*/, int /*place*/) {});
    for (int digit = 0, start = 0; digit < digits; ++digit) {
      for (int stretch = 0; stretch < stretches; ++stretch) {
        const int size = std::exchange(starts[stretch * digits + digit], start);
        start += size;
      }
    }
    for_each_key([from = keys.get(), to = spare_keys.get(), from_values = values.get(),
                  to_values = spare_values.get()](std::int64_t i, int place) {
      to[place] = from[i];
      if (from_values) to_values[place] = from_values[i];
    });
    std::swap(keys, spare_keys);
    std::swap(values, spare_values);
  }
}

/// Drops most repeats of a key before the sort, since they come close together.
template <class Key>
class RecentKeys {
 public:
  RecentKeys() { std::ranges::fill(slots_, ~Key{0}); }

  bool insert(Key key) {
    Key& slot = slots_[static_cast<std::uint32_t>(key) * 0x9e3779b1U >> (32 - bits)];
    return std::exchange(slot, key) != key;
  }

 private:
  static constexpr int bits = 12;
  Key slots_[1 << bits];
};

template <class Key, class Candidates>
SortedKeys<Key> distinct_keys(std::string_view operation, const Cpu& cpu,
                              const Candidates& candidates, Rows rows, const Grid& grid,
                              std::optional<int> capacity) {
  const int inputs = rows.count();
  const int bound =
      checked_rows(operation, std::int64_t{inputs} * candidates.fanout(), "candidate outputs");
  auto keys = allocate<Key>(cpu, bound);

  // Each task fills the start of its own stretch; the gaps are closed afterwards.
  constexpr int grain = 4096;
  const std::int64_t stretch = std::int64_t{grain} * candidates.fanout();
  std::vector<int> filled(static_cast<std::size_t>(ceil_div(inputs, grain)));
  run_tasks(cpu, std::ssize(filled), [&](std::int64_t task) {
    Key* next = keys.get() + task * stretch;
    RecentKeys<Key> recent;
    const int first = static_cast<int>(task) * grain;
    for (int row = first; row < lesser(first + grain, inputs); ++row) {
      auto outputs = candidates.outputs(row);
      for (int n = 0; n < outputs.size; ++n) {
        *next = candidates.next(outputs);
        next += recent.insert(*next);
      }
    }
    filled[task] = static_cast<int>(next - (keys.get() + task * stretch));
  });
  int count = 0;
  for (std::int64_t task = 0; task < std::ssize(filled); ++task) {
    std::memmove(keys.get() + count, keys.get() + task * stretch, filled[task] * sizeof(Key));
    count += filled[task];
  }

  Buffer<std::int32_t> no_values;
  sort_by_key(cpu, keys, no_values, count, grid.key_bits());
  const auto needed = allocate<std::int32_t>(cpu, 1);
  *needed = static_cast<std::int32_t>(std::unique(keys.get(), keys.get() + count) - keys.get());
  const RowCount found = RowCount::settle(operation, cpu, needed, capacity);
  const auto kept = allocate<Key>(cpu, found.capacity);
  std::copy_n(keys.get(), found.view().count(), kept.get());
  return {kept, found};
}

}  // namespace spvox::detail
