// Rotated boxes.
#include "call.hpp"

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_box_iou(const spvox_device* device, const spvox_tensor* a, const spvox_tensor* b,
                           int32_t overlap, const spvox_tensor* result) {
  const Call call("box_iou");
  return call.visit(device, [&](const auto& on) {
    const auto first = call.borrow<const float, 2>("a", on, a);
    const auto second = call.borrow<const float, 2>("b", on, b);
    call.deliver("result", box_iou(first, second, call.choice("overlap", overlap, Overlap::volume)),
                 result);
  });
}

spvox_status spvox_nms(const spvox_device* device, const spvox_tensor* boxes,
                       const spvox_tensor* scores, float threshold, const spvox_tensor* kept) {
  const Call call("nms");
  return call.visit(device, [&](const auto& on) {
    const int capacity =
        detail::checked_rows("nms", call.borrow<int32_t, 1>("kept", on, kept).size(), "rows");
    call.deliver("kept",
                 nms(call.borrow<const float, 2>("boxes", on, boxes),
                     call.borrow<const float, 1>("scores", on, scores), threshold, capacity),
                 kept);
  });
}
