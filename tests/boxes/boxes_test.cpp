// Boxes, against answers known by hand and plain loops. The Python tests compare IoU with shapely.
#include <numbers>
#include <numeric>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

using BoxList = std::vector<std::array<float, 7>>;

spvox::Tensor<float, 2, Device> boxes_on(const Device& on, const BoxList& boxes) {
  std::vector<float> flat;
  for (const auto& box : boxes) flat.insert(flat.end(), box.begin(), box.end());
  return {on, {std::ssize(boxes), 7}, flat};
}

BoxList random_boxes(Random& random, int count, float side) {
  BoxList boxes(count);
  for (auto& box : boxes) {
    box = {random.real(0, side), random.real(0, side), random.real(0, 1), random.real(0.5F, 5),
           random.real(0.5F, 3), random.real(1, 2),    random.real(-7, 7)};
  }
  return boxes;
}

}  // namespace

TEST_SUITE("boxes") {
  using spvox::Overlap;
  constexpr float pi = std::numbers::pi_v<float>;

  TEST_CASE("IoU of boxes that coincide, cross, touch and nest") {
    const Device on = device();
    const auto iou = [&](const BoxList& a, const BoxList& b, Overlap overlap) {
      return spvox::box_iou(boxes_on(on, a), boxes_on(on, b), overlap).to_vector();
    };
    const BoxList one{{60, 30, 0, 4, 2, 2, 0.9F}};
    const float c = std::cos(0.9F);
    const float s = std::sin(0.9F);
    const BoxList others{one[0],
                         {60, 30, 0, 2, 4, 2, 0.9F + pi / 2},
                         {60, 30, 1, 4, 2, 2, 0.9F + pi / 2},
                         {60 + c, 30 + s, 0, 4, 2, 2, 0.9F - pi},
                         {60 + 4 * c, 30 + 4 * s, 0, 4, 2, 2, 0.9F},
                         {60, 30, 0.5F, 1, 1, 1, 0.3F},
                         {60, 30, 2, 4, 2, 2, 0.9F}};
    for (const auto& [overlap, expected] :
         {std::pair(Overlap::birds_eye_view,
                    std::vector{1.0, 1.0, 1 / 3.0, 0.6, 0.0, 1 / 8.0, 1.0}),
          std::pair(Overlap::volume, std::vector{1.0, 1.0, 1 / 7.0, 0.6, 0.0, 1 / 16.0, 0.0})}) {
      CHECK(relative_error(iou(one, others, overlap), expected) < 2e-6);
      CHECK(relative_error(iou(others, one, overlap), expected) < 2e-6);
    }
    // A square and the same turned by an eighth share a regular octagon.
    CHECK(iou({{0, 0, 0, 2, 2, 1, 0}}, {{0, 0, 0, 2, 2, 1, pi / 4}}, Overlap::volume)[0] ==
          doctest::Approx(1 / std::numbers::sqrt2));
    for (const float side : {1e-30F, 1e30F}) {
      const BoxList extreme{{0, 0, 0, side, 2 * side, side, 1}};
      CHECK(iou(extreme, extreme, Overlap::volume)[0] == doctest::Approx(1));
    }

    for (int value = 0; value < 7; ++value) {
      for (const float bad : {NAN, INFINITY, 0.0F, -2.0F}) {
        BoxList both{one[0], one[0]};
        both[1][value] = bad;
        if (std::isfinite(bad) && (value < 3 || value == 6)) continue;
        CHECK((iou(both, both, Overlap::volume) == std::vector<float>{1, 0, 0, 0}));
      }
    }
    CHECK(iou({}, others, Overlap::volume).empty());
    const auto narrow = spvox::Tensor<float, 2, Device>::zeros(on, {3, 5});
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::box_iou(narrow, narrow, Overlap::volume); },
        {"spvox::box_iou", "[3, 5]"});
  }

  TEST_CASE("NMS keeps what a greedy loop keeps, over several rounds") {
    const Device on = device();
    Random random(80);
    for (const auto& [count, side, threshold] :
         {std::tuple(40, 8.0F, 0.0F), {512, 60.0F, 0.5F}, {1100, 70.0F, 0.1F}}) {
      BoxList boxes = random_boxes(random, count, side);
      std::vector<float> scores(count);
      for (float& score : scores) score = static_cast<float>(random.between(-200, 200));
      scores[3] = NAN;
      boxes[5][0] = NAN;
      boxes[6][3] = -1;
      boxes[7][3] = 40;
      const spvox::Cpu cpu{1};
      const auto on_device = boxes_on(on, boxes);
      const auto all =
          spvox::box_iou(on_device.to(cpu), on_device.to(cpu), Overlap::birds_eye_view);
      std::vector<int> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::erase(order, 3);
      std::ranges::sort(order, {}, [&](int row) { return std::pair(-scores[row], row); });
      std::vector<int> expected;
      for (const float most = threshold; const int box : order) {
        if (std::ranges::none_of(expected, [&](int kept) { return all(kept, box) > most; }))
          expected.push_back(box);
      }
      REQUIRE(std::ssize(expected) < count - 5);

      const auto ranks = tensor_on<float, 1>(on, {count}, scores);
      CHECK((spvox::nms(on_device, ranks, threshold).to_vector() == expected));
      if (count == 512) continue;
      expected.resize(count == 40 ? 50 : 10, -1);
      const int capacity = static_cast<int>(expected.size());
      CHECK((spvox::nms(on_device, ranks, threshold, capacity).to_vector() == expected));
    }

    const auto none = boxes_on(on, {});
    const spvox::Tensor<float, 1, Device> no_scores(on, {0});
    CHECK(spvox::nms(none, no_scores, 0.5F).size() == 0);
    CHECK((spvox::nms(none, no_scores, 0.5F, 2).to_vector() == std::vector{-1, -1}));
    using spvox::InvalidArgument;
    check_error<InvalidArgument>([&] { return spvox::nms(none, no_scores, 2); }, {"0 to 1, got 2"});
    check_error<InvalidArgument>([&] { return spvox::nms(boxes_on(on, BoxList(2)), no_scores, 0); },
                                 {"2 boxes", "got 0"});
    check_error<InvalidArgument>(
        [&] { return spvox::nms(decltype(none)(on, {600000, 7}), no_scores, 0); },
        {"over the limit of 524288"});
  }

