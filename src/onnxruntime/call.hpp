// A node's attributes, and the tensors of one call, in the library's own types.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "abi.hpp"
#include "spvox/compiled.hpp"

namespace spvox::ort {

/// Calls a function that gives a status, and throws if that is a failure.
template <class Function, class... Arguments>
void require(const Api& api, Function function, Arguments... arguments) {
  if (Status* status = api(function, arguments...)) {
    const std::string message = api(error_message, status);
    api(release_status, status);
    detail::fail<Error>("onnxruntime", message);
  }
}

/// The result of a function that first gives the size of its text, with the closing zero.
template <class Function, class Owner>
std::string text_of(const Api& api, Function function, const Owner* owner, const char* name) {
  std::size_t size = 0;
  require(api, function, owner, name, nullptr, &size);
  std::string text(size, '\0');
  require(api, function, owner, name, text.data(), &size);
  text.pop_back();
  return text;
}

struct Attributes {
  const Api& api;
  const KernelInfo* info;

  [[nodiscard]] std::string text(const char* name) const {
    return text_of(api, text_attribute, info, name);
  }
  [[nodiscard]] std::int64_t integer(const char* name) const {
    std::int64_t value = 0;
    require(api, integer_attribute, info, name, &value);
    return value;
  }
  [[nodiscard]] float real(const char* name) const {
    float value = 0;
    require(api, real_attribute, info, name, &value);
    return value;
  }
};

template <class T>
inline constexpr Type type_of = std::is_same_v<T, float>          ? Type::float32
                                : std::is_same_v<T, Half>         ? Type::float16
                                : std::is_same_v<T, std::int32_t> ? Type::int32
                                                                  : Type::int64;

struct Call {
  const Api& api;
  KernelContext* context;
  std::string_view node;

  [[nodiscard]] Value* value(std::size_t position) const {
    Value* found = nullptr;
    require(api, get_input, context, position, &found);
    return found;
  }

  /// The runtime's own memory, which lies on `device`.
  template <class T, int Rank, class Device>
  [[nodiscard]] Tensor<T, Rank, Device> input(const Device& device, std::size_t position) const {
    TypeAndShape* described = nullptr;
    require(api, type_and_shape, value(position), &described);
    const std::shared_ptr<TypeAndShape> owner(
        described, [this](TypeAndShape* own) { api(release_type_and_shape, own); });
    Type type{};
    std::size_t rank = 0;
    require(api, element_type, described, &type);
    require(api, rank_of, described, &rank);
    if (type != type_of<std::remove_const_t<T>> || std::cmp_not_equal(rank, Rank)) {
      detail::fail(node, "input ", position, " must have ", Rank, " axes and ONNX's type ",
                   static_cast<int>(type_of<std::remove_const_t<T>>), ", got ", rank, " and ",
                   static_cast<int>(type), "; export the model again");
    }
    Shape<Rank> shape;
    require(api, extents_of, described, shape.data(), rank);
    return Tensor<T, Rank, Device>::borrow(device, shape, data_of<T>(value(position)));
  }

  template <class T>
  [[nodiscard]] T* output(std::size_t position, const std::vector<std::int64_t>& shape) const {
    Value* made = nullptr;
    require(api, get_output, context, position, shape.data(), shape.size(), &made);
    if (!made) detail::fail(node, "it lacks output ", position, "; export the model again");
    return data_of<T>(made);
  }

  /// The extents of a grid, as an output on `device`.
  template <class Device>
  void output_shape(const Device& device, std::size_t position, const detail::Axes& shape) const {
    const std::vector<std::int64_t> extents(shape.begin(), shape.end());
    using detail::upload;
    upload(device, output<std::int64_t>(position, {shape.size()}), extents.data(),
           extents.size() * sizeof(std::int64_t));
  }

 private:
  template <class T>
  [[nodiscard]] T* data_of(Value* tensor) const {
    void* data = nullptr;
    require(api, tensor_data, tensor, &data);
    return static_cast<T*>(data);
  }
};

}  // namespace spvox::ort
