#include "support/files.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>
#include <spvox/io/safetensors.hpp>
#include <sstream>

namespace test {

std::filesystem::path data_folder() {
  const char* folder = std::getenv("SPVOX_TEST_DATA");
  return folder ? folder : "";
}

spvox::StateDict recorded(const std::string& name) {
  return spvox::io::read_safetensors(data_folder() / "spconv" / (name + ".safetensors"));
}

std::filesystem::path fixture_path(const std::string& name) {
  return std::filesystem::path(__FILE__).parent_path() / ".." / "data" / name;
}

spvox::StateDict fixture(const std::string& name) {
  return spvox::io::read_safetensors(fixture_path(name));
}

spvox::StateDict through_a_file(const spvox::StateDict& dict) {
  const Scratch scratch;
  spvox::io::write_safetensors(scratch.path() / "saved", dict);
  return spvox::io::read_safetensors(scratch.path() / "saved");
}

std::vector<std::string> recordings(const std::string& prefix) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(data_folder() / "spconv")) {
    if (const std::string name = entry.path().stem().string(); name.starts_with(prefix))
      names.push_back(name);
  }
  if (names.empty()) throw std::runtime_error("no recording starts with " + prefix);
  std::ranges::sort(names);
  return names;
}

std::vector<float> numbers(const spvox::StateDict& recording, const std::string& key) {
  std::istringstream list(recording.metadata.at(key));
  std::vector<float> values;
  for (std::string item; std::getline(list, item, ',');) values.push_back(std::stof(item));
  return values;
}

template <class T>
std::vector<T> sorted_by(const spvox::StoredTensor& indices, const spvox::StoredTensor& values) {
  const std::vector<int> cells = indices.values<int>();
  const std::vector<T> unsorted = values.values<T>();
  std::vector<std::size_t> order(indices.shape().front());
  const auto row_of = [&](const auto& matrix, std::size_t row) {
    const std::size_t width = matrix.size() / order.size();
    return std::span(matrix).subspan(row * width, width);
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
    return std::ranges::lexicographical_compare(row_of(cells, a), row_of(cells, b));
  });
  std::vector<T> sorted;
  for (const std::size_t row : order)
    std::ranges::copy(row_of(unsorted, row), back_inserter(sorted));
  return sorted;
}

template std::vector<int> sorted_by(const spvox::StoredTensor&, const spvox::StoredTensor&);
template std::vector<float> sorted_by(const spvox::StoredTensor&, const spvox::StoredTensor&);

Scratch::Scratch()
    : path_(std::filesystem::temp_directory_path() /
            ("spvox-test-" + std::to_string(std::random_device{}()))) {
  std::filesystem::create_directory(path_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path Scratch::write(const std::string& name, const std::string& bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return path_ / name;
}

}  // namespace test
