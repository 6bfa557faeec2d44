// Outputs and gradients against those that MinkowskiEngine 0.5.4 recorded.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

struct EngineRecording {
  using Rows = spvox::Tensor<float, 2, Device>;
  using Sparse = spvox::SparseTensor<float, 3, Device>;
  static constexpr auto layout = spvox::WeightLayout::minkowski;

  Device on = device();
  spvox::StateDict dict;

  explicit EngineRecording(const std::string& name) : dict(recorded("../minkowski/" + name)) {}

  template <class T = float, int Rank = 2>
  [[nodiscard]] spvox::Tensor<T, Rank, Device> tensor(const std::string& key) const {
    return dict.tensors.at(key).to<T, Rank>(on);
  }

  [[nodiscard]] spvox::Extents<3> sizes(const std::string& key) const {
    if (!dict.metadata.contains(key)) return 1;
    const auto values = numbers(dict, key);
    return to_extents<3>({values.begin(), values.end()});
  }

  [[nodiscard]] spvox::Coordinates<3, Device> cells(const std::string& side) const {
    return {tensor<int>(side + "_indices"), spvox::NoGrid<3>{sizes(side + "_tensor_stride"), 2}};
  }

  [[nodiscard]] Sparse input() const { return {tensor("in_features"), cells("in")}; }

  void expect(const std::vector<double>& actual, const std::string& key,
              double tolerance = 1e-5) const {
    CAPTURE(key);
    CHECK(relative_error(actual, dict.tensors.at(key).values<float>()) < tolerance);
  }

  /// Compares `y`, and gives the loss whose gradients were recorded.
  template <class Y>
  [[nodiscard]] auto loss_of(const Y& y, const std::string& key = "out_features") const {
    if constexpr (requires { y.value().rows(); }) {
      const bool listed = dict.tensors.contains("out_indices");
      const auto theirs = tensor<int>(listed ? "out_indices" : "in_indices");
      CHECK(y.rows() == theirs.extent(0));
      CHECK((y.coordinates().tensor_stride() == sizes("out_tensor_stride")));
      return loss_of(spvox::features_at(y, theirs), key);
    } else {
      expect(values_of(y.value()), key);
      return spvox::weighted_sum(y, tensor("grad_out"));
    }
  }

  /// `forward(x)` may use `model`, whose gradients are `PREFIX + key`.
  template <class Model, class X, class Forward>
  void check(Model& model, const X& plain, const Forward& forward,
             const std::string& prefix = "grad_", const std::string& key = "out_features") const {
    spvox::Tape tape(on, model);
    const auto x = tape.watch(plain);
    const auto gradients = tape.backward(loss_of(forward(x), key));
    expect(values_of(x.gradient()), "grad_in", 1e-4);
    // The gradients get MinkowskiEngine's layout by standing in for the parameters.
    spvox::detail::update_parameters<float, Device>(
        model, [&](const auto& at, const auto&, const auto& values) {
          return values.copy_from(gradients.at(at)), true;
        });
    for (const auto& [name, values] : spvox::state_dict(model, layout).tensors) {
      if (name.find("bn.running") != std::string::npos || name.ends_with("tracked")) continue;
      const auto floats = values.template values<float>();
      expect({floats.begin(), floats.end()}, prefix + name, 1e-4);
    }
  }

  template <class X, class Forward>
  void check(const X& plain, const Forward& forward) const {
    spvox::Identity none;
    check(none, plain, forward);
  }

  template <class Layer>
  [[nodiscard]] Layer loaded(const typename Layer::Options& options) const {
    Layer layer(on, options);
    spvox::load_pretrained(layer, dict, {layout, "", false});
    return layer;
  }
};

}  // namespace

