// Devices, the watch on their indices, and errors.
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "binding.hpp"

namespace spvox::python {
namespace {

Device open_device(const nb::object& where, std::optional<int> gpu,
                   std::uintptr_t stream_or_threads, const std::vector<std::uintptr_t>& functions,
                   int device_type, const nb::callable& explain) {
  using Handle = Owned<spvox_device>;
  const auto allocator = torch_allocator(functions, device_type, gpu.value_or(-1), explain);
  if (!gpu)
    return {Handle(spvox_cpu_create, static_cast<int>(stream_or_threads), &allocator), where};
  Device device{Handle(spvox_cuda_create, *gpu, pointer_to(stream_or_threads), &allocator), where};
  device.watch.reset(Owned<spvox_watch>(spvox_watch_create, device).release());
  return device;
}

}  // namespace

thread_local const Device* Device::current = nullptr;

void raise_error(const char* kind, const std::string& message) {
  const nb::object type = nb::module_::import_("spvox._errors").attr(kind);
  const auto words = nb::bytes(message.c_str()).attr("decode")("utf-8", "replace");
  PyErr_SetObject(type.ptr(), words.ptr());
  nb::raise_python_error();
}

void check(spvox_status status) {
  if (status == SPVOX_OK) return;
  const std::string message = spvox_last_error();
  if (status == SPVOX_OUT_OF_MEMORY) explain_failed_allocation();
  constexpr std::array kinds{"Error",       "InvalidArgument", "DeviceMismatch",
                             "OutOfMemory", "CapacityError",   "FileError"};
  raise_error(kinds.at(status - 1), message);
}

spvox_status Device::compare(const spvox_tensor* indices, const spvox_tensor* copy,
                             bool* same) const {
  std::uint32_t row = detail::FirstFault::none;
  spvox_watch own{{std::shared_ptr<void>(), &row}};
  const spvox_status status = spvox_watch_compare(watch ? watch.get() : &own, *this, indices, copy);
  *same = row == detail::FirstFault::none;
  return status;
}

void bind_device(nb::module_& module, nb::class_<Device>& device) {
  module.def("open_device", open_device);
  device.def("on_stream", [](const Device& d, std::uintptr_t stream) {
    return Device{Owned<spvox_device>(spvox_cuda_on_stream, d, pointer_to(stream)), d.where,
                  d.watch};
  });
  device.def("is_capturing", [](const Device& d) { return spvox_device_is_capturing(d) != 0; });
  device.def("set_tuning",
             [](const Device& d, bool on) { check(spvox_device_set_tuning(d, on ? 1 : 0)); });
  device.def("changed_row", [](const Device& d, bool is_current) {
    if (is_current) Device::current = &d;
    return spvox_watch_take(d.watch.get());
  });
  device.def("seem_equal", [](const Device& d, nb::handle indices, nb::handle copy) {
    bool same = true;
    call(std::mem_fn(&Device::compare), &d, d.view(indices), d.view(copy), &same);
    return same;
  });
}

}  // namespace spvox::python
