// Labelled points to train and to test on, and the batch of each step.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include "common/library.hpp"
#include "common/street_scene.hpp"

namespace train {

inline constexpr int unlabelled = -1;

struct Cloud {
  std::vector<float> points;  // x, y, z and reflectance
  std::vector<int> labels;

  void add(const float* point, int label) {
    points.insert(points.end(), point, point + 4);
    labels.push_back(label);
  }

  [[nodiscard]] spvox::Tensor<float, 2, spvox::Cpu> on(const spvox::Cpu& cpu) const {
    return {cpu, {std::ssize(labels), 4}, points};
  }
};

struct Dataset {
  std::string description;
  std::vector<std::string> classes;
  std::vector<Cloud> training;
  /// Only points that are in no training cloud have a label here.
  Cloud test;
};

/// From 0 to 1, anticlockwise from behind the sensor.
inline double bearing(const float* point) {
  return std::atan2(point[1], point[0]) / (2 * std::numbers::pi) + 0.5;
}

inline Dataset street_scenes(const spvox::Cpu& cpu) {
  const auto scene = [&](unsigned seed) {
    example::StreetScene street(seed);
    const auto points = street.scan(cpu);
    return Cloud{points.to_vector(), street.labels()};
  };
  Dataset data{"6 built-in street scenes, tested on a seventh",
               {example::StreetScene::classes.begin(), example::StreetScene::classes.end()},
               {},
               scene(0)};
  for (unsigned seed = 1; seed <= 6; ++seed) data.training.push_back(scene(seed));
  return data;
}

/// A third of one cloud, turned and perhaps mirrored. It depends on nothing but the number of the
/// step, so a resumed run sees what an unbroken one would.
inline Cloud batch_of(const Dataset& data, std::int64_t step) {
  std::mt19937_64 random(step);
  const auto fraction = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  const Cloud& cloud = data.training[random() % data.training.size()];
  const double start = fraction();
  const double angle = 2 * std::numbers::pi * fraction();
  const auto cos = static_cast<float>(std::cos(angle));
  const auto sin = static_cast<float>(std::sin(angle));
  const float mirror = fraction() < 0.5 ? -1 : 1;

  Cloud batch;
  for (std::size_t i = 0; i < cloud.labels.size(); ++i) {
    const float* point = &cloud.points[4 * i];
    // Three sectors apart see more of the classes than one wide sector does.
    if (!(std::fmod(3 * (bearing(point) + start), 1.0) < 1.0 / 3)) continue;
    const float turned[] = {cos * point[0] - sin * point[1],
                            mirror * (sin * point[0] + cos * point[1]), point[2], point[3]};
    batch.add(turned, cloud.labels[i]);
  }
  return batch;
}

}  // namespace train
