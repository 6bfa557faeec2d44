// Clouds whose numbers are not floats.
#include <iomanip>

#include "support/cloud_samples.hpp"

namespace test {
namespace {

/// The same points of x, y and z in each format that holds doubles, by file name.
std::map<std::string, std::string> in_each_format(const std::vector<double>& values) {
  const std::string count = std::to_string(values.size() / 3);
  const std::string pcd = "FIELDS x y z\nSIZE 8 8 8\nPOINTS " + count + "\nDATA ";
  std::ostringstream text;
  for (std::size_t i = 0; i < values.size(); ++i)
    text << std::setprecision(17) << values[i] << (i % 3 == 2 ? '\n' : ' ');
  return {{"a.npy", array_file("'<f8'", "(" + count + ", 3)", bytes_of(values))},
          {"a.pcd", pcd + "binary\n" + bytes_of(values)},
          {"b.pcd", pcd + "ascii\n" + text.str()},
          {"a.ply", "ply\nformat binary_little_endian 1.0\nelement vertex " + count +
                        "\nproperty double x\nproperty double y\nproperty double z\nend_header\n" +
                        bytes_of(values)}};
}

void check_kept(const std::string& name, const std::string& bytes,
                const std::vector<double>& values, double tolerance,
                const spvox::io::ReadPointsOptions& options = {}) {
  const auto cloud = spvox::io::read_cloud(Scratch().write(name, bytes), options, spvox::Cpu{1});
  const auto read = cloud.points.to_vector();
  REQUIRE(read.size() == values.size());
  double worst = 0;
  for (std::size_t i = 0; i < read.size(); ++i)
    worst =
        std::max(worst, std::abs(read[i] + cloud.offsets[i % cloud.offsets.size()] - values[i]));
  CHECK(worst <= tolerance);
  CHECK(std::ranges::equal(cloud.origin, std::span(cloud.offsets).first(3)));
}

}  // namespace

TEST_SUITE("io") {
  TEST_CASE("map coordinates get an origin, or a message that names one") {
    const std::vector<double> values{0, 5000000.05, 0, 0, 5000000.10, 0, 0, 5000000.20, 0};
    for (const auto& file : in_each_format(values)) {
      INFO(file.first);
      const auto& [name, bytes] = file;
      check_refused(name, bytes, "the origin 0,5000000,0 ");
      check_kept(name, bytes, values, 1e-7);
    }
    const std::string las = sample("v14.las");
    check_refused("a.las", las, ",5000000,");
    check_kept("a.las", las,
               {1.5, 5000000.05, 0.25, 7, 1.5, 5000000.2, 3, 200, 0, 4999996, -8, 65535}, 1e-6);
    check_error<spvox::FileError>(
        [&] { return spvox::io::read_cloud(Scratch().write("a.las", las), {.origin = {1, 0, 0}}); },
        {"the origin"});
  }

  TEST_CASE("the origin suits degrees and stray points, and clouds near 0 get none") {
    Random random(21);
    const auto cloud = [&](const std::array<double, 3>& middle, double side) {
      std::vector<double> values(3 * 2000);
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = middle[i % 3] + side / 3 * random.real(-1, 1);
      return values;
    };
    const auto degrees = cloud({11.57, 48.13, 0}, 0.003);
    check_kept("a.npy", in_each_format(degrees).at("a.npy"), degrees, 1e-9);
    auto strays = cloud({691000, 5334000, 520}, 300);
    std::fill_n(strays.begin(), 3 * 1200, 0.0);
    strays[0] = strays[1] = 64;
    check_kept("a.npy", in_each_format(strays).at("a.npy"), strays, 1e-4);
    for (const auto& near :
         {cloud({0, 0, 0}, 200), cloud({100, 900, 3}, 9), cloud({0, 0, 0}, 1e6)}) {
      CHECK((points_in("a.npy", in_each_format(near).at("a.npy")) ==
             std::vector<float>(near.begin(), near.end())));
    }
  }

  TEST_CASE("a time that floats would flatten gets an offset, or a message") {
    const std::vector<double> values{1, 2, 3, 1.7e9 + 0.25, 4, 5, 6, 1.7e9 + 0.5};
    const std::string bytes = array_file("'<f8'", "(2, 4)", bytes_of(values));
    const spvox::io::ReadPointsOptions options{.raw_fields = {"x", "y", "z", "time"}};
    check_refused("a.npy", bytes, "values of 'time' near 1700000001", options);
    check_kept("a.npy", bytes, values, 0, options);
    // One sweep late in a day, and two flights a day apart.
    for (const auto& [start, step, gap] : {std::array{9e4, 1e-4, 0.0}, {3e8, 0.02, 86400.0}}) {
      std::vector<double> points;
      for (int i = 0; i < 1000; ++i)
        points.insert(points.end(), {1, 2, 3, start + i * step + i % 2 * gap});
      check_kept("a.npy", array_file("'<f8'", "(1000, 4)", bytes_of(points)), points, step / 4,
                 options);
    }
  }

  TEST_CASE("a raw scan with many values a point is told by them") {
    Random random(23);
    auto values = random.values(13 * 4000);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= i % 13 < 3 ? 50 : 1;
    check_refused("a.bin", bytes_of(values), "13 floats");
  }

  TEST_CASE("a raw scan of doubles is read as one, and another type is named") {
    Random random(22);
    auto floats = random.values(4 * 5000);
    for (float& value : floats)
      value /= 3;  // so that their last bits are in use, as a sensor's are
    const std::vector<double> widened(floats.begin(), floats.end());
    std::vector<double> thirds;
    std::vector<double> whole;
    std::vector<spvox::Half> halves;
    for (const double value : widened) {
      thirds.push_back(value / 3);
      whole.push_back(std::round(100 * value));
      halves.emplace_back(static_cast<float>(value / 1000));
    }
    for (const auto& values : {widened, thirds})
      CHECK((points_in("a.bin", bytes_of(values)) ==
             std::vector<float>(values.begin(), values.end())));
    CHECK(points_in("a.bin", sample("doubles.bin"), {.raw_fields = {"x", "y", "z"}}).size() == 96);
    check_refused("a.bin", bytes_of(whole), "may hold float64");
    check_refused("a.bin", bytes_of(halves), "raw_type");
    CHECK((points_in("a.bin", bytes_of(whole), {.raw_type = spvox::FieldType::f64}) ==
           std::vector<float>(whole.begin(), whole.end())));
    CHECK((points_in("a.bin", bytes_of(halves), {.raw_type = spvox::FieldType::f16}) ==
           std::vector<float>(halves.begin(), halves.end())));
  }
}

}  // namespace test
