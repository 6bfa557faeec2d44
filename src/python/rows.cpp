// Operators on rows that a number puts into groups, such as samples or cells. -1 is no group.
#include <cstdint>

#include "binding.hpp"

namespace spvox::python {
namespace {

/// The status of `body(x, the group of each of its rows)`.
template <class Body>
spvox_status on_groups(const Call& call, const spvox_device* device, const spvox_tensor* input,
                       const spvox_tensor* groups, const Body& body) {
  return call.on_device<2>(device, input, [&](const auto& x) {
    const auto numbers = call.borrow<const std::int32_t, 1>("the rows", x.device(), groups);
    if (numbers.size() != x.extent(0))
      call.fail("there are ", numbers.size(), " targets for ", x.extent(0), " rows");
    detail::checked_channels(call.operation(), "channels", x.extent(1));
    body(x, numbers.data());
  });
}

/// With the `gradient` of the groups, `output` gets that of the input.
spvox_status pool_rows(const spvox_device* device, const spvox_tensor* input,
                       const spvox_tensor* groups, int code, const spvox_tensor* gradient,
                       const spvox_tensor* output) {
  const Call call("pool_rows");
  return on_groups(call, device, input, groups, [&]<class X>(const X& x, const auto* numbers) {
    using T = typename X::value_type;
    const Reduction reduction = call.choice("reduction", code, Reduction::sum);
    const auto y = call.borrow<T, 2>("the output", x.device(), output);
    if (!gradient) return detail::pool_by_index(call.operation(), x, numbers, reduction, y);
    detail::RowOperands operands(call.operation(), x);
    const auto dy = call.borrow<const T, 2>("the gradient", x.device(), gradient);
    const int count = detail::checked_rows(call.operation(), dy.extent(0), "groups");
    const auto values = detail::read_gradient(operands, dy, {count, x.extent(1)});
    detail::unpool_samples<T>(
        x.device(), detail::segments_of_indices(x.device(), numbers, operands.rows.capacity, count),
        operands.input, {{numbers, 1}, values}, reduction,
        operands.write("the output is", y, operands.shape()));
  });
}

/// With no weight and no bias. Each row has one of `count` groups. `gradient` is as above.
spvox_status normalize(const spvox_device* device, const spvox_tensor* input,
                       const spvox_tensor* groups, int count, double eps, const spvox_tensor* ones,
                       const spvox_tensor* zeros, const spvox_tensor* gradient,
                       const spvox_tensor* output) {
  const Call call("InstanceNorm");
  return on_groups(call, device, input, groups, [&]<class X>(const X& x, const auto* numbers) {
    using T = typename X::value_type;
    const auto& on = x.device();
    detail::RowOperands operands(call.operation(), x);
    const int channels = operands.input.pitch;
    const auto vector = [&](const spvox_tensor* values) {
      return operands.read_channels(
          "a parameter is", call.borrow<const Accumulator<T>, 1>("it", on, values), channels);
    };
    detail::SampleTerms<T> terms{operands.input, {}, {numbers, 1}, nullptr};
    if (const auto dy = call.borrow_if_given<const T, 2>("the gradient", on, gradient))
      terms.gradient = detail::read_gradient(operands, *dy, operands.shape());
    const detail::NormView<Accumulator<T>> norm{vector(ones), vector(zeros), eps};
    const auto y = call.borrow<T, 2>("the output", on, output);
    detail::normalize_groups<T>(
        on, detail::segments_of_indices(on, numbers, operands.rows.capacity, count), terms, norm,
        channels, {operands.write("the output is", y, operands.shape())});
  });
}

}  // namespace

void bind_rows(nb::class_<Device>& device) {
  using nb::handle;
  device.def("pool_rows",
             [](const Device& d, handle x, handle groups, int reduction, Maybe dy, handle y) {
               call(pool_rows, d, d.view(x), d.view(groups), reduction, d.view(dy), d.view(y));
             });
  device.def("normalize", [](const Device& d, handle x, handle groups, int count, double eps,
                             handle ones, handle zeros, Maybe dy, handle y) {
    call(normalize, d, d.view(x), d.view(groups), count, eps, d.view(ones), d.view(zeros),
         d.view(dy), d.view(y));
  });
}

}  // namespace spvox::python
