// Point clouds as bytes, and what reading them gives.
#pragma once

#include <fstream>
#include <sstream>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/random.hpp"

namespace test {

using spvox::io::read_points;

/// Every PCD, PLY and array in tests/data/samples holds these.
inline const std::vector<float> sample_points{1.5F, -2,  0.25F, 7, 1.5F, -2,
                                              3,    200, 0,     4, -8,   65535};

inline std::string sample(const std::string& name) {
  std::ostringstream bytes;
  bytes << std::ifstream(fixture_path("samples/" + name), std::ios::binary).rdbuf();
  return bytes.str();
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

inline std::vector<float> points_in(const std::string& name, const std::string& bytes,
                                    const spvox::io::ReadPointsOptions& options = {}) {
  return read_points(Scratch().write(name, bytes), options, spvox::Cpu{1}).to_vector();
}

inline void check_refused(const std::string& name, const std::string& bytes,
                          const std::string& cause,
                          const spvox::io::ReadPointsOptions& options = {}) {
  check_error<spvox::FileError>([&] { return points_in(name, bytes, options); }, {name, cause});
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string array_file(const std::string& type, const std::string& shape,
                              const std::string& data) {
  const std::string dict =
      "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\2\0", 8) +
         bytes_of(std::vector{static_cast<std::uint32_t>(dict.size())}) + dict + data;
}

}  // namespace test
