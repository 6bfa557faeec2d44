// What a state dict says of itself. docs/files.md gives the formats.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "spvox/state/state_dict.hpp"

namespace spvox {

/// How a checkpoint stores convolution weights. `in` counts the channels of one group.
enum class WeightLayout : std::uint8_t {
  /// spconv 1.x and mmcv: `[kernel..., in, out]`.
  spconv1,
  /// spconv 2.2 and later: `[out, kernel..., in]`, except that the values of a one-tap layer with
  /// stride 1 and one group lie in `[in, out]` order under that shape.
  spconv2,
  /// spconv 2.0, and 2.1 on a CPU: `[kernel..., out, in]`, with the same exception.
  spconv2_0,
  /// spconv 2.1 on a GPU: as `spconv2_0` for a kernel of over 32 taps, and else as `spconv2`.
  spconv2_1,
  /// `[out, kernel..., in]` with no exception, as a layer's `weight()`.
  plain,
  /// MinkowskiEngine: a `kernel` of `[taps, in, out]` whose first axis runs fastest. The keys of
  /// batch norms and linear layers have a `bn.` or a `linear.` more.
  minkowski,
  /// TorchSparse: that `kernel`, but with the last axis fastest if the taps are even in number.
  torchsparse,
};

[[nodiscard]] constexpr std::string_view name(WeightLayout layout) {
  switch (layout) {
    case WeightLayout::spconv1: return "spconv1";
    case WeightLayout::spconv2: return "spconv2";
    case WeightLayout::spconv2_0: return "spconv2.0";
    case WeightLayout::spconv2_1: return "spconv2.1";
    case WeightLayout::plain: return "plain";
    case WeightLayout::minkowski: return "minkowski";
    case WeightLayout::torchsparse: return "torchsparse";
  }
  return "unknown";
}

namespace detail {

inline constexpr std::array weight_layouts{WeightLayout::spconv1,    WeightLayout::spconv2,
                                           WeightLayout::spconv2_0,  WeightLayout::spconv2_1,
                                           WeightLayout::plain,      WeightLayout::minkowski,
                                           WeightLayout::torchsparse};

inline constexpr const char* weights_format = "spvox-weights";
inline constexpr const char* checkpoint_format = "spvox-checkpoint";
/// Version 1 is the same without ranges for int8.
inline constexpr const char* format_version = "2";
inline constexpr const char* input_range_key = "input_range";

inline std::string metadata_of(const StateDict& dict, const std::string& key) {
  const auto found = dict.metadata.find(key);
  return found == dict.metadata.end() ? "" : found->second;
}

inline std::map<std::string, std::string> format_metadata(const char* format, WeightLayout layout) {
  return {{"format", format},
          {"format_version", format_version},
          {"weight_layout", std::string(name(layout))}};
}

inline std::optional<WeightLayout> recorded_layout(std::string_view operation,
                                                   const StateDict& dict) {
  const std::string format = metadata_of(dict, "format");
  if (format != weights_format && format != checkpoint_format) return std::nullopt;
  if (const std::string version = metadata_of(dict, "format_version");
      version != "1" && version != format_version) {
    fail(operation, "the checkpoint has format version '", version, "' but this spvox reads 1 to ",
         format_version, "; use the spvox that saved it, or a later one");
  }
  const std::string recorded = metadata_of(dict, "weight_layout");
  for (const WeightLayout layout : weight_layouts) {
    if (recorded == name(layout)) return layout;
  }
  fail(operation, "the checkpoint has the weight layout '", recorded,
       "'; it must be spconv1, spconv2, spconv2.0, spconv2.1, plain, minkowski or torchsparse");
}

/// The layout that the file records or the caller names. If both do, they must agree.
inline std::optional<WeightLayout> agreed_layout(std::string_view operation, const StateDict& dict,
                                                 std::optional<WeightLayout> named) {
  const auto recorded = recorded_layout(operation, dict);
  if (recorded && named && recorded != named) {
    fail(operation, "the weights were saved in the layout ", name(*recorded), ", not ",
         name(*named), "; name that one");
  }
  return recorded ? recorded : named;
}

}  // namespace detail

/// The layout that `state_dict`, `make_checkpoint` or the converter recorded; none for the files of
/// others. Throws `InvalidArgument` for a format version that is later than this spvox.
[[nodiscard]] inline std::optional<WeightLayout> recorded_layout(const StateDict& dict) {
  return detail::recorded_layout("recorded_layout", dict);
}

}  // namespace spvox
