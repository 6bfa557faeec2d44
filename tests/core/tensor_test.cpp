#include "support/checks.hpp"
#include "support/device.hpp"

namespace test {

TEST_SUITE("core") {
  using Matrix = spvox::Tensor<int, 2, Device>;

  TEST_CASE("a tensor moves between devices as a copy") {
    const spvox::Cpu cpu{1};
    const spvox::Tensor<int, 2, spvox::Cpu> host(cpu, {2, 3}, {1, 2, 3, 4, 5, 6});
    const auto moved = host.to(device());
    host(1, 2) = 0;
    CHECK((moved.shape() == spvox::Shape<2>{2, 3}));
    CHECK(moved.to(cpu)(1, 2) == 6);
    CHECK((moved.to(device()).to_vector() == std::vector{1, 2, 3, 4, 5, 6}));
    CHECK((Matrix::zeros(device(), {1, 2}).to_vector() == std::vector{0, 0}));
    CHECK(Matrix(device(), {0, 3}).to(cpu).to_vector().empty());
  }

  TEST_CASE("slices, reshapes, views and borrowed tensors share elements") {
    const Matrix matrix(device(), {3, 2}, {1, 2, 3, 4, 5, 6});
    CHECK((matrix.slice(1, 3).to_vector() == std::vector{3, 4, 5, 6}));
    CHECK(matrix.slice(3, 3).size() == 0);
    CHECK(matrix.reshape<1>({6}).data() == matrix.data());
    const spvox::TensorView<const int, 2, Device> view = matrix.view();
    static_assert(std::is_trivially_copyable_v<decltype(view)>);
    CHECK(&view(2, 1) == matrix.data() + 5);
    CHECK((Matrix::borrow(matrix.device(), {1, 2}, matrix.data() + 1).to_vector() ==
           std::vector{2, 3}));
  }

  TEST_CASE("a tensor borrows a span, and takes values in place") {
    const Matrix matrix = Matrix::zeros(device(), {3, 2});
    const std::span elements(matrix.data(), 6);
    const auto top = Matrix::borrow(matrix.device(), {1, 2}, elements);
    top.copy_from({1, 2});
    std::vector<int> host{3, 4};
    matrix.slice(1, 2).copy_from(
        spvox::Tensor<int, 2, spvox::Cpu>::borrow(spvox::Cpu{1}, {1, 2}, host));
    matrix.slice(2, 3).copy_from(top.to(device()));
    CHECK((matrix.to_vector() == std::vector{1, 2, 3, 4, 1, 2}));

    using spvox::InvalidArgument;
    check_error<InvalidArgument>([&] { return Matrix::borrow(top.device(), {4, 2}, elements); },
                                 {"8 values, got 6"});
    check_error<InvalidArgument>([&] { matrix.copy_from(host); }, {"copy_from", "6 values, got 2"});
    check_error<InvalidArgument>([&] { matrix.copy_from(top); }, {"[3, 2], got [1, 2]"});
    auto* odd = reinterpret_cast<int*>(reinterpret_cast<char*>(matrix.data()) + 2);
    check_error<InvalidArgument>([&] { return Matrix::borrow(top.device(), {1, 1}, odd); },
                                 {"multiple of 4"});
  }

  TEST_CASE("a tensor rejects shapes that do not fit") {
    using spvox::InvalidArgument;
    const Device on = device();
    const Matrix matrix(on, {2, 2});
    check_error<InvalidArgument>([&] { return Matrix(on, {2, -1}); }, {"spvox::Tensor", "[2, -1]"});
    check_error<InvalidArgument>([&] { return Matrix(on, {1LL << 40, 1LL << 40}); }, {"over 2^59"});
    check_error<InvalidArgument>([&] { return Matrix(on, {2, 2}, {1, 2, 3}); },
                                 {"4 values, got 3"});
    check_error<InvalidArgument>([&] { return matrix.reshape<1>({5}); }, {"reshape", "[5]"});
    check_error<InvalidArgument>([&] { return matrix.slice(1, 3); }, {"slice", "[1, 3)"});
    check_error<InvalidArgument>([&] { return Matrix::borrow(on, {1, 1}, nullptr); }, {"null"});
  }

  TEST_CASE("running out of memory leaves the device usable") {
    const Device on = device();
    check_error<spvox::OutOfMemory>([&] { return Matrix(on, {1LL << 28, 1LL << 28}); }, {"bytes"});
    CHECK(Matrix(on, {1, 1}, {7}).cast<float>().to_vector().front() == 7);
  }
}

}  // namespace test
