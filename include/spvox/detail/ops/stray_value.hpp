// Reports the first index or label that a kernel found out of range.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "spvox/detail/cells/pending_checks.hpp"
#include "spvox/detail/kernel/first_fault.hpp"

namespace spvox::detail {

struct StrayValue {
  std::int64_t position;  // -1 if there is none
  std::int64_t value;
  std::int64_t limit;
};

template <class Value>
struct WriteStrayValue {
  FirstFault::View faults;
  const Value* values;
  Rows limit;
  StrayValue* report;

  SPVOX_HOST_DEVICE void operator()(std::int64_t /*i*/) const {
    const std::uint32_t position = *faults.position;
    *report =
        position == FirstFault::none
            ? StrayValue{-1, 0, 0}
            : StrayValue{position, static_cast<std::int64_t>(values[position]), limit.count()};
  }
};

/// Calls `raise(stray)` for the first of `values` that `faults` noted; see `raise_or_defer`.
template <class Value, class Device, class Raise>
void check_stray_value(std::string_view operation, const Device& device, const FirstFault& faults,
                       const Value* values, Rows limit, const Raise& raise) {
  const auto report = allocate<StrayValue>(device, 1);
  for_each(device, 1, WriteStrayValue<Value>{faults.view(), values, limit, report.get()});
  raise_or_defer(operation, device,
                 {std::reinterpret_pointer_cast<std::int32_t>(report),
                  sizeof(StrayValue) / sizeof(std::int32_t), [raise](const std::int32_t* words) {
                    StrayValue stray;
                    std::memcpy(&stray, words, sizeof stray);
                    if (stray.position >= 0) raise(stray);
                  }});
}

}  // namespace spvox::detail
