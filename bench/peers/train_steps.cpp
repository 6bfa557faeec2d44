// Usage: train_steps IN OUT
// Takes a few steps of SpMiddleFHD with its teacher, for compare_training.py to repeat in PyTorch.
#include <iostream>
#include <spvox/io/safetensors.hpp>
#include <spvox/training.hpp>

namespace {

using spvox::Cpu;
constexpr auto layout = spvox::WeightLayout::spconv2;

template <class T>
struct Models {
  spvox::SpMiddleFHD<T, Cpu> student;
  spvox::SpMiddleFHD<T, Cpu> teacher = student;

  template <class Visit>
  void for_each_member(Visit&& visit) {
    visit("student", student);
    visit("teacher", teacher);
  }
};

template <class T, class Options>
spvox::StateDict train(const spvox::StateDict& given, const Options& options) {
  const Cpu cpu;
  Models<T> models{spvox::SpMiddleFHD<T, Cpu>(cpu)};
  auto& [student, teacher] = models;
  spvox::load_state_dict(models, given, layout, "model");
  spvox::Optimizer<Options, T, Cpu> optimizer(cpu, student, options);

  std::vector<double> losses;
  for (int step = 0; given.tensors.contains("features." + std::to_string(step)); ++step) {
    const auto stored = [&](const std::string& name) {
      return given.tensors.at(name + "." + std::to_string(step));
    };
    const spvox::SparseTensor<T, 3, Cpu> x(stored("features").template to<T, 2>(cpu),
                                           stored("indices").template to<int, 2>(cpu),
                                           student.options().shape);
    const spvox::Tape<T, Cpu> watching(cpu, teacher, {.gradients = false});
    spvox::Tape<T, Cpu> tape(cpu, student);
    const auto y = student(tape.track(x));
    const auto loss = spvox::cross_entropy(y, stored("labels").template to<std::int64_t, 1>(cpu)) +
                      spvox::mean_squared_error(y, teacher(watching.track(x)).value());
    auto gradients = tape.backward(loss);
    gradients.clip(0.5);
    optimizer.step(student, gradients);
    spvox::update_teacher(teacher, student, optimizer);
    losses.push_back(loss.value());
  }
  spvox::StateDict result = spvox::make_checkpoint(models, optimizer, layout);
  result.tensors.emplace("losses", spvox::StoredTensor({std::ssize(losses)}, losses));
  return result;
}

template <class T>
spvox::StateDict train(const spvox::StateDict& given) {
  if (given.metadata.at("optimizer") == "AdamW") return train<T>(given, spvox::AdamWOptions{});
  return train<T>(given,
                  spvox::SGDOptions{.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.01});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: train_steps IN OUT");
  const auto given = spvox::io::read_safetensors(argv[1]);
  const bool wide = given.tensors.at("features.0").type() == spvox::DataType::f64;
  spvox::io::write_safetensors(argv[2], wide ? train<double>(given) : train<float>(given));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
