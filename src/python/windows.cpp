// Convolution and pooling.
#include "../c/multiply.hpp"
#include "binding.hpp"

namespace spvox::python {

void bind_windows(nb::class_<Device>& device) {
  using nb::handle;
  device.def("convolve", [](const Device& d, const Pairs& pairs, handle x, handle weight,
                            Maybe bias, int groups, bool tf32, handle y) {
    const spvox_pairs own = d.adopt(pairs);
    call(spvox_convolve, &own, d.view(x, tf32), d.view(weight), d.view(bias), groups,
         d.view(y, tf32));
  });
  device.def("convolve_backward",
             [](const Device& d, const Pairs& pairs, handle x, handle weight, int groups, bool tf32,
                handle dy, Maybe dx, Maybe dw, Maybe db, std::optional<const Turned*> turned) {
               const spvox_pairs own = d.adopt(pairs);
               const View targets[] = {d.view(dx, tf32), d.view(dw), d.view(db)};
               call(c::convolve_given_backward, &own, d.view(x, tf32), d.view(weight), groups,
                    d.view(dy, tf32), spvox_gradients{targets[0], targets[1], targets[2]},
                    turned ? (*turned)->get() : nullptr);
             });
  device.def("pool", [](const Device& d, const Pairs& pairs, handle x, int reduction, handle y) {
    const spvox_pairs own = d.adopt(pairs);
    call(spvox_pool, &own, d.view(x), reduction, d.view(y));
  });
  device.def("pool_backward", [](const Device& d, const Pairs& pairs, handle x, int reduction,
                                 handle dy, handle dx) {
    const spvox_pairs own = d.adopt(pairs);
    call(spvox_pool_backward, &own, d.view(x), reduction, d.view(dy), d.view(dx));
  });
  device.def("corner_pool", [](const Device& d, handle x, int side, handle y) {
    call(spvox_corner_pool, d, d.view(x), side, d.view(y));
  });
  device.def("corner_pool_backward", [](const Device& d, handle x, int side, handle dy, handle dx) {
    call(spvox_corner_pool_backward, d, d.view(x), side, d.view(dy), d.view(dx));
  });
}

}  // namespace spvox::python
