// The parts of an ONNX file that a sparse network uses, as they are saved.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace spvox::detail {

struct OnnxAttribute {
  std::vector<std::int64_t> integers;  // an INT is one of them
  std::vector<float> reals;
  std::string words;
};

struct OnnxNode {
  std::string name;
  std::string type;
  std::string domain;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, OnnxAttribute, std::less<>> attributes;
};

struct OnnxTensor {
  std::vector<std::int64_t> shape;
  std::int64_t type = 0;
  std::string bytes;
  bool external = false;
};

/// An input or an output of the graph.
struct OnnxPort {
  std::string name;
  std::int64_t last_extent = 0;  // 0 if it is not stated
};

struct OnnxModel {
  static constexpr std::size_t max_nodes = 1 << 14;
  static constexpr std::size_t max_parts = 256;  // of one node

  std::vector<OnnxNode> nodes;
  std::map<std::string, OnnxTensor> constants;
  std::vector<OnnxPort> inputs;
  std::vector<OnnxPort> outputs;
  std::map<std::string, std::int64_t> versions;  // of each domain
  std::map<std::string, std::string> metadata;
};

}  // namespace spvox::detail
