// One scan of SemanticKITTI (Behley et al., ICCV 2019), with the 19 classes of its benchmark.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "common/library.hpp"
#include "common/reject.hpp"
#include "dataset.hpp"

namespace train {

/// Each class, and the numbers that stand for it in a file.
inline std::vector<std::pair<std::string, std::vector<std::uint32_t>>> semantic_kitti_classes() {
  return {{"car", {10, 252}},
          {"bicycle", {11}},
          {"motorcycle", {15}},
          {"truck", {18, 258}},
          {"other-vehicle", {13, 16, 20, 256, 257, 259}},
          {"person", {30, 254}},
          {"bicyclist", {31, 253}},
          {"motorcyclist", {32, 255}},
          {"road", {40, 60}},
          {"parking", {44}},
          {"sidewalk", {48}},
          {"other-ground", {49}},
          {"building", {50}},
          {"fence", {51}},
          {"vegetation", {70}},
          {"trunk", {71}},
          {"terrain", {72}},
          {"pole", {80}},
          {"traffic-sign", {81}}};
}

inline std::filesystem::path labels_of(const std::filesystem::path& scan) {
  auto beside = std::filesystem::path(scan).replace_extension(".label");
  auto in_sequence = scan.parent_path() / ".." / "labels" / beside.filename();
  return !exists(beside) && exists(in_sequence) ? in_sequence : beside;
}

/// The low half of each number is the class.
inline std::vector<std::uint32_t> read_labels(const std::filesystem::path& path,
                                              std::int64_t points) {
  std::error_code error;
  const auto bytes = std::filesystem::file_size(path, error);
  if (error)
    example::reject(path.string() + " cannot be read: " + error.message() +
                    "; name the labels after the scan");
  if (std::cmp_not_equal(bytes, 4 * points)) {
    example::reject(path.string() + " has " + std::to_string(bytes) +
                    " bytes, not 4 for each of the " + std::to_string(points) +
                    " points; give the labels of this scan");
  }
  std::vector<std::uint32_t> numbers(points);
  if (!std::ifstream(path, std::ios::binary)
           .read(reinterpret_cast<char*>(numbers.data()), 4 * points)) {
    example::reject(path.string() + " cannot be read");
  }
  return numbers;
}

/// Holds out every fifth sector of 12 degrees. Training sees neither its labels nor its points.
inline Dataset semantic_kitti(const std::string& scan, const std::string& labels,
                              const spvox::Cpu& cpu) {
  const auto points = spvox::io::read_points(scan, {{"x", "y", "z", "intensity"}}, cpu);
  const auto numbers = read_labels(labels.empty() ? labels_of(scan) : std::filesystem::path(labels),
                                   points.extent(0));
  const auto classes = semantic_kitti_classes();
  Dataset data{"", {}, {Cloud{}}, {}};
  std::vector<int> class_of(1 << 16, unlabelled);
  for (const auto& [name, members] : classes) {
    for (const std::uint32_t number : members)
      class_of[number] = static_cast<int>(data.classes.size());
    data.classes.push_back(name);
  }
  for (std::int64_t i = 0; i < points.extent(0); ++i) {
    const float* point = &points(i, 0);
    if (!std::all_of(point, point + 4, [](float value) { return std::isfinite(value); })) continue;
    const int label = class_of[numbers[i] & 0xffff];
    const bool held_out = static_cast<int>(30 * bearing(point)) % 5 == 2;
    if (!held_out) data.training[0].add(point, label);
    data.test.add(point, held_out ? label : unlabelled);
  }
  // The grid is fitted to the points, so every finite one is in range.
  data.description = scan + " as x,y,z,intensity, " + std::to_string(data.test.labels.size()) +
                     " of " + std::to_string(points.extent(0)) +
                     " points finite, tested on a fifth of its sectors";
  for (const Cloud& part : {data.training[0], data.test}) {
    if (std::ranges::count(part.labels, unlabelled) == std::ssize(part.labels)) {
      example::reject(scan + " has too few labelled points both to train and to test on");
    }
  }
  return data;
}

}  // namespace train
