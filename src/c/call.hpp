// One call through the C interface: its arguments become C++ values, and its exception a status.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <variant>

#include "handles.hpp"

namespace spvox::c {

/// Records the exception being handled for `spvox_last_error`.
spvox_status record_failure() noexcept;

template <class T>
constexpr spvox_type type_code() {
  if (std::is_same_v<T, double>) return SPVOX_FLOAT64;
  if (std::is_same_v<T, float>) return SPVOX_FLOAT32;
  if (std::is_same_v<T, Tf32>) return SPVOX_TF32;
  if (std::is_same_v<T, Half>) return SPVOX_FLOAT16;
  if (std::is_same_v<T, BFloat16>) return SPVOX_BFLOAT16;
  if (std::is_same_v<T, std::int64_t>) return SPVOX_INT64;
  return SPVOX_INT32;
}

/// The Python package multiplies in TF32 only on a GPU.
template <class Device>
inline constexpr bool has_tf32 = !std::is_same_v<Device, Cpu> SPVOX_BEYOND_PYTHON(|| true);

/// The extents of `tensor`, as far as it has room for them.
inline std::span<const std::int64_t> shape_of(const spvox_tensor& tensor) {
  constexpr int most = std::extent_v<decltype(tensor.shape)>;
  return std::span(tensor.shape).first(std::clamp(tensor.rank, 0, most));
}

/// Where the operators on some pairs run.
template <class Device>
const Device& device_for(const spvox_pairs& handle, const detail::Pairs<Device>& pairs) {
  return handle.runs_on ? std::get<Device>(*handle.runs_on) : pairs.input.device();
}

class Call {
 public:
  explicit Call(std::string_view operation) : operation_(operation) {}

  [[nodiscard]] std::string_view operation() const { return operation_; }

  /// The status of `body()`.
  template <class Body>
  static spvox_status run(const Body& body) noexcept {
    try {
      body();
      return SPVOX_OK;
    } catch (...) {
      return record_failure();
    }
  }

  /// The status of `body` on what `handle` holds.
  template <class Handle, class Body>
  spvox_status visit(const Handle* handle, const Body& body) const noexcept {
    return run([&] { std::visit(body, given("the handle", handle).held); });
  }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    detail::fail(operation_, parts...);
  }

  template <class T>
  T& given(std::string_view name, T* pointer) const {
    if (!pointer) fail(name, " must not be null");
    return *pointer;
  }

  /// `value` as one of the enumerators from 0 to `last`.
  template <class Enum>
  [[nodiscard]] Enum choice(std::string_view name, std::int32_t value, Enum last) const {
    const auto most = static_cast<std::int32_t>(last);
    if (value < 0 || value > most) fail(name, " must be 0 to ", most, ", got ", value);
    return static_cast<Enum>(value);
  }

  [[nodiscard]] detail::Axes axes(const std::int32_t* values, int dimensions) const {
    if (dimensions < 1 || dimensions > detail::max_dimensions)
      fail("a grid has 1 to ", detail::max_dimensions, " dimensions, got ", dimensions);
    return detail::Axes(std::span(values, dimensions));
  }

  /// For an inverse window, the strided one that it undoes.
  [[nodiscard]] detail::Window window(const spvox_window& sizes, int dimensions) const {
    using detail::ConvKind;
    const ConvKind kind = choice("the window's kind", sizes.kind, ConvKind::inverse);
    const detail::Window found{kind == ConvKind::inverse ? ConvKind::regular : kind,
                               axes(sizes.kernel_size, dimensions),
                               axes(sizes.stride, dimensions),
                               axes(sizes.padding, dimensions),
                               axes(sizes.dilation, dimensions),
                               axes(sizes.output_padding, dimensions)};
    return found.checked(operation_);
  }

  template <class T, int Rank, class Device>
  Tensor<T, Rank, Device> borrow(std::string_view name, const Device& device,
                                 const spvox_tensor* tensor) const {
    require(name, given(name, tensor), type_code<std::remove_const_t<T>>(), Rank);
    Shape<Rank> shape;
    std::copy_n(tensor->shape, Rank, shape.begin());
    return Tensor<T, Rank, Device>::borrow(device, shape, static_cast<T*>(tensor->data));
  }

