// The options that the examples share, on CLI11.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device_name.hpp"
#include "library.hpp"

namespace example {

class CommandLine : public CLI::App {
 public:
  explicit CommandLine(const std::string& description) : CLI::App(description) {
    get_formatter()->label("Usage", "usage");
  }

  /// False if it has printed the help.
  bool read(int argc, char** argv) {
    // As a rule these come from a variable that was never set. CLI11 would take the next word for
    // the value, and so `--output= scan.bin` would overwrite the scan.
    for (const std::string word : std::span(argv, argc).subspan(1)) {
      if (word.empty()) reject("an argument is empty; give it a value, or leave it out");
      if (word.starts_with("--") && word.ends_with('='))
        reject(word.substr(0, word.size() - 1) + " has an empty value; give one, or leave it out");
    }
    try {
      parse(argc, argv);
    } catch (const CLI::CallForHelp&) {
      std::cout << help();
      return false;
    }
    return true;
  }

  CLI::Option* add_file(const std::string& name, std::string& path, const std::string& purpose) {
    const auto no_option = [](const std::string& value) -> std::string {
      return value.starts_with("--") ? "it lacks its value, before " + value : "";
    };
    return add_option(name, path, purpose)
        ->type_name("FILE")
        ->capture_default_str()
        ->check(no_option);
  }

  /// A whole number from `least` on, or a list of those.
  template <class Count>
  CLI::Option* add_count(const std::string& name, Count& count, int least,
                         const std::string& purpose) {
    return add_option(name, count, purpose)
        ->type_name("N")
        ->check(CLI::Range(least, std::numeric_limits<int>::max()).description(""));
  }

  /// A finite number, or an array of those between commas. `form` shows them, as in `X,Y,Z`.
  template <class Numbers>
  CLI::Option* add_numbers(const std::string& name, Numbers& numbers, const std::string& form,
                           const std::string& purpose) {
    const auto finite = [](const std::string& value) -> std::string {
      double number = 0;
      const bool read = CLI::detail::lexical_cast(value, number);
      return read && std::isfinite(number) ? "" : "it takes numbers, got '" + value + "'";
    };
    return add_option(name, numbers, purpose)->delimiter(',')->type_name(form)->check(finite);
  }

  /// Sets `target` to the `Enum` whose number is the place of the value among `names`, from
  /// `first`.
  template <class Enum, class Target>
  CLI::Option* add_choice(const std::string& name, Target& target,
                          std::span<const std::string_view> names, const std::string& purpose,
                          int first = 0) {
    const std::vector<std::string> words(names.begin(), names.end());
    const auto set = [&target, words, first](const std::string& value) {
      target = static_cast<Enum>(first + (std::ranges::find(words, value) - words.begin()));
    };
    return add_option_function<std::string>(name, set, purpose)
        ->type_name("NAME")
        ->check(CLI::IsMember(words));
  }

  void add_device(std::optional<int>& gpu, const std::string& purpose = "default cpu") {
    const auto set = [&gpu](const std::string& value) { gpu = parse_device(value); };
    add_option_function<std::string>("--device", set, purpose)->type_name("cpu|cuda:N");
  }

  void add_threads(std::optional<int>& threads) {
    add_count("--threads", threads, 1, "CPU threads; default all");
  }

  void add_weights(std::string& path, std::optional<spvox::WeightLayout>& layout) {
    constexpr std::string_view layouts[] = {"spconv1", "spconv2", "spconv2.0", "spconv2.1",
                                            "plain"};
    CLI::Option* weights =
        add_file("--weights", path, "a safetensors checkpoint; without one, seeded weights");
    add_choice<spvox::WeightLayout>("--layout", layout, layouts,
                                    "of its convolutions, if neither the file nor its shapes tell; "
                                    "spconv2 is for 2.2 and later")
        ->needs(weights);
  }

  /// Gives the options that it adds.
  std::vector<CLI::Option*> add_reading(spvox::io::ReadPointsOptions& reading) {
    constexpr std::string_view types[] = {"i8",  "u8",  "i16", "u16", "i32", "u32",
                                          "f32", "f64", "i64", "u64", "f16"};
    const auto add_names = [&](const char* name, auto& names, const char* purpose) {
      return add_option(name, names, purpose)
          ->delimiter(',')
          ->allow_extra_args(false)
          ->type_name("NAME,NAME");
    };
    return {add_names("--fields", reading.fields,
                      "the scan's fields to read; default x,y,z and, if it has one, intensity")
                ->expected(3, -1),
            add_names("--raw-fields", reading.raw_fields,
                      "the values of each point in a file with no header, or in an array"),
            add_choice<spvox::FieldType>("--raw-type", reading.raw_type, types,
                                         "their type in such a file", 1),
            add_count("--point-axis", reading.point_axis, 0,
                      "the axis of an array that counts its points, 0 or 1"),
            add_numbers("--origin", reading.origin, "X,Y,Z",
                        "subtracted from the positions, in double; by default none, or for map "
                        "coordinates a place amid the points")};
  }

  /// A scan that may be left out, and the options that say how to read it.
  void add_scan(std::string& path, spvox::io::ReadPointsOptions& reading) {
    CLI::Option* scan = add_file("SCAN", path,
                                 "a .pcd, .ply, .las or .npy, a KITTI .bin or a nuScenes .pcd.bin; "
                                 "without one, a street scene");
    for (CLI::Option* option : add_reading(reading)) option->needs(scan);
  }
};

}  // namespace example
