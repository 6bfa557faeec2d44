// Convolutions in a row, each with its norm and its activation, in one call.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <variant>

#include "../c/multiply.hpp"
#include "binding.hpp"

namespace spvox::python {
namespace {

/// python/spvox/_backend/chain.py describes its parts.
struct Layer {
  enum Vector : std::uint8_t { bias, norm_weight, norm_bias, mean, variance };

  const Pairs* pairs;
  View weight;
  int groups;
  std::array<View, variance + 1> vectors{};
  double eps = 0;
  std::optional<double> slope{};

  [[nodiscard]] int outputs() const { return static_cast<int>(weight.plain.shape[0]); }
  [[nodiscard]] std::int64_t inputs() const { return weight.plain.shape[weight.plain.rank - 1]; }
};

spvox_type sum_type(std::int32_t type) {
  return type == SPVOX_FLOAT64 ? SPVOX_FLOAT64 : SPVOX_FLOAT32;
}

/// None unless it takes `channels` of `type`.
std::optional<Layer> read_layer(const Device& device, nb::handle given, std::int32_t type,
                                std::int64_t channels) {
  const auto part = [&](int i) { return nb::handle(PyTuple_GetItem(given.ptr(), i)); };
  const auto read = [&](nb::handle tensor, View& target) {
    auto view = device.plain_view(tensor);
    if (!view) return false;
    target = *std::move(view);
    return tensor.is_none() || target.plain.type == type || target.plain.type == sum_type(type);
  };
  Layer layer{nb::cast<const Pairs*>(part(0)), {}, nb::cast<int>(part(3))};
  if (!read(part(1), layer.weight) || layer.weight.plain.rank < 3) return {};
  if (layer.weight.plain.rank > 2 + detail::max_dimensions) return {};
  if (layer.inputs() * layer.groups != channels || !read(part(2), layer.vectors[0])) return {};
  if (const nb::handle norm = part(4); !norm.is_none()) {
    for (int i = 0; i < Layer::variance; ++i) {
      if (!read(PyTuple_GetItem(norm.ptr(), i), layer.vectors[1 + i])) return {};
    }
    layer.eps = nb::cast<double>(nb::handle(PyTuple_GetItem(norm.ptr(), Layer::variance)));
  }
  for (const spvox_tensor* vector : layer.vectors) {
    if (vector && (vector->rank != 1 || vector->shape[0] != layer.outputs())) return {};
  }
  if (!part(5).is_none()) layer.slope = nb::cast<double>(part(5));
  return layer;
}

/// An epilogue takes a bias as it is only in the type of its sums.
bool needs_folding(const Layer& layer, std::int32_t type) {
  const spvox_tensor* bias = layer.vectors[Layer::bias];
  return layer.vectors[Layer::mean].owner.is_valid() || (bias && bias->type != sum_type(type));
}

struct Folded {
  detail::Buffer<void> memory;
  std::vector<std::array<spvox_tensor, 2>> norms;  // of each layer: its scale and its shift
};

template <class T, class On>
Folded fold(const On& on, std::span<const Layer> layers, std::int32_t type) {
  using Job = detail::FoldNorms<T>;
  using Sum = typename Job::Sum;
  const auto room = [](const Layer& layer) { return detail::round_up(layer.outputs(), 4); };
  std::int64_t total = 0;
  for (const Layer& layer : layers) total += needs_folding(layer, type) ? 2 * room(layer) : 0;
  if (total == 0) return {};

  Folded folded{detail::allocate<Sum>(on, total), {}};
  folded.norms.resize(layers.size());
  auto* next = static_cast<Sum*>(folded.memory.get());
  Job job;
  int count = 0;
  const auto flush = [&] { detail::run_each(on, std::exchange(count, 0) * job.widest, job); };
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    if (!needs_folding(layer, type)) continue;
    const auto values = [&](Layer::Vector which) {
      const spvox_tensor& given = layer.vectors[which].plain;
      return detail::ChannelValues<T>{given.data, given.type != sum_type(type)};
    };
    for (spvox_tensor& part : folded.norms[i])
      part = {std::exchange(next, next + room(layer)), sum_type(type), 1, {layer.outputs()}};
    job.widest = std::max(job.widest, layer.outputs());
    job.layers[count++] = {layer.outputs(),
                           layer.eps,
                           values(Layer::bias),
                           values(Layer::norm_weight),
                           values(Layer::norm_bias),
                           values(Layer::mean),
                           values(Layer::variance),
                           static_cast<Sum*>(folded.norms[i][0].data),
                           static_cast<Sum*>(folded.norms[i][1].data)};
    if (count == Job::most) flush();
  }
  flush();
  return folded;
}

struct Chain {
  const Device& device;
  std::vector<Layer> layers;
  View input;
  View indices;
  View output;
  bool tf32;
  detail::Filter* turned;
  bool ran = false;

