// Trains a small SpUNet and its teacher, and tests both on points that they have not seen.
#include <algorithm>
#include <chrono>
#include <iomanip>
#include <iostream>
#include <spvox/io/safetensors.hpp>

#include "arguments.hpp"
#include "common/class_picture.hpp"
#include "common/output_files.hpp"
#include "parse.hpp"
#include "semantic_kitti.hpp"
#include "trainer.hpp"

namespace train {
namespace {

std::unique_ptr<AnyTrainer> make_trainer(const Arguments& arguments, const spvox::Cpu& cpu,
                                         int classes) {
  if (!arguments.gpu) return std::make_unique<Trainer<spvox::Cpu>>(cpu, cpu, classes);
#ifdef EXAMPLE_HAS_CUDA
  return trainer_on_gpu(*arguments.gpu, cpu, classes);
#else
  example::reject(example::no_cuda);
#endif
}

void take_steps(AnyTrainer& trainer, const Dataset& data, const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  const std::int64_t first = trainer.steps() + 1;
  for (std::int64_t step = first; step <= arguments.steps; ++step) {
    const double loss = trainer.step(batch_of(data, step));
    const double each =
        std::chrono::duration<double>(Clock::now() - start).count() / (step - first + 1);
    std::cout << "step " << step << " of " << arguments.steps << " ("
              << 100 * step / arguments.steps << "%, "
              << std::lround(each * (arguments.steps - step))
              << " s left) loss: " << std::setprecision(6) << loss << '\n'
              << std::flush;
    if (!std::isfinite(loss))
      example::reject("the loss is not finite; the last checkpoint is kept");
    if (step % 50 == 0 || step == arguments.steps)
      spvox::io::write_safetensors(arguments.checkpoint, trainer.save());
  }
  if (first <= arguments.steps) std::cout << "checkpoint: " << arguments.checkpoint << '\n';
}

/// A point with no voxel counts as wrong.
std::int64_t count_right(const Prediction& prediction, const std::vector<int>& labels) {
  std::int64_t right = 0;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const int voxel = prediction.point_to_voxel[i];
    right += voxel >= 0 && example::best_class(prediction.scores, voxel) == labels[i];
  }
  return right;
}

/// In percent, over the classes that the labels hold.
double mean_iou(const Prediction& prediction, const std::vector<int>& labels) {
  struct Counts {
    double labelled = 0, predicted = 0, both = 0;
  };
  std::vector<Counts> classes(prediction.scores.channels());
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] == unlabelled) continue;
    ++classes[labels[i]].labelled;
    if (const int voxel = prediction.point_to_voxel[i]; voxel >= 0) {
      const auto best = example::best_class(prediction.scores, voxel);
      ++classes[best].predicted;
      classes[best].both += best == labels[i];
    }
  }
  std::erase_if(classes, [](const Counts& counts) { return counts.labelled == 0; });
  double sum = 0;
  for (const auto& [labelled, predicted, both] : classes)
    sum += both / (labelled + predicted - both);
  return 100 * sum / static_cast<double>(classes.size());
}

void report(const AnyTrainer& trainer, const Dataset& data, const Arguments& arguments) {
  const std::vector<int>& labels = data.test.labels;
  std::vector<std::int64_t> counts(data.classes.size());
  for (const int label : labels) {
    if (label != unlabelled) ++counts[label];
  }
  const auto points = std::ssize(labels) - std::ranges::count(labels, unlabelled);
  const auto percent = [&](std::int64_t count) { return 100.0 * count / points; };
  const auto commonest = std::ranges::max_element(counts);
  const Prediction taught = trainer.predict(data.test, true);
  std::cout << std::setprecision(1) << "accuracy on " << points << " held-out points: student "
            << percent(count_right(trainer.predict(data.test, false), labels)) << "%, teacher "
            << percent(count_right(taught, labels)) << "%; always "
            << data.classes[commonest - counts.begin()] << " would get " << percent(*commonest)
            << "%\n";
  std::cout << std::setprecision(2) << "the teacher's mean IoU: " << mean_iou(taught, labels)
            << '%';
  if (arguments.int8) {
    const std::vector batches{batch_of(data, 1), batch_of(data, 2), batch_of(data, 3),
                              batch_of(data, 4)};
    std::cout << ", and in int8 "
              << mean_iou(trainer.predict_in_int8(data.test, batches, *arguments.int8), labels)
              << '%';
  }
  std::cout << '\n';
  example::write_png(arguments.picture, example::draw_classes(taught.scores));
  std::cout << "picture: " << arguments.picture << '\n';
}

/// The checkpoint may replace the one that the run resumes from.
void check_outputs(const Arguments& arguments) {
  const bool guesses_labels = arguments.labels.empty() && !arguments.scan.empty();
  const example::FileArgument picture{"--picture", arguments.picture, ".png"};
  example::check_outputs({{"--resume", arguments.resume}}, {picture});
  example::check_outputs(
      {{"the scan", arguments.scan},
       {"the labels", guesses_labels ? labels_of(arguments.scan).string() : arguments.labels}},
      {{"--checkpoint", arguments.checkpoint}, picture});
}

void run(const Arguments& arguments) {
  check_outputs(arguments);
  const spvox::Cpu cpu = arguments.threads ? spvox::Cpu{*arguments.threads} : spvox::Cpu{};
  const Dataset data = arguments.scan.empty()
                           ? street_scenes(cpu)
                           : semantic_kitti(arguments.scan, arguments.labels, cpu);
  const auto trainer = make_trainer(arguments, cpu, static_cast<int>(data.classes.size()));
  std::cout << std::fixed << "data: " << data.description << '\n';
  if (!arguments.resume.empty()) {
    trainer->load(spvox::io::read_safetensors(arguments.resume));
    std::cout << "resumed: " << arguments.resume << ", after " << trainer->steps() << " steps"
              << (trainer->steps() < arguments.steps ? "\n" : "; raise --steps to train on\n");
  }
  take_steps(*trainer, data, arguments);
  report(*trainer, data, arguments);
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) try {
  if (const auto arguments = train::parse_arguments(argc, argv)) train::run(*arguments);
} catch (const std::exception& error) {
  std::cerr << "train: " << error.what() << '\n';
  return 1;
}
