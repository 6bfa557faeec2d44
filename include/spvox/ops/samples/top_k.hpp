// The highest values of each sample.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>

#include "spvox/detail/kernel/reducers.hpp"
#include "spvox/ops/feature_rows.hpp"

namespace spvox {

/// Each is `[batch_size, k]`, highest first. After a sample's last value, `rows` and `channels`
/// hold -1 and `values` minus infinity.
template <DevicePolicy Device>
struct TopK {
  Tensor<float, 2, Device> values;
  Tensor<std::int32_t, 2, Device> rows;
  Tensor<std::int32_t, 2, Device> channels;
};

namespace detail {

/// Turns the bits of a score into an integer that falls as the score rises, and back.
SPVOX_HOST_DEVICE inline std::uint32_t falling_order(std::uint32_t bits) {
  return bits >> 31 != 0 ? bits : bits ^ 0x7fffffffU;
}

/// Scores that compete within each sample.
template <class T>
struct ScoreTable {
  Matrix<const T> scores;
  Rows rows;
  Matrix<const std::int32_t> indices{};  // null if all rows are of sample 0
};

/// Each table has a *list* for each sample. A key is the list and then the score.
template <class T>
struct KeyScores {
  ScoreTable<T> table;
  int number;  // of this table
  int tables;
  int lists;  // also that of NaN and of unused rows
  std::uint64_t* keys;
  std::int32_t* places;
  std::uint64_t* exact;  // for doubles, of which a key has no room for all bits

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = i / table.scores.pitch;
    std::uint64_t key = static_cast<std::uint64_t>(lists) << 32;
    if (row < table.rows.count()) {
      const auto bits = bit_cast<std::uint32_t>(convert<float>(table.scores.data[i]));
      const int sample = table.indices.data ? table.indices.data[row * table.indices.pitch] : 0;
      const auto list = static_cast<std::uint64_t>(sample) * tables + number;
      const std::uint32_t size = bits & 0x7fffffffU;  // -0 ties with 0
      if (size <= 0x7f800000U) key = list << 32 | falling_order(size == 0 ? 0 : bits);
    }
    if constexpr (std::is_same_v<T, double>) {
      const double score = row < table.rows.count() ? table.scores.data[i] : 0;
      const std::uint64_t bits = score == 0 ? 0 : bit_cast<std::uint64_t>(score);
      exact[i] = bits >> 63 != 0 ? bits : bits ^ INT64_MAX;
    }
    keys[i] = key;
    places[i] = static_cast<std::int32_t>(i);
  }
};

/// The `k` best of each list: where each lies in its table, or -1, and its score.
template <class Device>
struct Ranking {
  Tensor<std::int32_t, 2, Device> places;
  Tensor<float, 2, Device> scores;
};

struct TakeBest {
  const std::uint64_t* keys;
  const std::int32_t* places;
  int count;
  int k;
  std::int32_t* best_places;
  float* best_scores;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto list = static_cast<std::uint64_t>(i / k);
    const std::int64_t at = lower_bound(keys, count, list << 32) + i % k;
    const bool found = at < count && keys[at] >> 32 == list;
    best_places[i] = found ? places[at] : -1;
    best_scores[i] =
        found ? bit_cast<float>(falling_order(static_cast<std::uint32_t>(keys[at]))) : -INFINITY;
  }
};

struct NumberEntries {
  std::int32_t* order;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    order[i] = static_cast<std::int32_t>(i);
  }
};

/// Gives each entry of `order` the key, and then the place, that it names.
struct ReorderEntries {
  const std::uint64_t* keys;
  const std::int32_t* places;
  std::uint64_t* ordered_keys;
  std::int32_t* order;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    ordered_keys[i] = keys[order[i]];
    order[i] = places[order[i]];
  }
};

/// Equal keys come in the order of `exact`, if there is one.
template <class Device>
Ranking<Device> rank_keys(const Device& device, Buffer<std::uint64_t> keys,
                          Buffer<std::int32_t> places, Buffer<std::uint64_t> exact, int count,
                          int lists, int k) {
  if (exact) {
    auto order = allocate<std::int32_t>(device, count);
    for_each(device, count, NumberEntries{order.get()});
    sort_by_key(device, exact, order, count, 64);
    for_each(device, count, ReorderEntries{keys.get(), places.get(), exact.get(), order.get()});
    keys = exact;
    places = order;
  }
  sort_by_key(device, keys, places, count,
              32 + static_cast<int>(std::bit_width(static_cast<unsigned>(lists))));
  const Ranking<Device> best{{device, {lists, k}}, {device, {lists, k}}};
  for_each(device, best.places.size(),
           TakeBest{keys.get(), places.get(), count, k, best.places.data(), best.scores.data()});
  return best;
}

/// One sort serves all tables. Table `t` of sample `s` has the list `s * tables.size() + t`.
template <class T, class Device>
Ranking<Device> rank_scores(std::string_view operation, const Device& device,
                            std::span<const ScoreTable<T>> tables, int batch_size, int k) {
  const auto size_of = [](const ScoreTable<T>& table) {
    return std::int64_t{table.rows.capacity} * table.scores.pitch;
  };
  std::int64_t total = 0;
  for (const auto& table : tables) total += size_of(table);
  const int count = checked_rows(operation, total, "scores");
  const int lists = checked_rows(operation, batch_size * std::ssize(tables), "lists of scores");
  checked_rows(operation, std::int64_t{lists} * k, "results");
  const auto keys = allocate<std::uint64_t>(device, count);
  const auto places = allocate<std::int32_t>(device, count);
  const auto exact = std::is_same_v<T, double> ? allocate<std::uint64_t>(device, count) : nullptr;
  KeyScores<T> fill{{},           0,          static_cast<int>(tables.size()), lists, keys.get(),
                    places.get(), exact.get()};
  for (const auto& table : tables) {
    fill.table = table;
    run_each(device, size_of(table), fill);
    fill.keys += size_of(table);
    fill.places += size_of(table);
    if (exact) fill.exact += size_of(table);
    ++fill.number;
  }
  return rank_keys(device, keys, places, exact, count, lists, k);
}

template <class T, int Dim, class Device>
ScoreTable<T> score_table(Operands<Device>& operands, const SparseTensor<T, Dim, Device>& x) {
  return {operands.read("the scores are", matrix_of(x)), untyped(x.coordinates()).rows(),
          untyped(x.coordinates()).index_matrix()};
}

struct SplitPlaces {
  int width;
  std::int32_t* places;  // they become the rows
  std::int32_t* channels;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    channels[i] = places[i] < 0 ? -1 : places[i] % width;
    places[i] = places[i] < 0 ? -1 : places[i] / width;
  }
};

}  // namespace detail

/// The `k` highest values of each sample, over all its rows and channels. They are compared as
/// `float`. Of equals the earlier comes first, and NaN is left out. Does not wait.
template <class T, int Dim, class Device>
[[nodiscard]] TopK<Device> top_k(const SparseTensor<T, Dim, Device>& x, int k) {
  detail::require_at_least("top_k", "k", k, 1);
  detail::Operands<Device> operands("top_k", x.device());
  const detail::ScoreTable<T> table[] = {detail::score_table(operands, x)};
  const auto best = detail::rank_scores<T>("top_k", x.device(), table, x.batch_size(), k);
  const Tensor<std::int32_t, 2, Device> channels(x.device(), best.places.shape());
  detail::run_each(x.device(), channels.size(),
                   detail::SplitPlaces{x.channels(), best.places.data(), channels.data()});
  return {best.scores, best.places, channels};
}

}  // namespace spvox