  template <class On>
  spvox_status run(const On& on) {
    const auto& first = std::get<detail::Pairs<On>>((*layers[0].pairs)->held);
    const auto cells = first.given_input();
    if (cells.rows().capacity != input.plain.shape[0]) return SPVOX_OK;
    if (indices.owner.is_valid()) {
      const auto& own = cells.indices();
      const spvox_tensor copy{
          const_cast<std::int32_t*>(own.data()), SPVOX_INT32, 2, {own.extent(0), own.extent(1)}};
      if (indices.plain.rank != 2 || !std::ranges::equal(c::shape_of(indices.plain), own.shape()))
        return SPVOX_OK;
      bool same = true;
      const spvox_status status = device.compare(indices, &copy, &same);
      if (status != SPVOX_OK || !same) return status;
    }
    ran = true;
    Folded folded;
    std::size_t element = 0;
    Call("convolve").with_feature_type(on, "the input", input.plain.type, [&]<class T>(T) {
      folded = fold<T>(on, layers, input.plain.type);
      element = sizeof(T);
    });

    spvox_tensor x = input.plain;
    detail::Buffer<void> rows;  // those of `x`, unless it is the input
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const spvox_pairs pairs = device.adopt(*layers[i].pairs);
      spvox_tensor y = output.plain;
      detail::Buffer<void> next;
      if (i + 1 < layers.size()) {
        y.shape[0] = std::get<detail::Pairs<On>>(pairs.held).given_output().rows().capacity;
        y.shape[1] = layers[i].outputs();
        next = detail::allocate_elements(on, y.shape[0] * y.shape[1], element);
        y.data = next.get();
      }
      const spvox_status status =
          convolve(layers[i], pairs, x, y, folded.memory ? &folded.norms[i] : nullptr);
      if (status != SPVOX_OK) return status;
      x = y;
      rows = std::move(next);
    }
    return SPVOX_OK;
  }

  [[nodiscard]] spvox_status convolve(const Layer& layer, const spvox_pairs& pairs, spvox_tensor x,
                                      spvox_tensor y,
                                      const std::array<spvox_tensor, 2>* norm) const {
    spvox_steps steps{};
    if (norm && norm->front().data) {
      steps.scale = &norm->front();
      steps.shift = &norm->back();
    } else {
      steps.bias = layer.vectors[Layer::bias];
    }
    if (layer.slope) {
      steps.activation = *layer.slope == 0 ? SPVOX_RELU : SPVOX_LEAKY_RELU;
      steps.negative_slope = *layer.slope;
    }
    const bool depthwise = layer.inputs() * layer.outputs() == layer.groups;
    if (tf32 && !depthwise) x.type = y.type = SPVOX_TF32;
    return c::convolve_given(&pairs, &x, layer.weight, layer.groups, steps, &y, turned);
  }
};

/// False, and no work, unless all operands are plain and fit, and `indices` are still the input's.
bool run_chain(const Device& device, nb::handle x, nb::handle indices, const nb::list& layers,
               bool tf32, nb::handle y, std::optional<Turned*> turned) {
  auto input = device.plain_view(x);
  auto given_indices = device.plain_view(indices);
  auto output = device.plain_view(y);
  if (!input || !given_indices || !output || input->plain.rank != 2) return false;
  const std::int32_t type = input->plain.type;
  if (type == SPVOX_INT32 || type == SPVOX_INT64) return false;
  Chain chain{device,
              {},
              *std::move(input),
              *std::move(given_indices),
              *std::move(output),
              tf32,
              turned ? (*turned)->get() : nullptr};
  chain.layers.reserve(layers.size());
  for (std::int64_t channels = chain.input.plain.shape[1]; const nb::handle given : layers) {
    auto layer = read_layer(device, given, type, channels);
    if (!layer) return false;
    channels = chain.layers.emplace_back(*std::move(layer)).outputs();
  }
  call([&] {
    spvox_status own = SPVOX_OK;
    const spvox_status thrown =
        Call("convolve").visit(device.handle.get(), [&](const auto& on) { own = chain.run(on); });
    return thrown == SPVOX_OK ? own : thrown;
  });
  return chain.ran;
}

}  // namespace

void bind_layers(nb::module_& module, nb::class_<Device>& device) {
  nb::class_<Turned>(module, "Turned").def("__init__", [](Turned* self) {
    (new (self) Turned)->reset(new detail::Filter{});
  });
  device.def("run_chain", run_chain, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
}

}  // namespace spvox::python
