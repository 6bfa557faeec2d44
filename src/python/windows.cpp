// Convolution and pooling.
#include "binding.hpp"

namespace spvox::python {

void bind_windows(nb::class_<Device>& device) {
  using nb::handle;
  device.def("convolve", [](const Device& d, const Pairs& pairs, handle x, handle weight,
                            Maybe bias, int groups, bool tf32, handle y) {
    call(spvox_convolve, d.adopt(pairs), d.view(x, tf32), d.view(weight), d.view(bias), groups,
         d.view(y, tf32));
  });
  device.def("convolve_backward",
             [](const Device& d, const Pairs& pairs, handle x, handle weight, int groups, bool tf32,
                handle dy, Maybe dx, Maybe dw, Maybe db) {
               call(spvox_convolve_backward, d.adopt(pairs), d.view(x, tf32), d.view(weight),
                    groups, d.view(dy, tf32), d.view(dx, tf32), d.view(dw), d.view(db));
             });
  device.def("pool", [](const Device& d, const Pairs& pairs, handle x, int reduction, handle y) {
    call(spvox_pool, d.adopt(pairs), d.view(x), reduction, d.view(y));
  });
  device.def("pool_backward", [](const Device& d, const Pairs& pairs, handle x, int reduction,
                                 handle dy, handle dx) {
    call(spvox_pool_backward, d.adopt(pairs), d.view(x), reduction, d.view(dy), d.view(dx));
  });
  device.def("corner_pool", [](const Device& d, handle x, int side, handle y) {
    call(spvox_corner_pool, d, d.view(x), side, d.view(y));
  });
  device.def("corner_pool_backward", [](const Device& d, handle x, int side, handle dy, handle dx) {
    call(spvox_corner_pool_backward, d, d.view(x), side, d.view(dy), d.view(dx));
  });
}

}  // namespace spvox::python