#ifndef TEST_ON_CUDA
  TEST_CASE("doubles keep boxes in map coordinates, and their scores, apart") {
    const Device on = device();
    const spvox::Tensor<double, 2, Device> boxes(
        on, {2, 7}, {0, 5000000.2, 0, 0.6, 0.6, 0.6, 0, 0, 5000000.3, 0, 0.6, 0.6, 0.6, 0});
    CHECK(spvox::box_iou(boxes, boxes, Overlap::volume).to_vector()[1] == doctest::Approx(5.0 / 7));
    const double yaw = 100000.1;
    const spvox::Tensor<double, 2, Device> turned(
        on, {2, 7},
        {0, 0, 0, 10, 1, 1, yaw, 1, 1, 0, 10, 1, 1, std::remainder(yaw, 2 * std::numbers::pi)});
    const double along = std::abs(std::cos(yaw) + std::sin(yaw));
    const double shared = (10 - along) * (1 - std::abs(std::cos(yaw) - std::sin(yaw)));
    CHECK(spvox::box_iou(turned, turned, Overlap::volume).to_vector()[1] ==
          doctest::Approx(shared / (20 - shared)));
    for (const double score : {0.5, -0.5}) {
      const spvox::Tensor<double, 1, Device> scores(on, {2}, {score, score + 1e-15});
      CHECK((spvox::nms(boxes, scores, 0.7F).to_vector() == std::vector{1}));
      CHECK((spvox::nms(boxes, scores, 0.72F).to_vector() == std::vector{1, 0}));
    }
  }

  TEST_CASE("NMS finds the neighbours on roads along either axis, and those of a giant") {
    const Device on = device();
    Random random(92);
    BoxList boxes = random_boxes(random, 700, 4);
    for (std::size_t i = 0; i < boxes.size(); ++i) boxes[i][i % 2] += random.real(-900, 900);
    boxes[9] = {400, 0, 0, 300, 3, 1, 0};
    boxes[650] = {500, 0, 0, 9, 3, 1, 0};
    std::vector<float> scores(boxes.size());
    std::iota(scores.rbegin(), scores.rend(), 0.0F);
    const auto given = boxes_on(on, boxes);
    const auto ious = spvox::box_iou(given, given, Overlap::birds_eye_view).to_vector();
    std::vector<int> expected;
    for (int i = 0; i < 700; ++i) {
      if (std::ranges::none_of(expected, [&](int kept) { return ious[kept * 700 + i] > 0.01F; }))
        expected.push_back(i);
    }
    REQUIRE(std::ranges::count(expected, 9) == 1);
    CHECK(
        (spvox::nms(given, tensor_on<float, 1>(on, {700}, scores), 0.01F).to_vector() == expected));
  }

  TEST_CASE("NMS of 100,000 boxes takes memory in proportion") {
    const auto allocator = std::make_shared<CountingAllocator<Device>>();
    const Device on = device_with(allocator);
    BoxList boxes;
    for (int i = 0; i < 100000; ++i)
      boxes.push_back({1.5F * static_cast<float>(i - i % 2), 0, 0, 1, 1, 1, 0});
    const auto scores = spvox::Tensor<float, 1, Device>::zeros(on, {100000});
    CHECK(spvox::nms(boxes_on(on, boxes), scores, 0.5F).size() == 50000);
    CHECK(allocator->taken < 100 * 100000);
  }