TEST_SUITE("minkowski_engine" * doctest::skip(data_folder().empty())) {
  TEST_CASE("convolutions of every kind") {
    for (const std::string name :
         {"conv_k1",          "conv_k1_s2",       "conv_k2",          "conv_k2_s2",
          "conv_k3",          "conv_k3_d2",       "conv_k3_s2",       "conv_k3_s2_ts2",
          "conv_k3_ts2",      "conv_k432",        "conv_k3_onto",     "expand_k2",
          "expand_k3",        "expand_k3_s2",     "channelwise_k3",   "channelwise_k2_s2",
          "generative_k2_s2", "generative_k3_s2", "transposed_k2_s2", "transposed_k2_s2_pruned",
          "transposed_k3_s2"}) {
      CAPTURE(name);
      const EngineRecording r(name);
      const bool onto = name.ends_with("onto") || name.starts_with("transposed");
      const auto run = [&](auto layer) {
        r.check(layer, r.input(),
                [&](const auto& x) { return onto ? layer(x, r.cells("out")) : layer(x); });
      };
      const auto kernel = r.sizes("kernel_size");
      const bool bias = r.dict.tensors.contains("bias");
      if (name.starts_with("generative") || name.starts_with("transposed")) {
        run(r.loaded<spvox::MinkowskiConvTranspose3d<float, Device>>(
            {4, 6, kernel, 2, 1, 1, bias}));
      } else {
        const int groups = name.starts_with("channelwise") ? 4 : 1;
        run(r.loaded<spvox::MinkowskiConv3d<float, Device>>(
            {4, groups == 4 ? 4 : 6, kernel, r.sizes("stride"), r.sizes("dilation"), groups, bias,
             name.starts_with("expand")}));
      }
    }
  }

  TEST_CASE("pooling") {
    using spvox::Reduction;
    for (const std::string name :
         {"avgpool_k2_s2", "avgpool_k3_s2", "avgpool_k3_s3", "maxpool_k2_s2", "maxpool_k3_s2",
          "sumpool_k2_s2", "sumpool_k3_s2", "unpool_k2_s2", "unpool_k3_s2", "global_avg",
          "global_max", "global_sum"}) {
      CAPTURE(name);
      const EngineRecording r(name);
      const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
      const Reduction reduction = has("avg")   ? Reduction::mean
                                  : has("max") ? Reduction::max
                                               : Reduction::sum;
      if (has("global")) {
        const auto order = spvox::slice_channels(r.tensor<int>("out_indices").cast<float>(), 0, 1);
        r.check(r.input(), [&](const auto& x) {
          return spvox::gather_rows(spvox::global_pool(x, reduction),
                                    order.cast<int>().reshape<1>({2}));
        });
        continue;
      }
      const auto stride = r.sizes("stride");
      const spvox::KernelOptions<3> kernel{r.sizes("kernel_size"), 1,
                                           r.sizes("kernel_size") != stride};
      r.check(r.input(), [&](const auto& x) {
        const auto& cells = x.coordinates();
        if (has("unpool_k2")) return spvox::unpool(x, r.cells("out"));
        return spvox::pool(
            x,
            has("unpool") ? spvox::transposed_pairs_onto(cells, r.cells("out"), kernel)
                          : spvox::pairs_onto(cells, spvox::floor_cells(cells, stride), kernel),
            reduction);
      });
    }
  }

  TEST_CASE("broadcasts, unions and instance norm") {
    for (const std::string name : {"broadcast_add", "broadcast_multiply", "broadcast_concat"}) {
      const EngineRecording r(name);
      spvox::Identity none;
      spvox::Tape tape(r.on, none);
      const auto x = tape.watch(r.input());
      const auto samples = tape.watch(r.tensor("sample_features"));
      const auto each = spvox::broadcast(samples, x);
      static_cast<void>(
          tape.backward(r.loss_of(name.ends_with("add")      ? spvox::add(x, each)
                                  : name.ends_with("concat") ? spvox::concatenate(x, each)
                                                             : spvox::multiply(x, each))));
      r.expect(values_of(x.gradient()), "grad_in");
      r.expect(values_of(samples.gradient()), "grad_sample");
    }
    const EngineRecording both("union");
    spvox::Identity none;
    spvox::Tape tape(both.on, none);
    const auto other =
        tape.watch(EngineRecording::Sparse(both.tensor("other_features"), both.cells("other")));
    static_cast<void>(
        tape.backward(both.loss_of(spvox::add_union(tape.track(both.input()), other))));
    both.expect(values_of(other.gradient()), "grad_other");

    const EngineRecording r("instance_norm");
    auto norm = r.loaded<spvox::InstanceNorm<float, Device>>({4, 1e-8});
    r.check(norm, r.input(), [&](const auto& x) { return norm(x); });
  }

  TEST_CASE("between points and cells") {
    for (const std::string name : {"interpolate", "interpolate_ts2"}) {
      const EngineRecording r(name);
      r.check(r.input(), [&](const auto& x) { return spvox::interpolate(x, r.tensor("points")); });
    }
    const EngineRecording spread("splat");
    spread.check(spread.tensor("in_features"),
                 [&](const auto& x) { return spvox::splat<3>(x, spread.tensor("points")); });

    const EngineRecording field("field_slice");
    auto conv = field.loaded<spvox::MinkowskiConv3d<float, Device>>({4, 6});
    field.check(conv, field.tensor("in_features"), [&](const auto& x) {
      const auto cells = spvox::quantize(field.tensor("points"));
      return spvox::features_at(
          conv(spvox::merge_duplicates(x, cells, spvox::NoGrid<3>{}, spvox::Merge::mean)), cells);
    });

    const EngineRecording r("quantize_labels");
    const auto cells = spvox::quantize(r.tensor("points"), 0.25F);
    const auto voxels = spvox::merge_duplicates(r.tensor("in_features"), cells, spvox::NoGrid<3>{},
                                                spvox::Merge::first);
    const auto& found = voxels.coordinates();
    const auto labels =
        spvox::voxel_labels(found, spvox::find_rows(found, cells), r.tensor<int, 1>("in_labels"),
                            {spvox::LabelRule::agreement});
    const auto order = spvox::find_rows(found, r.tensor<int>("out_indices"));
    r.expect(values_of(spvox::gather_rows(voxels, order)), "out_features", 1e-9);
    CHECK((spvox::gather_rows(labels.reshape<2>({labels.size(), 1}), order).to_vector() ==
           r.tensor<int, 1>("out_labels").to_vector()));
  }

  TEST_CASE("MinkUNet, in evaluation and in training") {
    const EngineRecording r("minkunet");
    spvox::MinkUNet<float, Device> model(r.on,
                                         {3, 5, 4, {4, 6, 8, 10, 10, 8, 6, 6}, std::vector(8, 1)});
    const auto report = spvox::load_pretrained(model, recorded("../minkowski/minkunet_state_dict"));
    CHECK((report.layout == spvox::WeightLayout::minkowski));
    r.expect(values_of(model(r.input())), "out_features");
    r.check(model, r.input(), [&](const auto& x) { return model(x); }, "grad.", "train_features");
  }
}

}  // namespace test
