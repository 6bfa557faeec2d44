// Rotated boxes.
#include "call.hpp"

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_box_iou(const spvox_device* device, const spvox_tensor* a, const spvox_tensor* b,
                           int32_t overlap, const spvox_tensor* result) {
  const Call call("box_iou");
  return call.visit(device, [&](const auto& on) {
    call.with_reals<2>("a", on, a, [&]<class Boxes>(const Boxes& first) {
      const auto second = call.borrow<const typename Boxes::value_type, 2>("b", on, b);
      call.deliver("result",
                   box_iou(first, second, call.choice("overlap", overlap, Overlap::volume)),
                   result);
    });
  });
}

spvox_status spvox_nms(const spvox_device* device, const spvox_tensor* boxes,
                       const spvox_tensor* scores, float threshold, const spvox_tensor* kept) {
  const Call call("nms");
  return call.visit(device, [&](const auto& on) {
    const int capacity =
        detail::checked_rows("nms", call.borrow<int32_t, 1>("kept", on, kept).size(), "rows");
    call.with_reals<2>("boxes", on, boxes, [&](const auto& rows) {
      call.with_reals<1>("scores", on, scores, [&](const auto& values) {
        call.deliver("kept", nms(rows, values, threshold, capacity), kept);
      });
    });
  });
}
