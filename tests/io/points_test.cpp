#include <fstream>
#include <sstream>

#include "support/cloud_samples.hpp"

namespace test {
namespace {

constexpr std::array samples{"ascii.pcd",  "binary.pcd", "compressed.pcd", "ascii.ply",
                             "little.ply", "big.ply",    "kitti.bin"};

}  // namespace

TEST_SUITE("io") {
  TEST_CASE("every encoding gives x, y, z and intensity, or the fields chosen") {
    for (const std::string name : samples) {
      INFO(name);
      CHECK((points_in(name, sample(name)) == sample_points));
      CHECK((points_in(name, sample(name), {{"Intensity", "y"}, {0, 1, 0}}) ==
             std::vector<float>{7, -3, 200, -3, 65535, 3}));
      check_refused(name, sample(name), "no field 'ring'; choose among [x, ", {{"x", "ring"}});
      if (name.ends_with(".bin")) continue;
      CHECK((points_in("misnamed.bin", sample(name)) == sample_points));
      CHECK(points_in(name, replaced(sample(name), "intensity", "other")).size() == 9);
      CHECK(points_in(name, replaced(sample(name), "intensity", "scalar_Intensity")).size() == 12);
      if (!name.ends_with(".pcd")) continue;
      CHECK((points_in(name, sample(name), {{"normal"}}) ==
             std::vector<float>{-1, 0, 1, -1, 0, 1, -1, 0, 1}));
    }
  }

  TEST_CASE("the name of a raw scan gives its record, unless the caller does") {
    const std::string bytes = sample("kitti.bin");
    CHECK((points_in("000000.BIN", bytes) == sample_points));
    CHECK(points_in("empty.bin", "").empty());
    CHECK((points_in("top.pcd.bin", bytes.substr(0, 40)) ==
           std::vector<float>{1.5F, -2, 0.25F, 7, -2, 3, 200, 0}));
    CHECK(
        (points_in("top.pcd.bin", bytes.substr(0, 40), {{"ring"}}) == std::vector<float>{1.5F, 4}));
    CHECK((points_in("scan.pcd", bytes, {.raw_fields = {"z", "a", "b", "c", "y", "x"}}) ==
           std::vector<float>{-2, 1.5F, 1.5F, 65535, -8, 3}));
  }

  TEST_CASE("a text reads the same however it was saved") {
    for (const std::string name : {"ascii.pcd", "ascii.ply"}) {
      const std::string clean = sample(name);
      std::string upper = clean;
      for (char& c : upper) c = static_cast<char>(std::toupper(c));
      for (const std::string& text :
           {upper, spvox::detail::lower_case(clean), replaced(clean, "\n", "\r\n"),
            replaced(clean, "\n", "\r"), replaced(clean, " ", "\t"), "\xEF\xBB\xBF" + clean,
            "\n" + replaced(clean, "\n", " \n\t\n  "), clean.substr(0, clean.size() - 1),
            replaced(clean, "0.25", "+2.5E-1"), replaced(clean, "\n", " # note\n")}) {
        INFO(text);
        CHECK((points_in(name, text) == sample_points));
      }
      CHECK(std::isnan(points_in(name, replaced(clean, "0.25", "NaN"))[2]));
      check_refused(name, replaced(clean, "0.25", "0,25"),
                    "'0,25' is no number; use decimal points");
      check_refused(name, replaced(clean, "0.25", "1e999"), "'1e999' is out of range");
      check_refused(name, replaced(clean, " 200", ""), name == "ascii.pcd" ? "line 13" : "line 18");
      check_refused(name, std::string("\xFF\xFEp\0l\0", 6), "UTF-16");
    }
    const std::string binary = sample("big.ply");
    const std::size_t body = binary.find("end_header\n") + 11;
    CHECK((points_in("a.ply", replaced(binary.substr(0, body), "\n", "\r\n") +
                                  binary.substr(body)) == sample_points));
  }

  TEST_CASE("binary data that starts with a line feed is never shifted") {
    const std::string header = "FIELDS x y z\nSIZE 1 1 1\nTYPE U U U\nPOINTS 1\nDATA binary\n";
    const std::string data("\n\1\0", 3);
    for (const char* end : {"\n", "\r\n", "\r"}) {
      for (const std::string& tail : {std::string(), std::string("\n"), std::string(64, '\0')}) {
        CHECK((points_in("a.pcd", replaced(header, "\n", end).append(data).append(tail)) ==
               std::vector<float>{10, 1, 0}));
      }
    }
    check_refused("a.pcd", header + "\n" + data, "blank line");
    check_refused("a.pcd", header + "\r\n" + data, "blank line");
  }

  TEST_CASE("PCD padding may repeat, and may be left out of the data") {
    const std::string header =
        "FIELDS _ x _ y z _\nSIZE 1 2 1 1 8 4\nTYPE U I U U F U\n"
        "COUNT 3 1 1 1 1 1\nPOINTS 1\nDATA ";
    const std::string record("...\xFE\xFF.\x09\0\0\0\0\0\0\xE0\x3F....", 19);
    const std::vector<float> point{-2, 9, 0.5F};
    CHECK((points_in("a.pcd", header + "binary\n" + record + std::string(99, '\0')) == point));
    CHECK((points_in("a.pcd", header + "binary_compressed\n" +
                                  std::string("\x14\0\0\0\x13\0\0\0\x12", 9) + record) == point));
    CHECK((points_in("a.pcd", header + "ascii\n0 0 0 -2 0 9 .5 0\n") == point));
    CHECK((points_in("a.pcd", header + "ascii\n-2 9 .5\n") == point));
    for (const std::string data : {"ascii", "binary\n", "binary_compressed\n"}) {
      CHECK(points_in("a.pcd", replaced(header, "POINTS 1", "WIDTH 0\nHEIGHT 0") + data).empty());
    }
  }

  TEST_CASE("a PCD field of COUNT 0 takes no room, unless all have it") {
    const std::vector<float> points{1, 2, 3, 40, 5, 6, 7, 80};
    for (const std::string fields :
         {"x y z _ intensity\nCOUNT 1 1 1 0 1", "x y z ring intensity\nCOUNT 1 1 1 0 1",
          "x y z intensity\nCOUNT 0 0 0 0"}) {
      const std::string header = "FIELDS " + fields + "\nPOINTS 2\nDATA ";
      CHECK((points_in("a.pcd", header + "binary\n" + bytes_of(points)) == points));
      CHECK((points_in("a.pcd", header + "ascii\n1 2 3 40\n5 6 7 80") == points));
    }
  }

  TEST_CASE("PCD fields may be truth values, halves, or packed colours") {
    CHECK((points_in("a.pcd",
                     "FIELDS x y z\nSIZE 1 2 1\nTYPE B F U\nPOINTS 1\nDATA binary\n\1\1\xC4\3") ==
           std::vector<float>{1, -4.00390625F, 3}));
    const auto colour = [](const std::string& type, const std::string& data) {
      return points_in("a.pcd", "FIELDS rgba\nTYPE " + type + "\nPOINTS 1\nDATA " + data,
                       {{"r", "g", "b", "a"}});
    };
    // As a float this is a signalling NaN, which a conversion would change.
    CHECK((colour("F", "binary\n\3\2\x81\xFF") == std::vector<float>{129, 2, 3, 255}));
    CHECK((colour("U", "ascii\n4286644739") == std::vector<float>{129, 2, 3, 255}));
    CHECK((colour("F", "ascii\n4.2108e+06") == std::vector<float>{128, 128, 224, 74}));
    CHECK(std::isnan(colour("F", "ascii\nnan")[0]));
  }

  TEST_CASE("a text longer than the limit on headers may end its lines in CR") {
    std::string text = "FIELDS x y z\rPOINTS 200000\rDATA ascii\r";
    for (int i = 0; i < 200000; ++i) text += "1 2 3\r";
    CHECK(points_in("a.pcd", text).size() == 600000);
  }

  TEST_CASE("a raw scan of another width is refused, with the option that reads it") {
    Random random(7);
    const std::vector<std::vector<double>> layouts{{5, 5, 2, 255, 255, 255},
                                                   {3, 6, 1, 1, 1, 1},
                                                   {50, 50, 3, 255, 31},
                                                   {70, 70, 3, 1, 1, 0},
                                                   {50, 50, 2}};
    const auto scan = [&](const std::vector<double>& sizes) {
      const auto values = random.values(1200 * sizes.size());
      std::vector<float> floats(values.size());
      for (std::size_t i = 0; i < values.size(); ++i)
        floats[i] = static_cast<float>(values[i] * sizes[i % sizes.size()]);
      return bytes_of(floats);
    };
    for (const auto& sizes : layouts) {
      const std::string bytes = scan(sizes);
      check_refused("a.bin", bytes, std::to_string(sizes.size()) + " floats a point");
      std::vector<std::string> names{"x", "y", "z", "r", "g", "b"};
      names.resize(sizes.size());
      CHECK(points_in("a.bin", bytes, {.raw_fields = names}).size() == 3 * 1200);
    }
    check_refused("a.bin", std::string(20, '\0'), "raw_fields");
    check_refused("a.pcd.bin", scan({50, 50, 3, 1}), "4 floats a point");
    for (const auto& sizes :
         {std::vector<double>{50, 50, 3, 1}, {1, 1, 1, 1}, {0, 0, 0, 0}, {9, 1, 9, 1}}) {
      CHECK(points_in("a.bin", scan(sizes)).size() == 4 * 1200);
    }
  }

  TEST_CASE("an origin keeps map coordinates apart") {
    const std::string text =
        "ply\r\nformat ascii 1.0\r\nelement face 1\r\nproperty list uchar int vertex_indices\r\n"
        "element vertex 2\r\nproperty double x\r\nproperty double y\r\nproperty double z\r\n"
        "end_header\r\n2 0 1\r\n0 5000000.05 0\r\n0 5000000.20 0";
    CHECK((points_in("a.ply", text, {.origin = {0, 5000000, 0}}) ==
           std::vector<float>{0, 0.05F, 0, 0, 0.2F, 0}));
  }

  TEST_CASE("a binary file that is cut anywhere is refused") {
    for (const std::string name : {"binary.pcd", "compressed.pcd", "little.ply", "big.ply"}) {
      const std::string bytes = sample(name);
      check_refused(name, bytes.substr(0, bytes.size() - 1), "cut short");
      for (std::size_t size = 0; size < bytes.size(); ++size)
        check_refused(name, bytes.substr(0, size), "");
    }
    check_refused("a.bin", sample("kitti.bin").substr(1), "47 bytes");
    check_refused("a.pcd", replaced(sample("ascii.pcd"), "0 0 0 4 -8 65535 -1 0 1\n", ""),
                  "after 2 of its 3");
  }

  TEST_CASE("a header must agree with its data, and keep to the limits") {
    for (const std::string name : samples) {
      if (name.ends_with(".bin")) continue;
      const auto claiming = [&](const std::string& count) {
        if (name.ends_with(".ply")) return replaced(sample(name), "vertex 3", "vertex " + count);
        return replaced(sample(name), "WIDTH 3\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 3",
                        "POINTS " + count);
      };
      check_refused(name, claiming("1000000000000"), "promises 1000000000000");
      check_refused(name, claiming("99999999999999999999"), "out of range");
      check_refused(name, claiming("-3"), "'-3' is no count");
      check_refused(name, claiming("2"), name == "ascii.ply" ? "line 19" : "correct the header");
    }
    const std::string pcd = sample("binary.pcd");
    check_refused("a.pcd", replaced(pcd, "WIDTH 3", "WIDTH 4"), "make them agree");
    check_refused("a.pcd", replaced(pcd, "HEIGHT 1", "HEIGHT 9223372036854775809"),
                  "over the limit");
    check_refused("a.pcd", replaced(pcd, "SIZE 4 1 8", "SIZE 4 1"),
                  "6 FIELDS but 5 values of SIZE");
    check_refused("a.pcd", replaced(pcd, "SIZE 4", "SIZE 3"), "SIZE 3");
    check_refused("a.pcd", replaced(pcd, "COUNT 1 2", "COUNT 1 2000000"), "over the limit");
    check_refused("a.pcd", replaced(pcd, "_ y", "x y"), "several fields named 'x'");
    check_refused("a.pcd", replaced(pcd, "binary", "zip"), "got 'zip'");
    check_refused("a.pcd", replaced(pcd, "DATA", std::string(1 << 20, '\n') + "DATA"),
                  "header over the limit");
    std::string damaged = sample("compressed.pcd");
    damaged.back() = '\x7F';  // a repeat from before the start
    check_refused("a.pcd", damaged, "damaged");
    const std::string ply = sample("big.ply");
    check_refused("a.ply", replaced(ply, "vertex 3", "point 3"), "no element 'vertex'");
    check_refused("a.ply", replaced(ply, "double", "real"), "'real' is no PLY type");
    check_refused("a.ply", replaced(replaced(ply, "list uchar", "list char"), "r\n\3", "r\n\xFD"),
                  "list of -3");
    check_refused("a.ply", ply, "list in 'marks'", {{"marks"}});
  }

  TEST_CASE("a scan that cannot be read names the file and the cause") {
    const Scratch scratch;
    for (const auto& path : {scratch.path() / "absent.bin", scratch.path()}) {
      check_error<spvox::FileError>([&] { return read_points(path); },
                                    {path.string(), "cannot be read"});
    }
    check_refused("scan.las", std::string(32, 'a'), "no known format");
  }
}

TEST_SUITE("public_clouds" * doctest::skip(data_folder().empty())) {
  TEST_CASE("public files give the counts and means that their README records") {
    std::ifstream readme(data_folder() / "README.md");
    const auto number_at = [](const std::string& line, std::size_t position) {
      return std::stoll(line.substr(line.rfind(' ', position) + 1));
    };
    int files = 0;
    std::string name;
    for (std::string line; std::getline(readme, line);) {
      if (line.starts_with("## ")) name = line.substr(3);
      if (!line.starts_with("- contents:") || name.ends_with(".label")) continue;
      INFO(name);
      ++files;
      const auto points = read_points(data_folder() / name);
      const std::string ahead = name.ends_with(".ply")   ? "element vertex "
                                : name.ends_with(".pcd") ? "POINTS "
                                                         : "contents: ";
      CHECK(points.extent(0) == number_at(line, line.find(ahead) + ahead.size()));
      const std::string mean = " non-finite points; mean xyz of finite points ";
      if (line.find(mean) == std::string::npos) continue;

      std::int64_t finite = 0;
      std::array<double, 3> sums{};
      for (std::int64_t i = 0; i < points.extent(0); ++i) {
        if (!std::isfinite(points(i, 0) + points(i, 1) + points(i, 2))) continue;
        ++finite;
        for (int axis = 0; axis < 3; ++axis) sums[axis] += points(i, axis);
      }
      CHECK(points.extent(0) - finite == number_at(line, line.find(mean) - 1));
      std::istringstream means(line.substr(line.find(mean) + mean.size()));
      for (const double sum : sums) {
        double expected = 0;
        means >> expected;
        CHECK(sum / static_cast<double>(finite) ==
              doctest::Approx(expected).epsilon(1e-6).scale(0));
      }
    }
    CHECK(files == 18);
    std::ostringstream sweep;
    sweep << std::ifstream(data_folder() / "scans/nuscenes_lidar_top.pcd.bin", std::ios::binary)
                 .rdbuf();
    check_refused("sweep.bin", sweep.str(), "5 floats a point");
    const auto shelf = [](const char* file) {
      return read_points(data_folder() / "ply" / file).to_vector();
    };
    CHECK(relative_error(shelf("platonic_shelf_be.ply"), shelf("platonic_shelf_ascii.ply")) < 1e-7);
    CHECK(relative_error(shelf("icosahedron_le.ply"), shelf("icosahedron_ascii.ply")) < 1e-6);
  }
}

}  // namespace test
