// Optimizers, the teacher and checkpoints.
#include "support/checks.hpp"
#include "support/files.hpp"
#include "support/small_model.hpp"

namespace test {
namespace {

using Scalar = spvox::Linear<float, Device>;

/// The gradients of `slope * weight`.
auto constant_gradients(Scalar& layer, double slope) {
  spvox::Tape tape(layer.device(), layer);
  const auto one = tensor_on<float, 2>(layer.device(), {1, 1}, {1});
  return tape.backward(slope * spvox::weighted_sum(layer(tape.track(one)), one));
}

/// The weight, from 1, after steps with the gradients 2, -1 and 0.5.
template <class Options>
double after_three_steps(const Options& options) {
  auto layer = unit_layer<Scalar>(device(), {1, 1});
  spvox::Optimizer<Options, float, Device> optimizer(layer.device(), layer, options);
  for (const double slope : {2.0, -1.0, 0.5})
    optimizer.step(layer, constant_gradients(layer, slope));
  return values_of(layer(tensor_on<float, 2>(layer.device(), {1, 1}, {1})))[0];
}

}  // namespace

TEST_SUITE("training") {
  using Small = SmallModel<float, Device>;

  TEST_CASE("the optimizers take PyTorch's steps") {
    const auto pytorch = [](double value) { return doctest::Approx(value).epsilon(1e-6); };
    CHECK(after_three_steps(spvox::SGDOptions{0.1}) == pytorch(0.85));
    CHECK(after_three_steps(spvox::SGDOptions{0.1, 0.9, 0.2}) == pytorch(0.500832));
    CHECK(after_three_steps(spvox::SGDOptions{0.1, 0.9, 0.2, true}) == pytorch(0.366151608));
    CHECK(after_three_steps(spvox::AdamWOptions{0.1}) == pytorch(0.836552915));
    CHECK(after_three_steps(spvox::AdamWOptions{0.1, 0.5, 0.8, 0.3, 0.4}) == pytorch(0.785754635));
  }

  TEST_CASE("a parameter that the loss does not reach stays, and starts its steps later") {
    const Device on = device();
    spvox::Sequential net{unit_layer<Scalar>(on, {1, 1}), unit_layer<Scalar>(on, {1, 1})};
    spvox::AdamW optimizer(on, net, {.weight_decay = 1});
    optimizer.set_learning_rate(0.125);
    const auto one = tensor_on<float, 2>(on, {1, 1}, {1});
    for (const bool frozen : {true, true, false}) {
      CHECK(values_of(net.layer<0>().weight())[0] == 1);
      spvox::Tape tape(on, net);
      const auto y =
          frozen ? net.layer<1>()(tape.track(net.layer<0>()(one))) : net(tape.track(one));
      optimizer.step(net, tape.backward(spvox::weighted_sum(y, one)));
    }
    // The decay and a first step take an eighth each.
    CHECK(values_of(net.layer<0>().weight())[0] == doctest::Approx(0.75).epsilon(1e-6));
  }

  TEST_CASE("gradients scale, clip and add up") {
    auto layer = unit_layer<Scalar>(device(), {1, 1});
    auto gradients = constant_gradients(layer, -8);
    const auto copy = gradients;
    gradients.clip(100);
    CHECK(gradients.norm() == 8);
    gradients.clip(2);
    gradients += copy;
    gradients.scale(0.5);
    CHECK(values_of(gradients)[0] == doctest::Approx(-5).epsilon(1e-6));
    CHECK(values_of(copy)[0] == -8);
    check_error<spvox::InvalidArgument>([&] { gradients.clip(0); }, {"max_norm", "got 0"});
  }

  TEST_CASE("a teacher is the running mean of its student, up to its decay") {
    auto student = unit_layer<Scalar>(device(), {1, 1});
    Scalar teacher(student.device(), {1, 1, false});
    spvox::SGD optimizer(student.device(), student, {1});
    std::vector<double> taught;
    for (int step = 0; step < 3; ++step) {
      optimizer.step(student, constant_gradients(student, -4));  // to 5, 9 and 13
      spvox::update_teacher(teacher, student, optimizer, 0.5);
      taught.push_back(values_of(teacher.weight())[0]);
    }
    CHECK((taught == std::vector<double>{5, 7, 10}));
  }

  TEST_CASE("a model learns, in flat memory") {
    const auto allocator = std::make_shared<CountingAllocator<Device>>();
    const Device on = device_with(allocator);
    Small model(on);
    spvox::AdamW optimizer(on, model, {0.05});
    std::vector<double> losses(30);
    std::vector<std::size_t> memory;
    for (double& loss : losses) {
      optimizer.step(
          model, small_gradients(model, on, static_cast<unsigned>(memory.size()), 100, 1, &loss));
      memory.push_back(allocator->used);
    }
    CHECK(losses.back() < losses.front() / 3);
    CHECK(memory[1] > 0);
    CHECK(memory.back() == memory[1]);
  }

  TEST_CASE("a resumed run equals an unbroken one, in either layout") {
    const Device on = device();
    for (const auto layout : {spvox::WeightLayout::spconv1, spvox::WeightLayout::spconv2}) {
      Small unbroken(on, 1);
      Small resumed(on, 2);
      spvox::AdamW first(on, unbroken, {0.01});
      spvox::AdamW second(on, resumed, {0.01});
      for (unsigned step = 0; step < 4; ++step) {
        if (step == 2)
          spvox::load_checkpoint(resumed, second,
                                 through_a_file(spvox::make_checkpoint(unbroken, first, layout)));
        first.step(unbroken, small_gradients(unbroken, on, step));
        if (step >= 2) second.step(resumed, small_gradients(resumed, on, step));
      }
      CHECK(second.steps() == 4);
      CHECK((bytes_of(spvox::make_checkpoint(resumed, second)) ==
             bytes_of(spvox::make_checkpoint(unbroken, first))));
    }
  }

  TEST_CASE("a checkpoint of format version 1 opens whole") {
    const Device on = device();
    const spvox::StateDict saved = fixture("checkpoint_v1.safetensors");
    Small model(on);
    spvox::AdamW optimizer(on, model);
    spvox::load_checkpoint(model, optimizer, saved);
    CHECK(optimizer.steps() == 30);
    CHECK((bytes_of(spvox::make_checkpoint(model, optimizer)) == bytes_of(saved)));
    double loss = 1;
    static_cast<void>(small_gradients(model, on, 99, 200, 1, &loss));
    CHECK(loss < 0.2);  // it was trained
  }

  TEST_CASE("what does not fit an optimizer is an error, and changes nothing") {
    using spvox::InvalidArgument;
    const Device on = device();
    Small model(on);
    spvox::AdamW optimizer(on, model);
    const auto before = spvox::make_checkpoint(model, optimizer);
    const auto load_changed = [&](const auto& change) {
      auto dict = fixture("checkpoint_v1.safetensors");
      change(dict);
      spvox::load_checkpoint(model, optimizer, dict);
    };
    check_error<InvalidArgument>(
        [&] { load_changed([](auto& dict) { dict.metadata["format_version"] = "3"; }); },
        {"version '3'"});
    check_error<InvalidArgument>([&] { load_changed([](auto& dict) { dict.metadata.clear(); }); },
                                 {"load_state_dict"});
    check_error<InvalidArgument>(
        [&] { load_changed([](auto& dict) { dict.metadata["optimizer"] = "SGD"; }); },
        {"'SGD', not AdamW"});
    for (const char* key : {"model.head.bias", "optimizer.exp_avg.up.weight"}) {
      check_error<spvox::StateDictError>(
          [&] { load_changed([&](auto& dict) { dict.tensors.erase(key); }); }, {key});
    }
    Scalar other(on, {1, 1});
    check_error<InvalidArgument>([&] { optimizer.step(model, constant_gradients(other, 1)); },
                                 {"the gradients differ at"});
    check_error<InvalidArgument>([&] { optimizer.step(other, constant_gradients(other, 1)); },
                                 {"the model differ at"});
    check_error<InvalidArgument>([&] { optimizer.set_learning_rate(-1); },
                                 {"spvox::AdamW: learning_rate", "got -1"});
    check_error<InvalidArgument>([&] { spvox::update_teacher(model, model, optimizer); },
                                 {"steps must be at least 1"});
    CHECK((bytes_of(spvox::make_checkpoint(model, optimizer)) == bytes_of(before)));
  }
}

}  // namespace test
