// As much of ONNX Runtime's C interface as operators need. That interface only ever grows, so one
// binary serves every release from 1.16 on, and its build needs no file of ONNX Runtime.
// tests/programs/onnxruntime_abi.cpp checks the positions and values against that project's header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace spvox::ort {

inline constexpr std::uint32_t api_version = 16;

struct Status;
struct Value;
struct TypeAndShape;
struct MemoryInfo;
struct KernelInfo;
struct KernelContext;
struct SessionOptions;
struct Domain;
struct Operator;

// NOLINTBEGIN(performance-enum-size): they are C's enumerations
enum class Type : int { any = 0, float32 = 1, int32 = 6, int64 = 7, float16 = 10 };
enum class Arity : int { required = 0, variadic = 2 };
enum class Memory : int { host = -2, provider = 0 };
enum class Failure : int { other = 1, invalid_argument = 2 };
// NOLINTEND(performance-enum-size)

/// A function in `OrtApi`, which is a table of them.
template <std::size_t Position, class Signature>
struct Entry {
  static constexpr std::size_t position = Position;
  using Pointer = Signature*;
};

inline constexpr Entry<0, Status*(Failure, const char*)> create_status;
inline constexpr Entry<2, const char*(const Status*)> error_message;
inline constexpr Entry<26, Status*(const char*, Domain**)> create_domain;
inline constexpr Entry<27, Status*(Domain*, const Operator*)> add_operator;
inline constexpr Entry<28, Status*(SessionOptions*, Domain*)> add_domain;
inline constexpr Entry<51, Status*(Value*, void**)> tensor_data;
inline constexpr Entry<60, Status*(const TypeAndShape*, Type*)> element_type;
inline constexpr Entry<61, Status*(const TypeAndShape*, std::size_t*)> rank_of;
inline constexpr Entry<62, Status*(const TypeAndShape*, std::int64_t*, std::size_t)> extents_of;
inline constexpr Entry<65, Status*(const Value*, TypeAndShape**)> type_and_shape;
inline constexpr Entry<72, Status*(const MemoryInfo*, int*)> device_ordinal;
inline constexpr Entry<85, Status*(const KernelInfo*, const char*, float*)> real_attribute;
inline constexpr Entry<86, Status*(const KernelInfo*, const char*, std::int64_t*)>
    integer_attribute;
inline constexpr Entry<87, Status*(const KernelInfo*, const char*, char*, std::size_t*)>
    text_attribute;
inline constexpr Entry<90, Status*(const KernelContext*, std::size_t, Value**)> get_input;
inline constexpr Entry<91, Status*(KernelContext*, std::size_t, const std::int64_t*, std::size_t,
                                   Value**)>
    get_output;
inline constexpr Entry<93, void(Status*)> release_status;
inline constexpr Entry<99, void(TypeAndShape*)> release_type_and_shape;
inline constexpr Entry<193, Status*(const KernelContext*, void**)> compute_stream;
inline constexpr Entry<194, Status*(const Value*, const MemoryInfo**)> memory_info;
inline constexpr Entry<237, Status*(const SessionOptions*, const char*, int*)> has_setting;
inline constexpr Entry<238, Status*(const SessionOptions*, const char*, char*, std::size_t*)>
    get_setting;

struct Api {
  void (*functions[get_setting.position + 1])();

  template <class Function, class... Arguments>
  auto operator()(Function /*entry*/, Arguments... arguments) const {
    return reinterpret_cast<typename Function::Pointer>(functions[Function::position])(
        arguments...);
  }
};

struct ApiBase {
  const Api* (*api)(std::uint32_t version);
};

/// `OrtCustomOp`, as of `api_version`.
struct Operator {
  std::uint32_t version;
  void* unused_create;
  const char* (*name)(const Operator*);
  const char* (*provider)(const Operator*);
  Type (*input_type)(const Operator*, std::size_t);
  std::size_t (*input_count)(const Operator*);
  Type (*output_type)(const Operator*, std::size_t);
  std::size_t (*output_count)(const Operator*);
  void* unused_compute;
  void (*destroy)(void* kernel);
  Arity (*input_arity)(const Operator*, std::size_t);
  Arity (*output_arity)(const Operator*, std::size_t);
  Memory (*input_memory)(const Operator*, std::size_t);
  int (*least_variadic_inputs)(const Operator*);
  int (*variadic_inputs_are_alike)(const Operator*);
  int (*least_variadic_outputs)(const Operator*);
  int (*variadic_outputs_are_alike)(const Operator*);
  Status* (*create)(const Operator*, const Api*, const KernelInfo*, void** kernel);
  Status* (*compute)(void* kernel, KernelContext*);
};

}  // namespace spvox::ort
