// The pairs of a wide window as a plain list, whose length follows the rows and not the taps.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/detail/cells/pairs.hpp"

namespace spvox::detail {

/// The pairs of each output come in the order of their taps. An unused entry is -1 in both lists.
struct WindowMembers {
  int count;
  Buffer<std::int32_t> inputs;
  Buffer<std::int32_t> outputs;
};

/// Gives each finer cell, in key order, `fanout` entries for the coarser cells that cover it.
template <class Key, int Dim>
struct ListMembers {
  CandidateOutputs<Key, Dim> candidates;
  int fanout;
  Rows fine_rows;
  FixedIndices<Dim> fine_indices;
  const std::int32_t* fine_order;  // or null
  int batch_size;                  // of the coarser cells
  Rows coarse_rows;
  const Key* coarse_keys;
  const std::int32_t* coarse_order;  // or null
  std::int32_t* fine;
  std::int32_t* coarse;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    std::int64_t next = i * fanout;
    if (i < fine_rows.count()) {
      const int row = fine_order ? fine_order[i] : static_cast<int>(i);
      auto outputs = candidates.outputs(row);
      if (fine_indices[row].sample >= batch_size) outputs.size = 0;
      for (int left = outputs.size; left > 0; --left) {
        const Key key = candidates.next(outputs);
        const int at = lower_bound(coarse_keys, coarse_rows.count(), key);
        if (at == coarse_rows.count() || coarse_keys[at] != key) continue;
        fine[next] = row;
        coarse[next++] = coarse_order ? coarse_order[at] : at;
      }
    }
    for (; next < (i + 1) * fanout; ++next) fine[next] = coarse[next] = -1;
  }
};

/// Runs on `device`, for which the caller has gathered both sets of cells.
template <class Device>
WindowMembers list_members(std::string_view operation, const Device& device,
                           const Pairs<Device>& pairs) {
  const CellSet<Device>& from = *pairs.fine();
  const CellSet<Device>& to = *pairs.coarse();
  const Window& window = pairs.wide.value();
  const auto fanout = static_cast<int>(window.fanout());
  const int count = checked_rows(operation, std::int64_t{from.rows.capacity} * fanout, "pairs");
  const auto fine = allocate<std::int32_t>(device, count);
  const auto coarse = allocate<std::int32_t>(device, count);
  to.grid.with_key_type([&]<class Key>(Key) {
    with_fixed_axes(window.dimensions(), [&]<int N>() {
      for_each(device, from.rows.capacity,
               ListMembers<Key, N>{{window, to.grid, from.indices.data()},
                                   fanout,
                                   from.rows.view(),
                                   {from.indices.data(), window.dimensions()},
                                   from.order.get(),
                                   to.grid.batch_size,
                                   to.rows.view(),
                                   to.template keys_as<Key>(),
                                   to.order.get(),
                                   fine.get(),
                                   coarse.get()});
    });
  });
  return pairs.upward() ? WindowMembers{count, coarse, fine} : WindowMembers{count, fine, coarse};
}

}  // namespace spvox::detail
