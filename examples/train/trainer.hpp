// The training itself, on either device.
#pragma once

#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "common/fitted_voxels.hpp"
#include "common/library.hpp"
#include "dataset.hpp"

namespace train {

/// Scores for the voxels of a cloud, and the voxel of each point.
struct Prediction {
  spvox::SparseTensor<float, 3, spvox::Cpu> scores;
  std::vector<int> point_to_voxel;
};

/// Lets main.cpp drive a GPU without being compiled by nvcc.
class AnyTrainer {
 public:
  virtual ~AnyTrainer() = default;

  [[nodiscard]] virtual std::int64_t steps() const = 0;
  /// Returns the loss.
  virtual double step(const Cloud& batch) = 0;
  [[nodiscard]] virtual Prediction predict(const Cloud& cloud, bool by_teacher) const = 0;
  /// By the teacher, calibrated on `batches`.
  [[nodiscard]] virtual Prediction predict_in_int8(const Cloud& cloud,
                                                   const std::vector<Cloud>& batches,
                                                   double percentile) const = 0;
  [[nodiscard]] virtual spvox::StateDict save() const = 0;
  virtual void load(const spvox::StateDict& checkpoint) = 0;
};

template <class Device>
class Trainer : public AnyTrainer {
  using Model = spvox::SpUNet<float, Device>;

 public:
  Trainer(const Device& device, const spvox::Cpu& cpu, int classes)
      : device_(device),
        cpu_(cpu),
        describe_(device, spvox::LinearOptions{.in_channels = 4, .out_channels = 3}),
        models_{Model(device, spvox::SpUNetOptions{.in_channels = 3,
                                                   .classes = classes,
                                                   .base_channels = 16,
                                                   .channels = {16, 32, 64, 32, 32, 16},
                                                   .blocks = {1, 1, 1, 1, 1, 1},
                                                   .norm_momentum = 0.1})},
        optimizer_(device, models_.student) {
    // A voxel is its height, its reflectance and a constant. Where it lies on the ground is left
    // out, so that the network cannot learn one street by heart.
    describe_.set_weight({device, {3, 4}, {0, 0, 1, 0, 0, 0, 0, 4, 0, 0, 0, 0}});
    describe_.set_bias({device, {3}, {1, -1, 1}});
  }

  [[nodiscard]] std::int64_t steps() const override { return optimizer_.steps(); }

  double step(const Cloud& batch) override {
    auto& [student, teacher] = models_;
    const auto voxels = voxelize(batch);
    const auto x = describe_(voxels.tensor);
    const spvox::Tensor<int, 1, Device> labels(device_, {std::ssize(batch.labels)}, batch.labels);

    const spvox::Tape watching(device_, teacher, spvox::TapeOptions{.gradients = false});
    const auto taught = teacher(watching.track(x)).value();

    spvox::Tape tape(device_, student);
    const auto scores = student(tape.track(x));
    const auto loss = spvox::cross_entropy(spvox::voxels_to_points(scores, voxels), labels,
                                           spvox::CrossEntropyOptions{.ignore_index = unlabelled}) +
                      0.01 * spvox::mean_squared_error(scores, taught);
    auto gradients = tape.backward(loss);
    gradients.clip(10);

    optimizer_.set_learning_rate(0.01 / (1 + static_cast<double>(steps()) / 50));
    optimizer_.step(student, gradients);
    spvox::update_teacher(teacher, student, optimizer_, 0.97);
    return loss.value();
  }

  [[nodiscard]] Prediction predict(const Cloud& cloud, bool by_teacher) const override {
    return predict_with(by_teacher ? models_.teacher : models_.student, cloud);
  }

  [[nodiscard]] Prediction predict_in_int8(const Cloud& cloud, const std::vector<Cloud>& batches,
                                           double percentile) const override {
    std::vector<spvox::SparseTensor<float, 3, Device>> scans;
    scans.reserve(batches.size());
    for (const Cloud& batch : batches) scans.push_back(describe_(voxelize(batch).tensor));
    Model model = models_.teacher;
    spvox::calibrate(model, scans, spvox::CalibrationOptions{percentile});
    spvox::use_int8(model);
    return predict_with(model, cloud);
  }

  [[nodiscard]] spvox::StateDict save() const override {
    return spvox::make_checkpoint(models_, optimizer_);
  }

  void load(const spvox::StateDict& checkpoint) override {
    spvox::load_checkpoint(models_, optimizer_, checkpoint);
  }

 private:
  struct Models {
    Model student;
    Model teacher = student;

    template <class Visit>
    void for_each_member(Visit&& visit) {
      visit("student", student);
      visit("teacher", teacher);
    }
  };

  [[nodiscard]] spvox::Voxels<3, Device> voxelize(const Cloud& cloud) const {
    const auto points = cloud.on(cpu_);
    return spvox::voxelize(points.to(device_), example::fitted_voxels(points, 0.2F));
  }

  [[nodiscard]] Prediction predict_with(const Model& model, const Cloud& cloud) const {
    const auto voxels = voxelize(cloud);
    return {model(describe_(voxels.tensor)).to(cpu_), voxels.point_to_voxel.to_vector()};
  }

  Device device_;
  spvox::Cpu cpu_;
  spvox::Linear<float, Device> describe_;
  Models models_;
  spvox::AdamW<float, Device> optimizer_;
};

/// In cuda.cu, the one file that needs CUDA.
std::unique_ptr<AnyTrainer> trainer_on_gpu(int ordinal, const spvox::Cpu& cpu, int classes);

}  // namespace train
