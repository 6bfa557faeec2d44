// Reference data, and files that a test makes.
#pragma once

#include <filesystem>
#include <spvox/state/state_dict.hpp>
#include <string>
#include <vector>

namespace test {

/// The folder that `SPVOX_TEST_DATA` names, or an empty path.
std::filesystem::path data_folder();

/// `spconv/NAME.safetensors` in that folder.
spvox::StateDict recorded(const std::string& name);

/// A file in tests/data.
std::filesystem::path fixture_path(const std::string& name);
spvox::StateDict fixture(const std::string& name);

/// `dict`, written to a file and read again.
spvox::StateDict through_a_file(const spvox::StateDict& dict);

/// The names of the recordings that start with `prefix`.
std::vector<std::string> recordings(const std::string& prefix);

/// A metadata value such as `3,1,1`.
std::vector<float> numbers(const spvox::StateDict& recording, const std::string& key);

/// The rows of `values` in the order that sorts the rows of `indices`.
template <class T>
std::vector<T> sorted_by(const spvox::StoredTensor& indices, const spvox::StoredTensor& values);

/// An empty folder that is removed again.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path write(const std::string& name,
                                            const std::string& bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace test
