// What the C interface promises of memory and of bad arguments.
#include <map>
#include <string>
#include <thread>

#include "support/c_handles.hpp"

namespace test {

TEST_SUITE("c_interface") {
  TEST_CASE_FIXTURE(BothSides, "pairs outlive their device, and then give all its memory back") {
    struct Blocks {
      Device on;
      std::map<void*, spvox::Tensor<double, 1, Device>> held;
    } blocks{on, {}};
    const spvox_allocator allocator{
        [](void** memory, std::size_t bytes, void* user) {
          auto& own = *static_cast<Blocks*>(user);
          const spvox::Tensor<double, 1, Device> block(own.on, {static_cast<int>(bytes / 8 + 1)});
          own.held.emplace(*memory = block.data(), block);
        },
        [](void* memory, void* user) { static_cast<Blocks*>(user)->held.erase(memory); }, &blocks};
#ifdef TEST_ON_CUDA
    c_device =
        handle(spvox_device_destroy, spvox_cuda_create, on.ordinal(), on.stream(), &allocator);
#else
    c_device = handle(spvox_device_destroy, spvox_cpu_create, 1, &allocator);
#endif
    cells = handle(spvox_coordinates_destroy, spvox_coordinates_create, c_device.get(),
                   &indices.plain, &grid);
    auto pairs = handle(spvox_pairs_destroy, spvox_pairs_create, cells.get(), &down_window);
    cells.reset();
    c_device.reset();
    const auto expected = spvox::strided_pairs(x.coordinates(), {3, 2, 1}).neighbors();
    const Described<int, 2> table = spvox::Tensor<int, 2, Device>(on, expected.shape());
    succeed(spvox_pairs_neighbors(pairs.get(), table));
    check_same(table, expected);
    CHECK(!blocks.held.empty());
    pairs.reset();
    CHECK(blocks.held.empty());
  }

  TEST_CASE_FIXTURE(BothSides, "bad arguments give a status, and leave the output") {
    const spvox_window near{SPVOX_SUBMANIFOLD, {3, 3, 3}, {}, {}, {1, 1, 1}, {}};
    const auto held = handle(spvox_pairs_destroy, spvox_pairs_create, cells.get(), &near);
    const spvox_pairs* pairs = held.get();
    const auto y = seeded<2>({40, 4});
    const auto before = values_of(y);
    const auto as = [&](std::int32_t type) {
      return spvox_tensor{features.plain.data, type, 2, {40, 4}};
    };
    const auto [unknown, wide] = std::pair(as(9), as(SPVOX_FLOAT64));
    const auto refused = [](spvox_status status, const std::string& cause) {
      const std::string message = spvox_last_error();
      INFO(message);
      CHECK((status == SPVOX_INVALID_ARGUMENT && message.find(cause) != std::string::npos));
    };
    refused(spvox_pool(nullptr, features, 0, y), "the handle must not be null");
    refused(spvox_pool(pairs, nullptr, 0, y), "the input must not be null");
    refused(spvox_pool(pairs, &unknown, 0, y), "got an unknown type");
    refused(spvox_pool(pairs, features, 4, y), "reduction must be 0 to 3, got 4");
    refused(spvox_pool(pairs, &wide, 0, y), "must be float64, got float32");
    refused(spvox_pool(pairs, y, 0, y), "memory of its own");
    refused(spvox_convolve(pairs, features, seeded<2>({4, 4}), nullptr, 1, y),
            "this kernel size takes");
    const Described<int, 1> targets = spvox::Tensor<int, 1, Device>::zeros(on, {2});
    refused(spvox_sum_rows(c_device.get(), features, targets, y), "2 targets for 40 rows");
    const Described<int, 2> few = spvox::Tensor<int, 2, Device>(on, {2, 4});
    refused(spvox_coordinates_indices(cells.get(), few), "indices must have the shape");
    refused(spvox_pairs_output(pairs, nullptr), "the result must not be null");

    spvox_window unheard = near;
    unheard.kind = 4;
    const spvox_allocator half{};
    const spvox_grid five{5, 1, {}};
    spvox_pairs* no_pairs = nullptr;
    spvox_device* no_device = nullptr;
    spvox_coordinates* no_cells = nullptr;
    refused(spvox_pairs_create(cells.get(), &unheard, &no_pairs), "kind must be 0 to 3");
    refused(spvox_cpu_create(1, &half, &no_device), "both of its functions");
    refused(spvox_coordinates_create(c_device.get(), indices, &five, &no_cells),
            "1 to 4 dimensions, got 5");
    CHECK((!no_pairs && !no_device && !no_cells && values_of(y) == before));
    std::string elsewhere = "unread";
    std::thread([&] { elsewhere = spvox_last_error(); }).join();
    CHECK(elsewhere.empty());
  }

#ifdef TEST_ON_CUDA
  TEST_CASE_FIXTURE(BothSides, "the default stream serves, and host memory is refused") {
    on.synchronize();
    const auto plain =
        handle(spvox_device_destroy, spvox_cuda_create, on.ordinal(), nullptr, nullptr);
    handle(spvox_coordinates_destroy, spvox_coordinates_create, plain.get(), &indices.plain, &grid);
    std::vector<int> host = indices.to_vector();
    const spvox_tensor on_host{host.data(), SPVOX_INT32, 2, {40, 4}};
    spvox_coordinates* none = nullptr;
    CHECK(spvox_coordinates_create(plain.get(), &on_host, &grid, &none) == SPVOX_DEVICE_MISMATCH);
  }
#endif
}

}  // namespace test
