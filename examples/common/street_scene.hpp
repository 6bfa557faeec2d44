// A synthetic scan, with a class for each point: a 64-beam LiDAR on a street with houses, parked
// cars and trees.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>
#include <vector>

#include "library.hpp"

namespace example {

class StreetScene {
 public:
  static constexpr std::array classes{"ground", "house", "car", "trunk", "foliage"};

  explicit StreetScene(unsigned seed = 2012) : random_(seed) {
    boxes_.push_back({{-range, -range, ground - 1}, {range, range, ground}, 0.25F, 0, road});
    for (const float side : {-1.0F, 1.0F}) {
      for (int lot = -5; lot < 6; ++lot) {
        const float x = 13.0F * static_cast<float>(lot) + 3 * side;
        add(x, side * uniform(17, 26), {uniform(7, 11), 9, uniform(4, 9)}, 0, 0.4F, 0, house);
        add(x + uniform(-2, 2), side * uniform(3.6F, 4.4F), {4.3F, 1.8F, 0.9F}, 0.25F, 0.8F, 0,
            car);
        const Box body = boxes_.back();
        add(body.low[0] + 2, body.low[1] + 0.9F, {2.3F, 1.6F, 0.5F}, 1.15F, 0.1F, 0, car);
        const float tree = side * uniform(8, 10);
        add(x + 6, tree, {0.35F, 0.35F, 2.2F}, 0, 0.3F, 0, trunk);
        add(x + 6, tree, {3, 3, 3}, 2.2F, 0.2F, 1.5F, foliage);
      }
    }
  }

  /// `[points, 4]`: x forward, y left, z up, reflectance.
  spvox::Tensor<float, 2, spvox::Cpu> scan(const spvox::Cpu& cpu) {
    constexpr int beams = 64;
    constexpr int steps = 2000;
    constexpr float degree = std::numbers::pi_v<float> / 180;
    std::vector<float> points;
    labels_.clear();
    for (int beam = 0; beam < beams; ++beam) {
      const float pitch = (2 - 26.8F * static_cast<float>(beam) / (beams - 1)) * degree;
      for (int step = 0; step < steps; ++step) {
        const float yaw = 360 * degree * (static_cast<float>(step) + 0.5F) / steps;
        cast({std::cos(pitch) * std::cos(yaw), std::cos(pitch) * std::sin(yaw), std::sin(pitch)},
             points);
      }
    }
    return {cpu, {std::ssize(points) / 4, 4}, points};
  }

  /// The labels of the last scan, as positions in `classes`.
  [[nodiscard]] const std::vector<int>& labels() const { return labels_; }

 private:
  enum Label : std::uint8_t { road, house, car, trunk, foliage };
  using Vector = std::array<float, 3>;

  static constexpr float ground = -1.73F;
  static constexpr float range = 80;

  struct Box {
    Vector low;
    Vector high;
    float reflectance;
    float porosity;  // how far a ray may get inside, as in foliage
    Label label;
  };

  float uniform(float low, float high) {
    return low + (high - low) * static_cast<float>(random_() >> 8) * 0x1p-24F;
  }

  void add(float x, float y, const Vector& size, float lift, float reflectance, float porosity,
           Label label) {
    boxes_.push_back({{x - size[0] / 2, y - size[1] / 2, ground + lift},
                      {x + size[0] / 2, y + size[1] / 2, ground + lift + size[2]},
                      reflectance,
                      porosity,
                      label});
  }

  void cast(const Vector& ray, std::vector<float>& points) {
    const Vector inverse{1 / ray[0], 1 / ray[1], 1 / ray[2]};
    float nearest = range;
    const Box* hit = nullptr;
    for (const Box& box : boxes_) {
      float enter = 0;
      float leave = nearest;
      for (int axis = 0; axis < 3; ++axis) {
        const float low = box.low[axis] * inverse[axis];
        const float high = box.high[axis] * inverse[axis];
        enter = std::max(enter, std::min(low, high));
        leave = std::min(leave, std::max(low, high));
      }
      if (enter < leave) {
        nearest = enter;
        hit = &box;
      }
    }
    if (!hit) return;
    const float distance = nearest + uniform(-0.02F, 0.02F + hit->porosity);
    for (const float component : ray) points.push_back(component * distance);
    points.push_back(hit->reflectance + uniform(-0.05F, 0.05F));
    labels_.push_back(hit->label);
  }

  std::mt19937 random_;
  std::vector<int> labels_;
  std::vector<Box> boxes_;
};

}  // namespace example
