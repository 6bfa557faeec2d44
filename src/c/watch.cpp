// The comparison of indices with their copy, whose result the host reads with no wait.
#include <cstdint>
#include <memory>

#include "call.hpp"
#include "host_words.hpp"

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_watch_create(const spvox_device* device, spvox_watch** watch) {
  const Call call("watch_create");
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", watch);
    const auto word = host_words(on, 1);
    *word = detail::FirstFault::none;
    result = new spvox_watch{word};
  });
}

spvox_status spvox_watch_compare(spvox_watch* watch, const spvox_device* device,
                                 const spvox_tensor* indices, const spvox_tensor* copy) {
  const Call call("watch_compare");
  return call.visit(device, [&](const auto& on) {
    const auto cells = call.borrow<const int32_t, 2>("the copy", on, copy);
    const auto compare = [&]<class Index>(Index) {
      const auto rows = call.borrow<const Index, 2>("indices", on, indices);
      if (rows.shape() != cells.shape())
        call.fail("indices must have the copy's shape ", cells.shape(), ", got ", rows.shape());
      const detail::CompareIndices<Index> body{
          rows.data(),
          cells.data(),
          detail::checked_channels("watch_compare", "columns", rows.extent(1)),
          {call.given("the watch", watch).first_row.get()}};
      detail::run_each(on, detail::checked_rows("watch_compare", rows.extent(0), "rows"), body);
    };
    if (call.given("indices", indices).type == SPVOX_INT64) return compare(int64_t{});
    compare(int32_t{});
  });
}

int64_t spvox_watch_take(spvox_watch* watch) {
  if (!watch) return -1;
  volatile std::uint32_t& word = *watch->first_row;
  const std::uint32_t row = word;
  if (row == detail::FirstFault::none) return -1;
  word = detail::FirstFault::none;
  return row;
}

void spvox_watch_destroy(spvox_watch* watch) { delete watch; }
