#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"

namespace test {

TEST_SUITE("io") {
  TEST_CASE("the name of a scan gives its record") {
    const Scratch scratch;
    std::vector<float> values(20);
    for (int i = 0; i < 20; ++i) values[i] = static_cast<float>(i) - 0.5F;
    const std::string bytes(reinterpret_cast<const char*>(values.data()), 80);
    const auto kitti = spvox::io::read_points(scratch.write("000000.BIN", bytes));
    CHECK((kitti.shape() == spvox::Shape<2>{5, 4}));
    CHECK((kitti.to_vector() == values));
    CHECK(spvox::io::read_points(scratch.write("top.pcd.bin", bytes)).extent(1) == 5);
    CHECK(spvox::io::read_points(scratch.write("empty.bin", "")).extent(0) == 0);
  }

  TEST_CASE("a scan that cannot be read names the file and the cause") {
    const Scratch scratch;
    const auto rejects = [](const std::filesystem::path& path, const std::string& cause) {
      check_error<spvox::FileError>([&] { return spvox::io::read_points(path); },
                                    {path.string(), cause});
    };
    rejects(scratch.path() / "absent.bin", "cannot be read");
    rejects(scratch.path(), "cannot be read");
    rejects(scratch.write("cut.bin", std::string(31, 'a')), "31 bytes");
    rejects(scratch.write("scan.las", std::string(32, 'a')), "no known format");
  }
}

}  // namespace test
