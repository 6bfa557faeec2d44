// Which input row each output reads through each tap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "spvox/core/coordinates.hpp"
#include "spvox/core/reach.hpp"
#include "spvox/core/window.hpp"

namespace spvox {

/// The indice pairs of one geometry on one set of coordinates; a layer's `pairs()` returns them.
/// They are identical on both devices.
template <int Dim, DevicePolicy Device>
class IndicePairs {
 public:
  [[nodiscard]] const Coordinates<Dim, Device>& output() const { return output_; }

  /// `[output().capacity(), taps]`: the input row that an output reads through a tap, or -1.
  [[nodiscard]] Tensor<std::int32_t, 2, Device> neighbors() const {
    const Device& device = output_.device();
    const Tensor<std::int32_t, 2, Device> result(device, {output_.capacity(), state_->taps});
    if (result.size() == 0) return result;
    fill_bytes(device, result.data(), 0xff, result.size() * sizeof(std::int32_t));
    write_neighbors(device, *state_, detail::rows_of(output_), result.data());
    return result;
  }

  /// The number of pairs, for reports: it waits, and counts on the host.
  [[nodiscard]] std::int64_t count() const {
    return std::ranges::count_if(neighbors().to_vector(), [](int row) { return row >= 0; });
  }

 private:
  friend detail::Access;
  using Table = std::shared_ptr<const detail::PairTable<Device>>;

  IndicePairs(Table table, Coordinates<Dim, Device> output)
      : state_(std::move(table)), output_(std::move(output)) {}

  Table state_;
  Coordinates<Dim, Device> output_;
};

namespace detail {

/// Every output with an input in its window, sorted.
template <int Dim, class Device>
Sites<Dim, Device> reached_sites(std::string_view operation, const Sites<Dim, Device>& input,
                                 const Window<Dim>& window, const Grid<Dim>& grid,
                                 std::optional<int> capacity) {
  return grid.with_key_type([&]<class Key>(Key) {
    const Reach<Key, Dim> reach(window, grid, input.indices.data());
    const auto found =
        distinct_keys<Key>(operation, input.device(), reach, input.rows.view(), grid, capacity);
    return sites_from_keys(operation, input.device(), grid, found, input.capacities);
  });
}

/// From the cache of `input`, or else built on its device and cached.
template <int Dim, class Device>
IndicePairs<Dim, Device> indice_pairs(std::string_view operation,
                                      const Coordinates<Dim, Device>& input,
                                      const Window<Dim>& window, std::optional<int> capacity) {
  const Sites<Dim, Device>& sites = *Access::state(input);
  const auto found =
      sites.cache->find_or_build(window, capacity, current_capture(input.device()), [&] {
        typename PairCache<Dim, Device>::Pairs built;
        const Grid<Dim> grid = window.output_grid(operation, sites.grid);
        if (window.kind == ConvKind::regular) {
          built.output = share(reached_sites(operation, sites, window, grid, capacity));
        }
        built.table = std::make_shared<const PairTable<Device>>(
            build_pairs(sites, built.output ? *built.output : sites, window));
        return built;
      });
  return Access::make<IndicePairs<Dim, Device>>(
      found.table, found.output ? Access::make<Coordinates<Dim, Device>>(found.output) : input);
}

}  // namespace detail
}  // namespace spvox
