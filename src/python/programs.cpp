// `Network` on PyTorch's tensors, streams and memory, for `optimize_for_inference`.
#include <nanobind/stl/map.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "../c/multiply.hpp"
#include "binding.hpp"
#include "kept_faults.hpp"
#include "spvox/detail/graph/load_program.hpp"
#include "spvox/detail/graph/pass.hpp"

namespace spvox::python {
namespace {

constexpr std::string_view optimized = "optimize_for_inference";

/// With `indices`, the pass makes its own cells and does not wait. They lie on the grid of `cells`
/// if those are given too.
struct Batch {
  const spvox_device* device;
  View features;
  const spvox_coordinates* cells;
  View indices;
  View count;
  std::vector<int> grid;
};

struct Output {
  std::vector<std::int64_t> shape;
  std::vector<int> grid;  // empty unless it is sparse
  /// Takes memory for the values, and maybe for the indices and their count.
  std::function<void(void*, void*, void*)> deliver;
};

struct Program {
  using Outputs = std::vector<Output>;

  std::function<Outputs(const Batch&)> run;
  std::shared_ptr<KeptFaults> faults;
};

template <class On>
detail::Cells<On> input_cells(const On& on, const Batch& batch, KeptFaults& faults,
                              std::vector<KeptFaults::Watched>& watched) {
  const auto* known = batch.cells ? &std::get<detail::Cells<On>>(batch.cells->held) : nullptr;
  if (!batch.indices.owner.is_valid()) return *known;
  const Call call(optimized);
  const detail::Grid grid =
      known ? (*known)->grid
            : detail::Grid::checked(
                  optimized, batch.grid.at(0),
                  call.axes(&batch.grid.at(1), static_cast<int>(batch.grid.size()) - 1));
  const auto indices = call.borrow<const std::int32_t, 2>("indices", on, batch.indices);
  if (indices.extent(0) != batch.features.plain.shape[0]) {
    call.fail("the features have ", batch.features.plain.shape[0], " rows but the indices ",
              indices.extent(0), "; give them a row for each");
  }
  const auto count = call.borrow_if_given<const std::int32_t, 1>("voxel_num", on, batch.count);
  if (count) detail::check_count(optimized, "the indices are", on, *count);
  auto found =
      detail::cells_without_wait(optimized, indices, grid, count ? count->data() : nullptr);
  faults.watch_input(watched, grid, found.report, count ? count->data() : nullptr,
                     found.cells.rows.capacity);
  return {detail::share(std::move(found.cells))};
}

template <class T, class On>
Output output_of(const On& on, const NetworkTensor<T, On>& y,
                 const std::optional<detail::Cells<On>>& cells) {
  Output output{y.shape(), {}, {}};
  if (y.dimensions() > 0) {
    const detail::Grid& grid = cells.value()->grid;
    output.grid = {grid.batch_size};
    output.grid.insert(output.grid.end(), grid.shape.begin(), grid.shape.end());
  }
  output.deliver = [on, cells, values = y.values(), channels = y.shape().back()](
                       void* target, void* indices, void* count) {
    const auto copy = [&](void* to, const auto& from) {
      if (from.size() > 0) copy_bytes(on, to, on, from.data(), from.size() * sizeof *from.data());
    };
    if (!cells || !cells->rows().device_count) {
      copy(target, values);
      if (indices) copy(indices, cells.value().indices());
      return;
    }
    const detail::PadRows job{cells->rows(),
                              static_cast<int>(channels * sizeof(T) / sizeof(std::uint16_t)),
                              reinterpret_cast<const std::uint16_t*>(values.data()),
                              static_cast<std::uint16_t*>(target),
                              cells->index_matrix(),
                              static_cast<std::int32_t*>(indices),
                              static_cast<std::int32_t*>(count)};
    detail::run_each(on, job.calls(), job);
  };
  return output;
}

template <class T, class On>
Program::Outputs run_batch(const detail::LoadedProgram<T, On>& loaded, KeptFaults& faults,
                           const Batch& batch) {
  const On& on = std::get<On>(batch.device->held);
  spvox_tensor given = batch.features.plain;
  given.type = c::type_code<T>();
  const auto x = c::rounded(Call(optimized).borrow<const T, 2>("features", on, &given));
  std::vector<KeptFaults::Watched> watched;
  const detail::Cells<On> cells = input_cells(on, batch, faults, watched);
  const auto features = Tensor<T, 2, On>::borrow(on, x.shape(), const_cast<T*>(x.data()));

  detail::Pass<T, On> pass(loaded, features, cells, {});
  const detail::Program& program = loaded.program;
  std::vector<bool> seen(program.cells.size());
  for (const detail::Step& step : program.steps) {
    pass.run(step);
    const int number = program.values[step.output].cells;
    const auto& own = pass.cells_of(step.output);
    if (own && loaded.capacities[number] && !seen[number])
      faults.watch_capacity(watched, number, (*own)->rows);
    seen[number] = seen[number] || own;
    pass.free_after(step);
  }
  faults.keep(on, watched);

  Program::Outputs outputs;
  outputs.reserve(program.outputs.size());
  for (const auto& [name, value] : program.outputs)
    outputs.push_back(output_of(on, pass.tensor(value), pass.cells_of(value)));
  return outputs;
}

/// `like` has the type of the features. With `capacities`, every node that finds rows has one.
Program load(const Device& device, const detail::OnnxModel& model, nb::handle like, bool tf32,
             bool int8, const std::optional<std::map<std::string, int>>& capacities) {
  NetworkOptions options{.any_shape = true, .bounded = capacities.has_value(), .int8 = int8};
  if (capacities) options.capacities = *capacities;
  const std::int32_t type = device.view(like, tf32).plain.type;
  Program program;
  const auto load_on = [&](const auto& on) {
    Call(optimized).with_feature_type(on, "features", type, [&]<class T>(T) {
      if constexpr (!std::is_same_v<T, double>) {
        const auto loaded =
            detail::load_program<T>(on, {optimized, {}, "the model"}, model, options);
        const auto faults = std::make_shared<KeptFaults>(on, loaded->program, loaded->capacities);
        program = {[=](const Batch& batch) { return run_batch(*loaded, *faults, batch); }, faults};
      }
    });
  };
  call([&] { return Call(optimized).visit(device.handle.get(), load_on); });
  return program;
}

using HeldProgram = std::unique_ptr<Program, DeleteUnlocked>;

/// For each output: its values, and if they are `wanted` its grid, its indices and their count.
nb::list run_program(const HeldProgram& program, const Device& device, nb::handle x,
                     std::optional<const Cells*> cells, Maybe indices, Maybe count,
                     const std::vector<int>& grid, const std::vector<bool>& wanted) {
  const Batch batch{device,
                    device.view(x),
                    cells ? (*cells)->get() : nullptr,
                    device.view(indices),
                    device.view(count),
                    grid};
  const std::unique_ptr<Program::Outputs, DeleteUnlocked> outputs(new Program::Outputs);
  run([&] { *outputs = program->run(batch); });

  nb::list results;
  std::vector<View> targets;
  const auto add = [&](const std::vector<std::int64_t>& shape, bool integers) -> nb::object {
    const nb::object make = x.attr("new_empty");
    const nb::object tensor =
        integers ? make(shape, nb::arg("dtype") = nb::module_::import_("torch").attr("int32"))
                 : make(shape);
    return targets.emplace_back(device.view(tensor)).owner;
  };
  const auto skip = [&] {
    targets.emplace_back();
    return nb::none();
  };
  for (std::size_t i = 0; i < outputs->size(); ++i) {
    const Output& y = (*outputs)[i];
    const nb::object values = add(y.shape, false);
    const nb::object places = wanted.at(i) ? add({y.shape[0], std::ssize(y.grid)}, true) : skip();
    const nb::object rows = wanted[i] && indices ? add({1}, true) : skip();
    results.append(nb::make_tuple(values, y.grid, places, rows));
  }
  run([&] {
    for (const View* next = targets.data(); const Output& y : *outputs) {
      y.deliver(next[0].plain.data, next[1].plain.data, next[2].plain.data);
      next += 3;
    }
  });
  return results;
}

}  // namespace

void bind_programs(nb::module_& module) {
  struct Held : HeldProgram {};
  nb::class_<Held> program(module, "Program");
  program.def(
      nb::new_([](const Device& device, const detail::OnnxModel& model, nb::handle like, bool tf32,
                  bool int8, const std::optional<std::map<std::string, int>>& capacities) {
        return Held{HeldProgram(new Program(load(device, model, like, tf32, int8, capacities)))};
      }));
  program.def("run", [](const Held& self, const Device& device, nb::handle x,
                        std::optional<const Cells*> cells, Maybe indices, Maybe count,
                        const std::vector<int>& grid, const std::vector<bool>& wanted) {
    return run_program(self, device, x, cells, indices, count, grid, wanted);
  });
  program.def("report", [](const Held& self, std::optional<const Device*> waited) {
    run([&] {
      if (waited) std::visit([](const auto& on) { on.synchronize(); }, (*waited)->handle->held);
      self->faults->raise_first();
    });
  });
}

}  // namespace spvox::python
