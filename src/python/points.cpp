// Voxelizing, interpolation and boxes.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <exception>
#include <map>
#include <string>

#include "binding.hpp"

namespace spvox::python {
namespace {

/// The status of `body(points)`, as floats or doubles.
template <class Body>
spvox_status on_points(const Call& call, const spvox_device* device, const spvox_tensor* points,
                       const Body& body) {
  return call.visit(device,
                    [&](const auto& on) { call.with_reals<2>("points", on, points, body); });
}

/// `allocate(rows)` gives the voxels, their indices, their counts and the points' rows.
void voxelize(const Device& d, nb::handle points, const std::vector<int>& shape,
              const std::vector<double>& origin, const std::vector<double>& size, bool in_float,
              int max_points, int max_voxels, bool pad_with_mean, const nb::callable& allocate) {
  const Call named("PointToVoxel");
  std::vector<View> outputs;
  std::exception_ptr failure;
  const auto group = [&]<class X>(const X& x) {
    using Real = typename X::value_type;
    const auto axes = named.axes(shape.data(), static_cast<int>(shape.size()));
    detail::PointGroups groups{detail::Grid::checked(named.operation(), 1, axes),
                               {},
                               {},
                               in_float,
                               max_points,
                               max_voxels,
                               pad_with_mean};
    std::copy_n(origin.begin(), axes.size(), groups.origin);
    std::copy_n(size.begin(), axes.size(), groups.size);
    const auto memory_for = [&](int rows) {
      failure = locked([&] {
        for (const nb::handle tensor : allocate(rows)) outputs.push_back(d.view(tensor));
      });
      if (failure) named.fail("there is no room for the voxels");
      const auto words = [&](int i) {
        return static_cast<std::int32_t*>(outputs.at(i).plain.data);
      };
      return detail::GroupedPoints<Real>{static_cast<Real*>(outputs.at(0).plain.data), words(1),
                                         words(2),
                                         static_cast<std::int64_t*>(outputs.at(3).plain.data)};
    };
    detail::group_points<Real>(
        x.device(),
        {x.data(), detail::checked_channels(named.operation(), "features", x.extent(1))},
        detail::checked_rows(named.operation(), x.extent(0), "points"), groups, memory_for);
  };
  call(
      [&](const spvox_tensor* given) {
        const spvox_status status = on_points(named, d, given, group);
        return failure ? SPVOX_OK : status;
      },
      d.view(points));
  if (failure) std::rethrow_exception(failure);
}

/// `allocate(rows, shape)` gives the indices.
void find_voxels(const Device& d, nb::handle points, const nb::dict& given, nb::handle point_rows,
                 nb::handle members, const nb::callable& allocate) {
  const Call named("Voxelize");
  std::map<std::string, std::string> words;
  for (const auto& [name, value] : given) words[nb::str(name).c_str()] = nb::str(value).c_str();
  View indices;
  std::exception_ptr failure;
  call(
      [&](const spvox_tensor* cloud, const spvox_tensor* rows, const spvox_tensor* counted) {
        const spvox_status status = on_points(named, d, cloud, [&]<class X>(const X& x) {
          const auto indices_for = [&](int voxels, const detail::Axes& shape) {
            failure = locked([&] {
              indices = d.view(allocate(voxels, std::vector<int>(shape.begin(), shape.end())));
            });
            if (failure) named.fail("there is no room for the voxels");
            return static_cast<std::int32_t*>(indices.plain.data);
          };
          detail::find_voxels<typename X::value_type, typename X::device_type>(
              named.operation(), x,
              detail::read_voxel_settings(named.operation(),
                                          [&](const std::string& name) { return words[name]; }),
              {named.borrow<std::int64_t, 1>("the rows", x.device(), rows).data(),
               named.borrow<std::int32_t, 1>("the rows", x.device(), counted).data()},
              indices_for);
        });
        return failure ? SPVOX_OK : status;
      },
      d.view(points), d.view(point_rows), d.view(members));
  if (failure) std::rethrow_exception(failure);
}

spvox_status find_corners(const spvox_device* device, const spvox_tensor* points,
                          const std::vector<int>& stride, const spvox_tensor* cells,
                          const spvox_tensor* weights) {
  const Call call("interpolate");
  return on_points(call, device, points, [&]<class X>(const X& x) {
    const auto axes = call.axes(stride.data(), static_cast<int>(stride.size()));
    const auto shares = call.borrow<double, 2>("the weights", x.device(), weights);
    detail::run_each(x.device(),
                     detail::checked_rows(call.operation(), shares.size(), "corners of points"),
                     detail::FindCorners<typename X::value_type>{
                         {x.data(), 1 + axes.size()},
                         axes,
                         call.borrow<std::int32_t, 3>("the cells", x.device(), cells).data(),
                         shares.data()});
  });
}

/// `rows` and `weights` are `[points, corners]`.
spvox_status blend(const spvox_device* device, const spvox_tensor* input, const spvox_tensor* rows,
                   const spvox_tensor* weights, bool to_cells, const spvox_tensor* output) {
  const Call call("interpolate");
  return call.on_device<2>(device, input, [&]<class X>(const X& x) {
    const detail::RowOperands operands(call.operation(), x);
    const auto found = call.borrow<const std::int32_t, 2>("the rows", x.device(), rows);
    const detail::CornerRows corners{
        std::countr_zero(static_cast<unsigned>(found.extent(1))), static_cast<int>(found.extent(0)),
        found.data(), call.borrow<const double, 2>("the weights", x.device(), weights).data()};
    detail::blend_corners(x.device(), corners, operands.input, to_cells,
                          call.borrow<typename X::value_type, 2>("the output", x.device(), output));
  });
}

}  // namespace

void bind_points(nb::class_<Device>& device) {
  using nb::handle;
  device.def("voxelize", voxelize);
  device.def("find_voxels", find_voxels);
  device.def("corners", [](const Device& d, handle points, const std::vector<int>& stride,
                           handle cells, handle weights) {
    call(find_corners, d, d.view(points), stride, d.view(cells), d.view(weights));
  });
  device.def("blend",
             [](const Device& d, handle x, handle rows, handle weights, bool to_cells, handle y) {
               call(blend, d, d.view(x), d.view(rows), d.view(weights), to_cells, d.view(y));
             });
  device.def("box_iou", [](const Device& d, handle a, handle b, int overlap, handle result) {
    call(spvox_box_iou, d, d.view(a), d.view(b), overlap, d.view(result));
  });
  device.def("nms", [](const Device& d, handle boxes, handle scores, float threshold, handle kept) {
    call(spvox_nms, d, d.view(boxes), d.view(scores), threshold, d.view(kept));
  });
}

}  // namespace spvox::python
