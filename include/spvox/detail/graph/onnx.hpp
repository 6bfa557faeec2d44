// Reads an ONNX file. It needs protozero.
//
// Field numbers are those of onnx.proto. A field that is not named here is skipped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/detail/graph/onnx_model.hpp"
#include "spvox/detail/readers/file.hpp"

namespace spvox::detail {

class OnnxParser {
 public:
  static constexpr std::uint64_t max_bytes = (1U << 31) - 1;  // protobuf's own limit
  static constexpr std::size_t max_nodes = OnnxModel::max_nodes;
  static constexpr std::size_t max_parts = OnnxModel::max_parts;

  explicit OnnxParser(InputFile& file) : file_(file) {
    if (file.size() > max_bytes)
      file.reject("has ", file.size(), " bytes, over ONNX's limit of ", max_bytes);
    const std::string bytes = file.read(0, file.size());
    try {
      read_model(Message(bytes));
    } catch (const protozero::exception& error) {
      file.reject("is cut short, or no ONNX file (", error.what(), ")");
    }
    // A file that is cut between its graph and its operator sets is well-formed protobuf.
    if (model.versions.empty())
      file.reject("names no operator set; it is cut short, or no ONNX file");
  }

  OnnxModel model;

 private:
  using Message = protozero::pbf_reader;
  using Wire = protozero::pbf_wire_type;

  /// Whether the field at hand has this number and encoding.
  static bool at(const Message& message, std::uint32_t field, Wire wire = Wire::length_delimited) {
    return message.tag() == field && message.wire_type() == wire;
  }

  /// Reads a repeated field, packed or not, if it is the one at hand.
  static bool append(Message& message, std::uint32_t field, std::vector<std::int64_t>& values) {
    if (at(message, field, Wire::varint)) return values.push_back(message.get_int64()), true;
    if (!at(message, field)) return false;
    for (const std::int64_t value : message.get_packed_int64()) values.push_back(value);
    return true;
  }

  static bool append(Message& message, std::uint32_t field, std::vector<float>& values) {
    if (at(message, field, Wire::fixed32)) return values.push_back(message.get_float()), true;
    if (!at(message, field)) return false;
    for (const float value : message.get_packed_float()) values.push_back(value);
    return true;
  }

  static bool take(Message& message, std::uint32_t field, std::string& words) {
    return at(message, field) && (words = message.get_string(), true);
  }

  static bool take(Message& message, std::uint32_t field, std::int64_t& value) {
    return at(message, field, Wire::varint) && (value = message.get_int64(), true);
  }

  template <class List>
  List& with_room(List& list, std::size_t most, std::string_view what) const {
    if (list.size() >= most) file_.reject("has over ", most, " ", what, ", which is the limit");
    return list;
  }

  void read_model(Message message) {
    while (message.next()) {
      if (at(message, 7)) {
        read_graph(message.get_message());
      } else if (at(message, 8)) {
        std::string domain;
        std::int64_t version = 0;
        for (Message set = message.get_message(); set.next();) {
          if (!take(set, 1, domain) && !take(set, 2, version)) set.skip();
        }
        with_room(model.versions, max_parts, "operator sets")[domain] = version;
      } else if (at(message, 14)) {
        std::string key;
        std::string value;
        for (Message entry = message.get_message(); entry.next();) {
          if (!take(entry, 1, key) && !take(entry, 2, value)) entry.skip();
        }
        if (key.starts_with("spvox."))
          with_room(model.metadata, max_parts, "settings")[key] = value;
      } else {
        message.skip();
      }
    }
  }

  void read_graph(Message graph) {
    while (graph.next()) {
      if (at(graph, 1)) {
        with_room(model.nodes, max_nodes, "nodes").push_back(read_node(graph.get_message()));
      } else if (at(graph, 5)) {
        read_constant(graph.get_message());
      } else if (at(graph, 11)) {
        with_room(model.inputs, 4 * max_nodes, "inputs").push_back(read_port(graph.get_message()));
      } else if (at(graph, 12)) {
        with_room(model.outputs, max_nodes, "outputs").push_back(read_port(graph.get_message()));
      } else {
        graph.skip();
      }
    }
  }

  [[nodiscard]] OnnxNode read_node(Message message) const {
    OnnxNode node;
    while (message.next()) {
      if (at(message, 1)) {
        with_room(node.inputs, max_parts, "inputs in a node").push_back(message.get_string());
      } else if (at(message, 2)) {
        with_room(node.outputs, max_parts, "outputs in a node").push_back(message.get_string());
      } else if (at(message, 5)) {
        with_room(node.attributes, max_parts, "attributes in a node")
            .insert(read_attribute(message.get_message()));
      } else if (!take(message, 3, node.name) && !take(message, 4, node.type) &&
                 !take(message, 7, node.domain)) {
        message.skip();
      }
    }
    return node;
  }

  static std::pair<std::string, OnnxAttribute> read_attribute(Message message) {
    std::string name;
    OnnxAttribute value;
    while (message.next()) {
      if (!take(message, 1, name) && !append(message, 2, value.reals) &&
          !append(message, 3, value.integers) && !take(message, 4, value.words) &&
          !append(message, 7, value.reals) && !append(message, 8, value.integers))
        message.skip();
    }
    return {name, value};
  }

  void read_constant(Message message) {
    std::string name;
    OnnxTensor tensor;
    std::vector<float> floats;
    std::vector<std::int64_t> halves;  // their bits
    std::int64_t location = 0;
    while (message.next()) {
      if (!append(message, 1, tensor.shape) && !take(message, 2, tensor.type) &&
          !append(message, 4, floats) && !append(message, 5, halves) && !take(message, 8, name) &&
          !take(message, 9, tensor.bytes) && !take(message, 14, location))
        message.skip();
    }
    tensor.external = location != 0;
    tensor.bytes.append(reinterpret_cast<const char*>(floats.data()),
                        floats.size() * sizeof(float));
    for (const std::int64_t bits : halves)
      tensor.bytes += {static_cast<char>(bits), static_cast<char>(bits >> 8)};
    auto& constants = with_room(model.constants, 4 * max_nodes, "initializers");
    if (!constants.emplace(name, std::move(tensor)).second)
      file_.reject("has two initializers named ", excerpt(name));
  }

  static OnnxPort read_port(Message message) {
    OnnxPort port;
    while (message.next()) {
      if (at(message, 2)) {
        // TypeProto.tensor_type, its shape, its last dim, and that one's dim_value.
        Message dim = last_of(last_of(last_of(message.get_message(), 1), 2), 1);
        while (dim.next()) {
          if (!take(dim, 1, port.last_extent)) dim.skip();
        }
      } else if (!take(message, 1, port.name)) {
        message.skip();
      }
    }
    return port;
  }

  static Message last_of(Message message, std::uint32_t field) {
    Message last;
    while (message.next(field, Wire::length_delimited)) last = message.get_message();
    return last;
  }

  const InputFile& file_;
};

inline OnnxModel read_onnx(InputFile& file) {
  return file.within_memory([&] { return OnnxParser(file).model; });
}

}  // namespace spvox::detail
