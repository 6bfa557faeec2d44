// Devices on PyTorch's memory, the views of its tensors, and errors.
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

#include "binding.hpp"

namespace spvox::python {
namespace {

/// It waits here until the call has failed. The interpreter's lock guards it.
std::exception_ptr allocator_error;

void* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Python's functions from a size to an address, and from that to nothing.
struct Memory {
  nb::callable take;
  nb::callable give_back;

  static void allocate(void** memory, std::size_t bytes, void* self) {
    std::exception_ptr failure = locked([&] {
      *memory = pointer_to(nb::cast<std::uintptr_t>(static_cast<Memory*>(self)->take(bytes)));
    });
    if (failure) locked([&] { allocator_error = std::move(failure); });
  }

  static void deallocate(void* memory, void* self) {
    locked([&] {
      const nb::error_scope unwinding;
      static_cast<Memory*>(self)->give_back(reinterpret_cast<std::uintptr_t>(memory));
    });
  }
};

[[noreturn]] void raise_error(const char* kind, const std::string& message) {
  const nb::object type = nb::module_::import_("spvox._errors").attr(kind);
  const auto words = nb::bytes(message.c_str()).attr("decode")("utf-8", "replace");
  PyErr_SetObject(type.ptr(), words.ptr());
  nb::raise_python_error();
}

std::string shown(nb::handle object) { return nb::str(object).c_str(); }

spvox_type type_of(nb::handle dtype) {
  // In the order of `spvox_type`. PyTorch keeps them alive.
  static std::array<nb::handle, SPVOX_INT64 + 1> types;
  constexpr std::array names{"int32",   "float64",  "float32", "float32",
                             "float16", "bfloat16", "int64"};
  for (int type = 0; type < std::ssize(types); ++type) {
    if (!types[type].is_valid())
      types[type] = nb::getattr(nb::module_::import_("torch"), names[type]);
    if (dtype.is(types[type])) return static_cast<spvox_type>(type);
  }
  raise_error("InvalidArgument", "spvox: there are no kernels for " + shown(dtype) +
                                     "; convert the tensor with .float()");
}

/// What was made on it calls its allocator at any later time, so that is never freed.
Device open_device(const nb::object& where, std::optional<int> gpu,
                   std::uintptr_t stream_or_threads, const nb::callable& take,
                   const nb::callable& give_back) {
  const spvox_allocator allocator{Memory::allocate, Memory::deallocate,
                                  new Memory{take, give_back}};
  using Handle = Owned<spvox_device>;
  return {gpu ? Handle(spvox_cuda_create, *gpu, pointer_to(stream_or_threads), &allocator)
              : Handle(spvox_cpu_create, static_cast<int>(stream_or_threads), &allocator),
          where};
}

}  // namespace

void check(spvox_status status) {
  if (status == SPVOX_OK) return;
  if (status == SPVOX_OUT_OF_MEMORY && allocator_error)
    std::rethrow_exception(std::exchange(allocator_error, nullptr));
  constexpr std::array kinds{"Error",       "InvalidArgument", "DeviceMismatch",
                             "OutOfMemory", "Error",           "FileError"};
  raise_error(kinds.at(status - 1), spvox_last_error());
}

View Device::view(Maybe given, bool tf32) const {
  if (!given) return {};
  if (const nb::object own = given->attr("device"); !own.equal(where)) {
    raise_error("DeviceMismatch", "spvox: the operands are on " + shown(where) + " and " +
                                      shown(own) + "; move one with .to(device)");
  }
  View view{{.data = nullptr, .type = type_of(given->attr("dtype")), .rank = 0, .shape = {}},
            given->attr("contiguous")()};
  if (tf32) view.plain.type = SPVOX_TF32;
  view.plain.data = pointer_to(nb::cast<std::uintptr_t>(view.owner.attr("data_ptr")()));
  for (const nb::handle extent : nb::cast<nb::tuple>(view.owner.attr("shape"))) {
    if (view.plain.rank < std::ssize(view.plain.shape))
      view.plain.shape[view.plain.rank] = nb::cast<std::int64_t>(extent);
    ++view.plain.rank;
  }
  return view;
}

void bind_device(nb::module_& module, nb::class_<Device>& device) {
  using Watch = Owned<spvox_watch>;
  module.def("open_device", open_device);
  nb::class_<Watch>(module, "Watch").def("take", [](const Watch& w) {
    return spvox_watch_take(w);
  });
  device.def("on_stream", [](const Device& d, std::uintptr_t stream) {
    return Device{Owned<spvox_device>(spvox_cuda_on_stream, d, pointer_to(stream)), d.where};
  });
  device.def("is_capturing", [](const Device& d) { return spvox_device_is_capturing(d) != 0; });
  device.def("watch", [](const Device& d) { return Watch(spvox_watch_create, d); });
  device.def("compare", [](const Device& d, const Watch& w, nb::handle indices, nb::handle copy) {
    call(spvox_watch_compare, w, d, d.view(indices), d.view(copy));
  });
}

}  // namespace spvox::python
