// The C interface gives the bits of the C++ functions, which other tests compare with references.
#include <spvox/network.hpp>

#include "support/c_handles.hpp"
#include "support/onnx_file.hpp"

namespace test {

TEST_SUITE("c_interface") {
  TEST_CASE_FIXTURE(BothSides, "a packed weight with fused steps, on pairs and on none") {
    const auto pairs = spvox::strided_pairs(x.coordinates(), {3, 2, 1});
    const auto c_pairs = handle(spvox_pairs_destroy, spvox_pairs_create, cells.get(), &down_window);
    const auto check = [&](const spvox_pairs* table, const auto& weight, std::int64_t rows,
                           const auto& forward, const auto& backward) {
      const auto packed = handle(spvox_weight_destroy, spvox_weight_pack, c_device.get(),
                                 &weight.plain, SPVOX_FLOAT32, 1);
      const auto bias = seeded<1>({6});
      const auto scale = seeded<1>({6});
      const auto shift = seeded<1>({6});
      const auto y = seeded<2>({rows, 6});
      const auto expected = forward(spvox::pack_weight<float>(weight),
                                    spvox::FusedSteps<spvox::Tensor<float, 2, Device>>{
                                        bias, {{scale, shift}}, y, spvox::LeakyReLU{0.25}});
      const spvox_steps steps{bias, scale, shift, y, SPVOX_LEAKY_RELU, 0.25};
      succeed(spvox_multiply(table, features, packed.get(), &steps, y));
      check_same(y, expected);

      const auto wanted = backward(spvox::pack_weight<float>(weight), expected);
      const auto dx = seeded<2>({40, 4});
      const std::remove_cvref_t<decltype(weight)> dw = weight.to(on);
      const spvox_gradients gradients{dx, dw, bias};
      succeed(spvox_multiply_backward(table, features, packed.get(), y, &gradients));
      check_same(dx, wanted.input);
      check_same(dw, wanted.weight);
      check_same(bias, wanted.bias);

      const spvox_gradients misshapen{nullptr, dx, nullptr};
      CHECK(spvox_multiply_backward(table, features, packed.get(), y, &misshapen) ==
            SPVOX_INVALID_ARGUMENT);
    };
    const auto& rows = x.features();
    check(
        c_pairs.get(), seeded<5>({6, 3, 3, 3, 4}), pairs.output().rows(),
        [&](const auto& w, const auto& steps) { return spvox::convolve(rows, pairs, w, steps); },
        [&](const auto& w, const auto& g) { return spvox::convolve_backward(rows, pairs, w, g); });
    check(
        nullptr, seeded<2>({6, 4}), 40,
        [&](const auto& w, const auto& steps) { return spvox::linear(rows, w, steps); },
        [&](const auto& w, const auto& g) { return spvox::linear_backward(rows, w, g); });
  }

  TEST_CASE_FIXTURE(BothSides, "the list of a window's pairs gives that window's results") {
    const auto pairs = spvox::strided_pairs(x.coordinates(), {3, 2, 1});
    const Described<const int, 2> table = spvox::Tensor<const int, 2, Device>(pairs.neighbors());
    const auto listed =
        handle(spvox_pairs_destroy, spvox_listed_pairs_create, c_device.get(), &table.plain, 40);
    const auto weight = seeded<3>({6, 27, 4});
    const auto packed = spvox::pack_weight<float>(weight.reshape<5>({6, 3, 3, 3, 4}));
    const auto y = seeded<2>({pairs.output().rows(), 6});
    succeed(spvox_convolve(listed.get(), features, weight, nullptr, 1, y));
    check_same(y, spvox::convolve(x.features(), pairs, packed));
    const auto dx = seeded<2>({40, 4});
    succeed(spvox_convolve_backward(listed.get(), features, weight, 1, y, dx, nullptr, nullptr));
    check_same(dx, spvox::convolve_backward(x.features(), pairs, packed, y).input);

    for (const int second : {-2, 0, 3}) {
      const Described<int, 2> bad = tensor_on<int, 2>(on, {2, 1}, std::vector{0, second});
      spvox_pairs* none = nullptr;
      CHECK(spvox_listed_pairs_create(c_device.get(), bad, 3, &none) == SPVOX_INVALID_ARGUMENT);
      CHECK(std::string(spvox_last_error()).find("row 1 of the table") != std::string::npos);
    }
  }

  TEST_CASE_FIXTURE(BothSides, "norms and global pooling, with their gradients") {
    const auto vector = [&] { return seeded<1>({4}); };
    const auto [weight, bias, mean, variance, first, second] =
        std::array{vector(), vector(), vector(), vector(), vector(), vector()};
    const auto [y, dy, dx] = std::array{seeded<2>({40, 4}), seeded<2>({40, 4}), seeded<2>({40, 4})};
    const spvox::NormParameters<float, Device> parameters{weight, bias, 1e-3};
    const spvox_norm norm{weight, bias, 1e-3};
    const spvox_statistics statistics{mean, variance};
    const spvox_gradients gradients{dx, first, second};
    const auto check_gradients = [](const auto& actual, const auto& expected) {
      check_same(std::get<0>(actual), expected.input);
      check_same(std::get<1>(actual), expected.weight);
      check_same(std::get<2>(actual), expected.bias);
    };

    const auto batch = spvox::batch_statistics(x);
    succeed(spvox_batch_statistics(c_device.get(), features, &statistics));
    succeed(spvox_batch_norm(c_device.get(), features, &norm, &statistics, y));
    check_same(y, spvox::batch_norm(x, parameters, batch));
    for (const auto mode : {spvox::NormMode::training, spvox::NormMode::evaluation}) {
      succeed(spvox_batch_norm_backward(c_device.get(), features, &norm, &statistics,
                                        mode == spvox::NormMode::training, dy, &gradients));
      check_gradients(std::tie(dx, first, second),
                      spvox::batch_norm_backward(x, parameters, batch, mode, dy));
    }
    succeed(spvox_fold_batch_norm(c_device.get(), &norm, &statistics, first, second));
    const auto folded = spvox::fold_batch_norm(parameters, batch);
    check_same(first, folded.scale);
    check_same(second, folded.shift);
    const std::array kept{first.to(on), second.to(on)};
    const spvox_statistics running{first, second};
    spvox::update_running_statistics(x, batch, 0.25, kept[0], kept[1]);
    succeed(spvox_update_running_statistics(c_device.get(), features, &statistics, 0.25, &running));
    check_same(first, kept[0]);
    check_same(second, kept[1]);

    succeed(spvox_layer_norm(c_device.get(), features, &norm, y));
    check_same(y, spvox::layer_norm(x, parameters));
    succeed(spvox_layer_norm_backward(c_device.get(), features, &norm, dy, &gradients));
    check_gradients(std::tie(dx, first, second), spvox::layer_norm_backward(x, parameters, dy));

    const auto pooled = seeded<2>({2, 4});
    succeed(spvox_global_pool(cells.get(), features, SPVOX_MAX, pooled));
    check_same(pooled, spvox::global_pool(x, spvox::Reduction::max));
    succeed(spvox_global_pool_backward(cells.get(), features, SPVOX_MAX, pooled, dx));
    check_same(dx, spvox::global_pool_backward(x, spvox::Reduction::max, pooled));
    CHECK(spvox_global_pool(cells.get(), pooled, SPVOX_MAX, pooled) == SPVOX_INVALID_ARGUMENT);
  }

  TEST_CASE_FIXTURE(BothSides, "repeated and signed cells, sums of rows, and voxels") {
    const Described<int, 2> twice = spvox::Tensor<int, 2, Device>(on, {3, 2}, {0, 4, 0, 2, 0, 4});
    const Described<int, 1> rows = spvox::Tensor<int, 1, Device>(on, {3});
    const spvox_grid line{1, 1, {8}};
    const spvox_no_grid even{1, 1, {2}};
    const auto repeated = handle(spvox_coordinates_destroy, spvox_repeated_coordinates_create,
                                 c_device.get(), &twice.plain, &line);
    succeed(spvox_find_rows(repeated.get(), twice, rows));
    CHECK((rows.to_vector() == std::vector{0, 1, 0}));
    handle(spvox_coordinates_destroy, spvox_coordinates_merge, c_device.get(), &twice.plain, &line,
           &rows.plain);
    CHECK((rows.to_vector() == std::vector{1, 0, 1}));
    handle(spvox_coordinates_destroy, spvox_signed_coordinates_merge, c_device.get(), &twice.plain,
           &even, &rows.plain);
    spvox_coordinates* none = nullptr;
    CHECK(spvox_signed_coordinates_create(c_device.get(), twice, &even, &none) ==
          SPVOX_INVALID_ARGUMENT);

    const Described<float, 2> points =
        tensor_on<float, 2>(on, {3, 3}, {1.5, 0, 0, 0.5, 0, 0, 1, 0, 0.5});
    const auto sums = seeded<2>({2, 3});
    succeed(spvox_sum_rows(c_device.get(), points, rows, sums));
    CHECK((values_of(sums) == std::vector<double>{0.5, 0, 0, 2.5, 0, 0.5}));

    const spvox_voxel_options options{{1, 1, 1}, {0, 0, 0}, {2, 2, 2}, 1, 9};
    const Described<int, 2> found = spvox::Tensor<int, 2, Device>::zeros(on, {3, 4});
    const Described<int, 1> counts = spvox::Tensor<int, 1, Device>::zeros(on, {3});
    const Described<float, 3> voxels = spvox::Tensor<float, 3, Device>::zeros(on, {3, 1, 3});
    std::int64_t count = 0;
    succeed(spvox_voxelize(c_device.get(), points, &options, found, voxels, counts, rows, &count));
    CHECK((found.slice(0, count).to_vector() == std::vector{0, 0, 0, 0, 0, 0, 0, 1}));
    CHECK((values_of(voxels.slice(0, count)) == std::vector<double>{0.5, 0, 0, 1.5, 0, 0}));
    CHECK((std::pair(counts.to_vector(), rows.to_vector()) ==
           std::pair(std::vector{1, 1, 0}, std::vector{1, 0, 1})));
  }

  TEST_CASE_FIXTURE(BothSides, "a count and a capacity leave their errors to the check") {
    const auto needed = spvox::strided_pairs(x.coordinates(), {3, 2, 1}).output().rows();
    for (const auto& [given, capacity, status] : {std::tuple(40, 99, SPVOX_OK),
                                                  {40, 5, SPVOX_OVER_CAPACITY},
                                                  {-1, 99, SPVOX_INVALID_ARGUMENT}}) {
      const Described<int, 1> count = spvox::Tensor<int, 1, Device>(on, {1}, {given});
      const auto counted = handle(spvox_coordinates_destroy, spvox_counted_coordinates_create,
                                  c_device.get(), &indices.plain, &count.plain, &grid);
      const auto pairs = handle(spvox_pairs_destroy, spvox_bounded_pairs_create, counted.get(),
                                &down_window, capacity);
      const auto output = handle(spvox_coordinates_destroy, spvox_pairs_output, pairs.get());
      std::int64_t rows = 0;
      spvox_grid coarse{};
      succeed(spvox_coordinates_capacity(output.get(), &rows));
      CHECK(rows == capacity);
      succeed(spvox_coordinates_describe(output.get(), &rows, &coarse));
      CHECK(rows == (given < 0 ? 0 : std::min<std::int64_t>(needed, capacity)));
      CHECK(spvox_coordinates_check(output.get()) == status);
    }
  }

  TEST_CASE_FIXTURE(BothSides, "a network from bytes, whose outputs outlast it") {
    const std::string file = every_node().bytes();
    const auto expected = spvox::Network<float, Device>(on, std::as_bytes(std::span(file)))(x);
    const spvox_network_options options{SPVOX_FLOAT32, 0, 1, 0};
    auto network = handle(spvox_network_destroy, spvox_network_load, c_device.get(), file.data(),
                          file.size(), &options);
    std::int32_t channels = 0;
    spvox_grid needs{};
    spvox_no_grid anywhere{};
    succeed(spvox_network_describe(network.get(), &channels, &needs, &anywhere));
    CHECK(anywhere.dimensions == 0);
    CHECK((std::vector{channels, needs.dimensions, needs.shape[2]} == std::vector{4, 3, 8}));

    const auto map = seeded<4>({2, 32, 3, 4});
    const spvox_target target{"bev", map.plain};
    const auto outputs = handle(spvox_outputs_destroy, spvox_network_run, network.get(),
                                cells.get(), &features.plain, &target, 1);
    network.reset();
    succeed(spvox_outputs_check(outputs.get()));
    check_same(map, expected["bev"].values());
    REQUIRE(spvox_outputs_count(outputs.get()) == 5);
    spvox_output output{};
    for (int i = 0; const auto& [name, tensor] : expected) {
      std::int64_t rows = 0;
      succeed(spvox_outputs_get(outputs.get(), i++, &output, &rows));
      CHECK((std::tuple(std::string(output.name), output.dimensions, rows) ==
             std::tuple(name, tensor.dimensions(), tensor.rows())));
      const auto values = spvox::Tensor<const float, 1, Device>::borrow(
          on, tensor.values().shape(), static_cast<const float*>(output.values));
      CHECK((values.to_vector() == tensor.values().to_vector()));
      if (tensor.dimensions() == 0) continue;
      const auto found =
          spvox::Tensor<const int, 2, Device>::borrow(on, tensor.indices().shape(), output.indices);
      CHECK((found.to_vector() == tensor.indices().to_vector()));
    }
    CHECK(spvox_outputs_get(outputs.get(), 5, &output, nullptr) == SPVOX_INVALID_ARGUMENT);
    spvox_network* none = nullptr;
    CHECK(spvox_network_load(c_device.get(), file.data(), 99, &options, &none) == SPVOX_BAD_FILE);
  }
}

}  // namespace test
