// spvox._native. python/spvox/_native.pyi declares what it holds.
#include "binding.hpp"

NB_MODULE(_native, module) {  // NOLINT: nanobind's macro
  using namespace spvox::python;
  nb::set_leak_warnings(false);  // the package keeps its devices for good
  module.attr("version") = spvox_version();
  module.attr("cuda_architectures") = spvox_cuda_architectures();

  nb::class_<Device> device(module, "Device");
  bind_device(module, device);
  bind_cells(module, device);
  bind_windows(device);
  bind_layers(module, device);
  bind_rows(device);
  bind_points(device);
  bind_calibration(module);
  bind_clouds(module);
  bind_network(module);
  bind_programs(module);
}