  template <class T, int Rank, class Device>
  std::optional<Tensor<T, Rank, Device>> borrow_if_given(std::string_view name,
                                                         const Device& device,
                                                         const spvox_tensor* tensor) const {
    if (!tensor) return std::nullopt;
    return borrow<T, Rank>(name, device, tensor);
  }

  /// Copies `result` to `target`, which must have its shape.
  template <class T, int Rank, class Device>
  void deliver(std::string_view name, const Tensor<T, Rank, Device>& result,
               const spvox_tensor* target) const {
    const auto output = borrow<std::remove_const_t<T>, Rank>(name, result.device(), target);
    if (output.shape() != result.shape()) {
      fail(name, " must have the shape ", result.shape(), ", got ", output.shape());
    }
    output.copy_from(result);
  }

  /// Calls `body(T{})` with the feature type that `type` names.
  template <class Device, class Body>
  void with_feature_type(const Device& /*device*/, std::string_view name, std::int32_t type,
                         const Body& body) const {
    switch (type) {
      case SPVOX_FLOAT64: return body(double{});
      case SPVOX_FLOAT32: return body(float{});
      case SPVOX_FLOAT16: return body(Half{});
      case SPVOX_BFLOAT16: return body(BFloat16{});
      case SPVOX_TF32:
        if constexpr (has_tf32<Device>) return body(Tf32{});
        [[fallthrough]];
      default: fail(name, " must have a floating-point type, got ", type_name(type));
    }
  }

  /// Calls `body(x)`, where `x` is `input` in its feature type.
  template <int Rank, class Device, class Body>
  void with_input(const Device& device, const spvox_tensor* input, const Body& body) const {
    constexpr std::string_view name = "the input";
    with_feature_type(device, name, given(name, input).type,
                      [&]<class T>(T) { body(borrow<const T, Rank>(name, device, input)); });
  }

  /// Calls `body` with `tensor`, as floats or doubles.
  template <int Rank, class Device, class Body>
  void with_reals(std::string_view name, const Device& device, const spvox_tensor* tensor,
                  const Body& body) const {
    if (given(name, tensor).type == SPVOX_FLOAT64)
      return body(borrow<const double, Rank>(name, device, tensor));
    body(borrow<const float, Rank>(name, device, tensor));
  }

  /// The status of `with_input`, on what `device` holds.
  template <int Rank, class Body>
  spvox_status on_device(const spvox_device* device, const spvox_tensor* input,
                         const Body& body) const noexcept {
    return visit(device, [&](const auto& on) { with_input<Rank>(on, input, body); });
  }

  /// Those of an operator on `x` whose weight has `Rank` axes.
  template <int Rank, class X>
  [[nodiscard]] auto gradient_buffers(const X& x, const spvox_gradients& targets) const {
    using T = typename X::value_type;
    return detail::BuffersFor<X, Rank>{
        borrow_if_given<T, 2>("the input's gradient", x.device(), targets.input),
        borrow_if_given<Accumulator<T>, Rank>("the weight's gradient", x.device(), targets.weight),
        borrow_if_given<Accumulator<T>, 1>("the bias's gradient", x.device(), targets.bias)};
  }

 private:
  static std::string_view type_name(std::int32_t type) {
    constexpr std::array names{"int32",   "float64",  "float32", "tf32",
                               "float16", "bfloat16", "int64"};
    return type >= 0 && type < std::ssize(names) ? names.at(type) : "an unknown type";
  }

  void require(std::string_view name, const spvox_tensor& tensor, spvox_type type, int rank) const {
    if (tensor.type != type) {
      fail(name, " must be ", type_name(type), ", got ", type_name(tensor.type), "; convert it");
    }
    if (tensor.rank != rank) fail(name, " must have ", rank, " axes, got ", tensor.rank);
  }

  std::string_view operation_;
};

}  // namespace spvox::c