#endif

  TEST_CASE_TEMPLATE("top_k ranks each sample's values", T, float, spvox::Half) {
    const Device on = device();
    const Input<1> input{9, {{2, 1}, {0, 4}, {2, 0}}, {-0.0F, 5, -3, NAN, 5, 0}, 2, 3};
    const auto best = spvox::top_k(input.on<T>(on), 3);
    CHECK((best.rows.to_vector() == std::vector{1, -1, -1, -1, -1, -1, 0, 2, 0}));
    CHECK((best.channels.to_vector() == std::vector{0, -1, -1, -1, -1, -1, 1, 0, 0}));
    constexpr float none = -INFINITY;
    CHECK(
        (best.values.to_vector() == std::vector<float>{-3, none, none, none, none, none, 5, 5, 0}));
    check_error<spvox::InvalidArgument>([&] { return spvox::top_k(input.on<T>(on), 0); },
                                        {"k must"});
  }

  TEST_CASE("boxes are decoded, filtered and suppressed within each head") {
    const Device on = device();
    const auto cells =
        Input<2>{20, {{1, 2, 3}, {1, 2, 4}, {1, 9, 9}, {0, 5, 5}}, {0, 0, 0, 0}, 1, 2}.on(on);
    const auto branch = [&](int channels, const std::vector<float>& values) {
      return cells.with_features(tensor_on<float, 2>(on, {4, channels}, values));
    };
    const float four = std::log(4.0F);
    spvox::BoxHead<spvox::SparseTensor<float, 2, Device>> head{
        branch(2, {0, 2, 1, -9, 3, -9, -9, -9}),
        branch(2, {0.5F, 0.25F, 0, 0, 0, 0, 0, 0}),
        branch(1, {1, 1, 11, 0}),
        branch(3, {four, four, 0, four, four, 0, 0, 0, 0, 0, 0, 0}),
        branch(2, {0, 3, 1, 0, 1, 0, 1, 0}),
        branch(2, {7, 8, 0, 0, 0, 0, 0, 0})};
    auto second = head;
    second.heatmap = branch(1, {-9, 0, -9, 0});
    second.vel.reset();
    const spvox::DecodeOptions options{.cell_size = {2, 1}, .origin = {-10, -20}, .max_boxes = 2};
    const auto found = spvox::decode_boxes(std::vector{head, second}, options);
    CHECK((found.counts.to_vector() == std::vector{1, 2}));
    CHECK((found.labels.to_vector() == std::vector{3, 0, 0, 0, 2, 3, 0, 0}));
    CHECK(relative_error(found.scores.to_vector(),
                         std::vector{0.5, 0., 0., 0., 0.880797, 0.5, 0., 0.}) < 1e-6);
    std::vector<float> boxes{-3, -17.75F, 1, 4, 4, 1, pi / 2, 7, 8, -2, -18, 1, 4, 4, 1, 0, 0, 0};
    boxes.resize(36);
    CHECK(relative_error(found.boxes.slice(1, 2).to_vector(), boxes) < 1e-6);

    head.dim = head.rot;
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::decode_boxes(std::vector{second, head}); },
        {"dim of head 1 must have 3 channels"});
  }

  TEST_CASE("with capacities, VoxelNeXt gives the same boxes and does not wait") {
    const Device on = device();
    Random random(81);
    const auto x = random_input<spvox::Half, 3>(random, {9, 40, 40}, 12, 5).on<spvox::Half>(on);
    using Model = spvox::VoxelNeXt<spvox::Half, Device>;
    Model::Options options{.shape = x.shape(), .classes = {2}, .velocity = false};
    const auto plain = spvox::decode_boxes(Model(on, options)(x));
    CHECK(plain.counts.to_vector()[0] > 5);

    options.capacities = {100, 100, 60, 20, 10, 30, 30};
    const auto frame = [x, model = Model(on, options)] { return spvox::decode_boxes(model(x)); };
#ifdef TEST_ON_CUDA
    const spvox::Graph graph(on, frame);
    const auto& bounded = graph.result();
#else
    const auto bounded = frame();
    options.capacities[5] = 3;
    check_error<spvox::CapacityError>([&] { spvox::decode_boxes(Model(on, options)(x)).check(); },
                                      {"spvox::VoxelNeXt", "capacity is 3"});
#endif
    CHECK_NOTHROW(bounded.check());
    CHECK(same_bits(bounded.boxes.to_vector(), plain.boxes.to_vector()));
  }
}

}  // namespace test
