// The faults of a program's passes that did not wait. They stay until the host has reported them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "../c/host_words.hpp"
#include "spvox/detail/graph/program.hpp"

namespace spvox::python {

class KeptFaults {
  using Report = detail::KeepFaults::Report;
  using IndexReport = detail::IndexReport;

 public:
  struct Watched {
    Report report;
    detail::Buffer<std::int32_t> owner;
  };

  template <class On>
  KeptFaults(const On& on, const detail::Program& program,
             std::vector<std::optional<int>> capacities)
      : capacities_(std::move(capacities)),
        names_(capacities_.size()),
        memory_(c::host_words(on, size())),
        kept_(reinterpret_cast<std::int32_t*>(memory_.get())) {
    std::fill_n(kept_, size(), 0);
    for (const auto& [name, cells] : program.finders) names_[cells] = name;
  }

  /// `count` may be null.
  void watch_input(std::vector<Watched>& pass, const detail::Grid& grid,
                   const detail::Buffer<std::int32_t>& report, const std::int32_t* count,
                   int rows) {
    const std::scoped_lock lock(mutex_);
    grid_ = grid;
    pass.push_back({{report.get(), kept_, IndexReport::size, IndexReport::has_bad_row, 0}, report});
    if (count) pass.push_back({{count, kept_ + given, 1, 0, static_cast<std::uint32_t>(rows)}, {}});
  }

  void watch_capacity(std::vector<Watched>& pass, int cells, const detail::RowCount& rows) const {
    if (!rows.device_count) return;
    pass.push_back({{rows.device_count.get(), kept_ + needed + cells, 1, 0,
                     static_cast<std::uint32_t>(rows.capacity)},
                    rows.device_count});
  }

  template <class On>
  void keep(const On& on, const std::vector<Watched>& pass) const {
    for (std::size_t first = 0; first < pass.size(); first += detail::KeepFaults::most) {
      detail::KeepFaults job;
      const auto count = std::min<std::size_t>(pass.size() - first, detail::KeepFaults::most);
      for (std::size_t i = 0; i < count; ++i) job.reports[i] = pass[first + i].report;
      detail::run_each(on, static_cast<std::int64_t>(count), job);
    }
  }

  /// Does not wait, and forgets what it has seen.
  void raise_first() {
    constexpr std::string_view operation = "optimize_for_inference";
    const std::scoped_lock lock(mutex_);
    volatile std::int32_t* kept = kept_;
    bool any = false;
    for (std::size_t i = given; i < size(); ++i) any |= kept[i] != 0;
    if (!any && kept[IndexReport::has_bad_row] == 0) return;
    std::vector<std::int32_t> words(size());
    for (std::size_t i = 0; i < size(); ++i) {
      words[i] = kept[i];
      if (words[i] != 0) kept[i] = 0;
    }
    if (words[given] != 0) {
      detail::fail(operation, "voxel_num was ", words[given],
                   "; it must be from 0 to the number of rows");
    }
    IndexReport::raise(operation, grid_.value(), words.data());
    for (std::size_t cells = 0; cells < names_.size(); ++cells) {
      if (const int rows = words[needed + cells]; rows != 0) {
        throw CapacityError(
            detail::message(operation, "'", names_[cells], "' found ", rows,
                            " rows but its capacity is ", capacities_[cells].value(),
                            ", so that call's result is incomplete; raise it to at least ", rows),
            rows);
      }
    }
  }

 private:
  // After the report of the indices: a wrong count of them, and the rows that each cells needed.
  static constexpr int given = IndexReport::size;
  static constexpr int needed = given + 1;

  [[nodiscard]] std::size_t size() const { return needed + capacities_.size(); }

  std::vector<std::optional<int>> capacities_;
  std::vector<std::string> names_;
  std::shared_ptr<std::uint32_t> memory_;
  std::int32_t* kept_;
  std::mutex mutex_;
  std::optional<detail::Grid> grid_;
};

}  // namespace spvox::python
