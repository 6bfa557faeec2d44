// What the bindings share. They call the C interface, and the operators behind it that C lacks.
//
// An operator is a method of `Device` that writes into tensors which Python has allocated. It reads
// PyTorch's tensors through their attributes, so the module does not link to PyTorch.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "../c/call.hpp"

namespace spvox::python {

namespace nb = nanobind;
using c::Call;

/// Raises the exception of `spvox._errors` that fits, or the allocator's own.
void check(spvox_status status);

[[noreturn]] void raise_error(const char* kind, const std::string& message);

inline void* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// While Python exits, it ends a daemon thread that asks for its lock by unwinding that thread,
/// which would abort the process here. The thread sleeps instead, as it does from Python 3.14 on.
template <class Body>
void or_sleep(const Body& body) noexcept {
  try {
    body();
  } catch (...) {
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

/// Calls `body`, which must not throw, without the interpreter's lock.
template <class Body>
void unlocked(const Body& body) noexcept {
  PyThreadState* state = PyEval_SaveThread();
  body();
  or_sleep([&] { PyEval_RestoreThread(state); });
}

/// Calls `body` with that lock, from any thread. Gives what it threw, which cannot pass through C.
template <class Body>
std::exception_ptr locked(const Body& body) noexcept {
  std::exception_ptr failure;
  or_sleep([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      body();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    PyGILState_Release(state);
  });
  return failure;
}

/// Calls a function that returns a status, without the interpreter's lock.
template <class Function, class... Arguments>
void call(Function function, const Arguments&... arguments) {
  spvox_status status = SPVOX_OK;
  unlocked([&] { status = function(arguments...); });
  check(status);
}

/// The same for code that throws.
template <class Body>
void run(const Body& body) {
  call(Call::run<Body>, body);
}

/// A thread that holds one of the library's locks may be waiting for the interpreter's.
struct DeleteUnlocked {
  template <class T>
  void operator()(T* object) const {
    unlocked([&] { delete object; });
  }
};

/// A handle of the C interface.
template <class Handle>
struct Owned : std::unique_ptr<Handle, DeleteUnlocked> {
  /// What `create(arguments..., &handle)` makes.
  template <class Create, class... Arguments>
  explicit Owned(Create create, const Arguments&... arguments) {
    Handle* made = nullptr;
    call(create, arguments..., &made);
    this->reset(made);
  }

  operator Handle*() const { return this->get(); }
};

using Cells = Owned<spvox_coordinates>;
using Pairs = Owned<spvox_pairs>;

/// A weight that a forward pass has packed for its backward pass, if it has.
struct Turned : std::unique_ptr<detail::Filter, DeleteUnlocked> {};

/// A tensor as the C interface takes it. `None` is null.
struct View {
  spvox_tensor plain{};
  nb::object owner;

  operator const spvox_tensor*() const { return owner.is_valid() ? &plain : nullptr; }
};

/// An allocator on PyTorch's memory. python/spvox/_backend/memory.py describes the arguments.
spvox_allocator torch_allocator(const std::vector<std::uintptr_t>& functions, int device_type,
                                int device_index, const nb::callable& explain);

/// Raises PyTorch's own error, if that allocator has just failed.
void explain_failed_allocation();

/// A GPU and one of its streams, or the CPU and a number of threads.
struct Device {
  Owned<spvox_device> handle;
  nb::object where;  // a torch.device
  /// For the indices on a GPU. Its streams share one.
  std::shared_ptr<spvox_watch> watch{};

  /// The GPU whose stream was current when this thread last looked.
  static thread_local const Device* current;

  operator const spvox_device*() const { return handle.get(); }

  /// One that is not contiguous is copied.
  [[nodiscard]] View view(std::optional<nb::handle> given, bool tf32 = false) const;

  /// The same for a plain tensor on this device, and none for anything else. It raises no error.
  [[nodiscard]] std::optional<View> plain_view(nb::handle given) const;

  /// A capture has a stream of its own, and takes the pairs of any other.
  [[nodiscard]] spvox_pairs adopt(const Pairs& pairs) const { return {pairs->held, handle->held}; }

  /// A GPU only queues the comparison, and leaves a difference in its watch. Call it unlocked.
  spvox_status compare(const spvox_tensor* indices, const spvox_tensor* copy, bool* same) const;
};

/// A tensor that may be `None`.
using Maybe = std::optional<nb::handle>;

void bind_device(nb::module_& module, nb::class_<Device>& device);
void bind_cells(nb::module_& module, nb::class_<Device>& device);
void bind_windows(nb::class_<Device>& device);
void bind_layers(nb::module_& module, nb::class_<Device>& device);
void bind_rows(nb::class_<Device>& device);
void bind_points(nb::class_<Device>& device);
void bind_calibration(nb::module_& module);
void bind_clouds(nb::module_& module);
void bind_network(nb::module_& module);
void bind_programs(nb::module_& module);

}  // namespace spvox::python
