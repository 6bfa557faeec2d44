// NumPy and laspy wrote the samples.
#include <numeric>

#include "support/cloud_samples.hpp"

namespace test {
namespace {

std::string with_byte(std::string bytes, std::size_t position, int value) {
  bytes.at(position) = static_cast<char>(value);
  return bytes;
}

}  // namespace

TEST_SUITE("io") {
  TEST_CASE("an array gives all its columns, in any order and precision") {
    for (const std::string name : {"float32.npy", "fortran.npy"}) {
      CHECK((points_in(name, sample(name)) == sample_points));
      CHECK((points_in(name, sample(name), {{"intensity"}}) == std::vector<float>{7, 200, 65535}));
    }
    const std::string six = array_file("'<f4'", "(2, 6)", bytes_of(sample_points));
    CHECK((points_in("a.npy", six) == sample_points));
    CHECK((points_in("a.npy", six, {{"5"}}) == std::vector<float>{-2, 65535}));
    CHECK(
        (points_in("a.npy", six, {.fields = {"R"}, .raw_fields = {"x", "y", "z", "r", "g", "b"}}) ==
         std::vector<float>{7, 4}));
    CHECK((spvox::io::read_point_fields(Scratch().write("a.npy", six)) ==
           std::vector<std::string>{"x", "y", "z", "3", "4", "5"}));
    const std::vector halves{spvox::Half{1}, spvox::Half{-2}, spvox::Half{0.5F}};
    CHECK((points_in("a.npy", array_file("'<f2'", "(1L, 3L)", bytes_of(halves))) ==
           std::vector<float>{1, -2, 0.5F}));
    CHECK(points_in("a.npy", array_file("'<f8'", "(0, 3)", "")).empty());
  }

  TEST_CASE("an array that is no cloud is refused by its shape or its type") {
    const std::string data = bytes_of(sample_points);
    check_refused("a.npy", array_file("'<f4'", "(12,)", data), "shape [12]");
    check_refused("a.npy", array_file("'<f4'", "(3, 100)", std::string(1200, '\0')),
                  "shape [3, 100]");
    check_refused("a.npy", array_file("'<f4'", "(-3, 4)", data), "no valid shape");
    check_refused("a.npy", array_file("'<f4'", "(1000000000000, 4)", data),
                  "promises 1000000000000");
    check_refused("a.npy", array_file("'<f4'", "(2, 4)", data), "more data");
    check_refused("a.npy", array_file("'|O'", "(3, 4)", data), "type '|O'");
    check_refused("a.npy", array_file("[('x', '<f4')]", "(12,)", data), "no field 'y'");
    check_refused("a.npy", array_file("[('x', '|O')]", "(6,)", data), "type '|O'");
    check_refused("a.npy", array_file(std::string(99, '['), "(6,)", data), "no valid dict");
    check_refused("a.npy", sample("float32.npy"), "4 columns", {.raw_fields = {"x", "y", "z"}});
  }

  TEST_CASE("a structured array has its fields by name, in any type and byte order") {
    const std::string bytes = sample("structured.npy");
    CHECK((points_in("a.npy", bytes) == sample_points));
    CHECK((points_in("a.npy", bytes, {{"when", "normal", "colour.g"}}) ==
           std::vector<float>{1, 0, 1, 2, 4, 2, 3, 4, 5, 5, 3, 6, 7, 8, 6}));
    check_refused("a.npy", bytes, "no field 'label'", {{"label"}});
  }

  TEST_CASE("an array that may have its points on either axis needs the option") {
    std::vector<float> values(9 * 4096);
    std::iota(values.begin(), values.end(), 0.0F);
    const std::string bytes = array_file("'<f4'", "(9, 4096)", bytes_of(values));
    check_refused("a.npy", bytes, "[columns, points]; give the option point_axis");
    CHECK((points_in("a.npy", bytes, {.point_axis = 0}) == values));
    const auto turned = points_in("a.npy", bytes, {.fields = {"x", "8"}, .point_axis = 1});
    REQUIRE(turned.size() == 2 * 4096);
    CHECK((std::vector(turned.begin(), turned.begin() + 4) ==
           std::vector<float>{0, 32768, 1, 32769}));
    CHECK((points_in("a.npy", array_file("'<f4'", "(1, 3, 4)", bytes_of(sample_points))) ==
           sample_points));
  }

  TEST_CASE("LAS has its flags, its waveform fields and its extra dimensions, up to 1.5") {
    for (const std::string name : {"extra13.las", "extra15.las"}) {
      INFO(name);
      const std::string bytes = sample(name);
      CHECK((points_in(name, bytes + "junk") ==
             std::vector<float>{1.5F, -2, 0.25F, 7, 0, 4, -8, 200}));
      CHECK((points_in(name, bytes, {{"Reflectance", "normal", "extra_intensity", "z_t"}}) ==
             std::vector<float>{-7.5F, 1, 1.5F, 0.75F, 0.5F, 0.5F, 3, -2, 0, 2, 2, 4}));
      CHECK((points_in(name, bytes,
                       {{"scan_direction_flag", "edge_of_flight_line", "synthetic", "key_point",
                         "withheld", "classification"}}) ==
             std::vector<float>{1, 0, 1, 0, 1, 2, 0, 1, 1, 1, 0, 31}));
    }
    CHECK((points_in("a.las", sample("extra15.las"), {{"overlap", "scanner_channel"}}) ==
           std::vector<float>{0, 2, 1, 3}));
  }

  TEST_CASE("LAS is scaled in double, and has its fields under laspy's names") {
    for (const std::string name : {"v12.las", "v14.las"}) {
      INFO(name);
      CHECK((points_in(name, sample(name), {.origin = {0, 5000000, 0}}) ==
             std::vector<float>{1.5F, 0.05F, 0.25F, 7, 1.5F, 0.2F, 3, 200, 0, -4, -8, 65535}));
      CHECK((points_in(
                 name, sample(name),
                 {{"classification", "return_number", "number_of_returns", "gps_time", "blue"}}) ==
             std::vector<float>{2, 1, 3, 0.5F, 9, 6, 2, 3, 1, 8, 31, 7, 7, 2, 60000}));
    }
    const std::string las = sample("v12.las");
    check_refused("a.laz", with_byte(las, 104, 128 + 3), "laszip -i");
    check_refused("a.las", with_byte(las, 104, 11), "point format 11");
    check_refused("a.las", with_byte(las, 105, 20), "points of 20 bytes");
    check_refused("a.las", with_byte(las, 107, 2), "correct the header");
    check_refused("a.las", with_byte(las, 110, 127), "promises");
  }

  TEST_CASE("an array or a LAS file that is cut before its last point is refused") {
    for (const std::string name : {"float32.npy", "fortran.npy", "v12.las", "v14.las"}) {
      const std::string bytes = sample(name);
      const std::size_t end =
          bytes.size() - (name == "v14.las" ? 67 : 0);  // less its extended record
      check_refused(name, bytes.substr(0, end - 1), "cut short");
      for (std::size_t size = 0; size < end; ++size) check_refused(name, bytes.substr(0, size), "");
    }
  }
}

}  // namespace test
