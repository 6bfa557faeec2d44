// The libFuzzer target of the reader for files that end in FUZZ_EXTENSION; see scripts/fuzz.
//
// Any input must either be read, into memory in proportion to its size, or give a `FileError` of
// one line.
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <spvox/detail/readers/read_cloud.hpp>
#include <spvox/io/safetensors.hpp>
#include <spvox/network.hpp>
#include <stdexcept>
#include <string>

namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

void read_cloud(const std::filesystem::path& path, std::size_t size) {
  // A new handle each time, so that the sanitizer sees no pooled memory.
  const auto points = spvox::io::read_cloud(path, {}, spvox::Cpu{1}).points;
  require(points.extent(1) >= 3, "a cloud has x, y and z");
  require(points.size() <= 88 * static_cast<std::int64_t>(size), "memory follows the file");
  const std::string other = size % 2 == 0                ? "normal"
                            : path.extension() == ".las" ? "return_number"
                                                         : "r";
  const auto chosen = spvox::io::read_points(path, {{"z", other, "x"}}, spvox::Cpu{1});
  require(chosen.extent(0) == points.extent(0), "the choice of fields changes no count");
}

void read_tensors(const std::filesystem::path& path, std::size_t size) {
  for (const auto& [key, tensor] : spvox::io::read_safetensors(path).tensors) {
    require(tensor.bytes().size() <= size, "memory follows the file");
    if (tensor.converts_to<float>()) static_cast<void>(tensor.values<float>());
  }
}

/// A network that loads must run, or refuse its input. As a template it is compiled only if used.
template <class Cpu = spvox::Cpu>
void run_network(const std::filesystem::path& path, bool int8) {
  const Cpu cpu{1};
  const spvox::Network<float, Cpu> network(cpu, path, {.any_shape = true, .int8 = int8});
  const spvox::Tensor<int, 2, spvox::Cpu> indices(cpu, {2, 4}, {0, 0, 0, 0, 0, 4, 4, 3});
  const auto features = spvox::Tensor<float, 2, spvox::Cpu>::zeros(cpu, {2, network.in_channels()});
  try {
    network(spvox::SparseTensor<float, 3, Cpu>(features, indices, 5)).check();
  } catch (const spvox::InvalidArgument& error) {
    require(std::string_view(error.what()).starts_with("spvox::"), "the message is ours");
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto path = std::filesystem::temp_directory_path() /
                           ("spvox-fuzz-" + std::to_string(getpid()) + "." FUZZ_EXTENSION);
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));
  try {
    constexpr std::string_view extension = FUZZ_EXTENSION;
    if constexpr (extension == "onnx") {
      for (const bool int8 : {false, true}) run_network(path, int8);
    } else {
      (extension == "safetensors" ? read_tensors : read_cloud)(path, size);
    }
  } catch (const spvox::FileError& error) {
    require(std::string_view(error.what()).find('\n') == std::string_view::npos, "one line");
  }
  std::filesystem::remove(path);
  return 0;
}
