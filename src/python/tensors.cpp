// Reads PyTorch's tensors through their attributes.
#include <array>
#include <cstdint>
#include <string>

#include "binding.hpp"

namespace spvox::python {
namespace {

/// Python keeps them all alive.
struct Torch {
  nb::handle device = name("device");
  nb::handle dtype = name("dtype");
  nb::handle contiguous = name("contiguous");
  nb::handle data_ptr = name("data_ptr");
  nb::handle shape = name("shape");
  nb::handle plain_types = member("spvox._backend.operators", "PLAIN_TYPES");
  /// In the order of `spvox_type`.
  std::array<nb::handle, SPVOX_INT64 + 1> types{
      member("torch", "int32"),   member("torch", "float64"), member("torch", "float32"),
      member("torch", "float32"), member("torch", "float16"), member("torch", "bfloat16"),
      member("torch", "int64")};

  static nb::handle name(const char* text) { return PyUnicode_InternFromString(text); }
  static nb::handle member(const char* module, const char* key) {
    return nb::getattr(nb::module_::import_(module), key).release();
  }

  /// The interpreter's lock guards it. A static's own guard could deadlock with that.
  static const Torch& get() {
    static const Torch* known = nullptr;
    if (!known) known = new Torch;
    return *known;
  }
};

std::string shown(nb::handle object) { return nb::str(object).c_str(); }

/// None for a type that has no kernels.
std::optional<View> describe(const Torch& torch, nb::handle tensor) {
  const nb::object dtype = nb::getattr(tensor, torch.dtype);
  int type = 0;
  while (type < std::ssize(torch.types) && !dtype.is(torch.types[type])) ++type;
  if (type == std::ssize(torch.types)) return {};
  View view{{.data = nullptr, .type = type, .rank = 0, .shape = {}},
            tensor.attr(torch.contiguous)()};
  view.plain.data = PyLong_AsVoidPtr(view.owner.attr(torch.data_ptr)().ptr());
  const nb::object shape = nb::getattr(view.owner, torch.shape);
  view.plain.rank = static_cast<std::int32_t>(PyTuple_Size(shape.ptr()));
  for (int axis = 0; axis < view.plain.rank && axis < std::ssize(view.plain.shape); ++axis)
    view.plain.shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape.ptr(), axis));
  if (PyErr_Occurred()) nb::raise_python_error();
  return view;
}

}  // namespace

View Device::view(Maybe given, bool tf32) const {
  if (!given) return {};
  const Torch& torch = Torch::get();
  if (const nb::object own = nb::getattr(*given, torch.device); !own.equal(where)) {
    raise_error("DeviceMismatch", "spvox: the operands are on " + shown(where) + " and " +
                                      shown(own) + "; move one with .to(device)");
  }
  std::optional<View> view = describe(torch, *given);
  if (!view) {
    raise_error("InvalidArgument", "spvox: there are no kernels for " +
                                       shown(given->attr("dtype")) +
                                       "; convert the tensor with .float()");
  }
  if (tf32) view->plain.type = SPVOX_TF32;
  return *std::move(view);
}

std::optional<View> Device::plain_view(nb::handle given) const {
  if (given.is_none()) return View{};
  const Torch& torch = Torch::get();
  if (PySet_Contains(torch.plain_types.ptr(), given.type().ptr()) != 1) return {};
  if (!nb::getattr(given, torch.device).equal(where)) return {};
  try {
    auto view = describe(torch, given);
    return view && view->plain.data ? std::move(view) : std::nullopt;
  } catch (const nb::python_error& error) {  // it has no memory of its own
    if (!error.matches(PyExc_RuntimeError)) throw;
    return {};
  }
}

}  // namespace spvox::python
