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
    const Tensor<std::int32_t, 2, Device> result(device,
                                                 {output_.capacity(), state_ ? state_->taps : 1});
    if (result.size() == 0) return result;
    fill_bytes(device, result.data(), 0xff, result.size() * sizeof(std::int32_t));
    write_neighbors(device, state_.get(), detail::rows_of(output_), result.data());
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

  Table state_;  // null if each row is paired with itself alone
  Coordinates<Dim, Device> output_;
};

namespace detail {

/// Every output that an input reaches, sorted.
template <int Dim, class Device>
Sites<Dim, Device> reached_sites(std::string_view operation, const Sites<Dim, Device>& input,
                                 const Window<Dim>& window, std::optional<int> capacity) {
  const Grid<Dim> grid = window.output_grid(operation, input.grid);
  return grid.with_key_type([&]<class Key>(Key) {
    const Reach<Key, Dim> reach(window, grid, input.indices.data());
    const auto found =
        distinct_keys<Key>(operation, input.device(), reach, input.rows.view(), grid, capacity);
    return sites_from_keys(input.device(), grid, found);
  });
}

template <class Device>
std::shared_ptr<const PairTable<Device>> share(PairTable<Device>&& table) {
  return std::make_shared<const PairTable<Device>>(std::move(table));
}

template <ConvKind Kind, int Dim, class Device>
typename PairCache<Dim, Device>::Pairs make_pairs(std::string_view operation,
                                                  const Coordinates<Dim, Device>& input,
                                                  const Window<Dim>& window,
                                                  std::optional<int> capacity) {
  const Sites<Dim, Device>& sites = sites_of(input);
  if constexpr (Kind == ConvKind::submanifold) {
    static_cast<void>(window.output_grid(operation, sites.grid));
    return {share(build_pairs(sites, sites, window)), nullptr};
  } else {
    Sites<Dim, Device> output = reached_sites(operation, sites, window, capacity);
    std::shared_ptr<const PairTable<Device>> table;
    if constexpr (Kind == ConvKind::transposed) {
      // Its pairs are those of the regular convolution from its output to its input.
      table = share(reverse_pairs(build_pairs(output, sites, window), output, sites));
    } else {
      table = share(build_pairs(sites, output, window));
      output.origin = {window, Access::state(input), table};
    }
    return {table, share(std::move(output))};
  }
}

/// From the cache of `input`, or else built on its device and cached. `Kind` is the window's, as a
/// template argument so that a program compiles only the kinds that it uses.
template <ConvKind Kind, int Dim, class Device>
IndicePairs<Dim, Device> indice_pairs(std::string_view operation,
                                      const Coordinates<Dim, Device>& input,
                                      const Window<Dim>& window, std::optional<int> capacity) {
  typename PairCache<Dim, Device>::Pairs found;
  if (!window.pointwise()) {
    found = sites_of(input).cache->find_or_build(
        window, capacity, current_capture(input.device()),
        [&] { return make_pairs<Kind>(operation, input, window, capacity); });
  }
  return Access::make<IndicePairs<Dim, Device>>(
      found.table,
      found.output ? following(coordinates_of(operation, found.output), input) : input);
}

/// The pairs that made `coarse` from `fine`, built again if they were released.
template <int Dim, class Device>
std::shared_ptr<const PairTable<Device>> origin_table(const Origin<Dim, Device>& origin,
                                                      const Sites<Dim, Device>& fine,
                                                      const Sites<Dim, Device>& coarse) {
  const auto table = origin.table.lock();
  return table ? table : share(build_pairs(fine, coarse, origin.window));
}

/// The reverse of the pairs that made `sites`, from their cache or else from `build()`.
template <int Dim, class Device, class Build>
std::shared_ptr<const PairTable<Device>> cached_reverse(const Sites<Dim, Device>& sites,
                                                        const Extents<Dim>& kernel,
                                                        const Build& build) {
  using Pairs = typename PairCache<Dim, Device>::Pairs;
  const Window<Dim> key{ConvKind::inverse, kernel, 1, 0, 1};
  return sites.cache
      ->find_or_build(key, {}, current_capture(sites.device()),
                      [&] { return Pairs{share(build()), nullptr}; })
      .table;
}

/// The pairs that led from `target` to `input`, leading back.
template <int Dim, class Device>
IndicePairs<Dim, Device> inverse_pairs(std::string_view operation,
                                       const Coordinates<Dim, Device>& input,
                                       const Coordinates<Dim, Device>& target,
                                       const Window<Dim>& window) {
  if (window.pointwise() && input.same_as(target)) {
    return Access::make<IndicePairs<Dim, Device>>(nullptr, following(target, input));
  }
  check_reachable(operation, "the input is", input.device(), "the target is", target.device());
  const Sites<Dim, Device>& coarse = sites_of(input);
  const Sites<Dim, Device>& fine = sites_of(target);
  if (!coarse.origin || coarse.origin->input.lock().get() != &fine) {
    fail(operation, "the input's coordinates were not made from the target's by one SparseConv or ",
         "pooling layer; give the coordinates which that layer took, in this frame");
  }
  const Origin<Dim, Device>& origin = *coarse.origin;
  if (origin.window.kernel != window.kernel) {
    fail(operation, "kernel_size is ", window.kernel, " but the layer that it undoes has ",
         origin.window.kernel, "; give them the same");
  }
  const auto table = cached_reverse(coarse, window.kernel, [&] {
    return reverse_pairs(*origin_table(origin, fine, coarse), fine, coarse);
  });
  return Access::make<IndicePairs<Dim, Device>>(table, following(target, input));
}

}  // namespace detail
}  // namespace spvox
