#include <csignal>
#include <spvox/io/safetensors.hpp>

#if __has_include(<sys/resource.h>)
#include <sys/resource.h>
#endif

#include "support/checks.hpp"
#include "support/files.hpp"

namespace test {
namespace {

std::string file_of(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

const std::string two_tensors =
    file_of(R"({"b":)" + entry("BF16", "[2]", "[2,6]") + R"(,"h":)" + entry("F16", "[]", "[0,2]") +
                R"(,"__metadata__":{"k":"v"}}  )",
            "\x01\x3c\xc0\x3f\x20\xc1");

}  // namespace

TEST_SUITE("io") {
  using spvox::io::read_safetensors;
  using spvox::io::write_safetensors;

  TEST_CASE("a file written byte by byte reads as its values") {
    const Scratch scratch;
    const auto dict = read_safetensors(scratch.write("a", two_tensors));
    CHECK((dict.tensors.at("b").values<float>() == std::vector{1.5F, -10.0F}));
    CHECK((dict.tensors.at("h").values<double>() == std::vector{1 + 0x1p-10}));
    CHECK(dict.metadata.at("k") == "v");
    check_error<spvox::InvalidArgument>([&] { return dict.tensors.at("b").values<int>(); },
                                        {"BF16", "I32"});
  }

  TEST_CASE("a state dict survives a round trip") {
    const Scratch scratch;
    const spvox::StateDict dict{{{"a \"quoted\" key", {{3}, std::vector(3, spvox::Half{2})}},
                                 {"count", {{}, std::vector<std::int64_t>{1LL << 60}}},
                                 {"empty", {{0, 4}, std::vector<float>{}}}},
                                {{"note", "line\nbreak"}}};
    write_safetensors(scratch.path() / "a", dict);
    const auto back = read_safetensors(scratch.path() / "a");
    CHECK((back.metadata == dict.metadata));
    REQUIRE(back.tensors.size() == 3);
    for (const auto& [key, tensor] : dict.tensors) {
      CHECK(back.tensors.at(key).type() == tensor.type());
      CHECK((back.tensors.at(key).shape() == tensor.shape()));
      CHECK(std::ranges::equal(back.tensors.at(key).bytes(), tensor.bytes()));
    }
  }

  TEST_CASE("a damaged file names itself and the cause") {
    const Scratch scratch;
    const auto rejects = [&](const std::string& bytes, const std::string& cause) {
      const auto path = scratch.write("damaged", bytes);
      check_error<spvox::FileError>([&] { return read_safetensors(path); }, {path.string(), cause});
    };
    const auto one = [](const std::string& json) {
      return file_of(R"({"t":)" + json + "}", "abcd");
    };
    for (std::size_t size = 0; size < two_tensors.size(); ++size)
      rejects(two_tensors.substr(0, size), "cut short");
    rejects(file_of("{", ""), "malformed");
    rejects(file_of("[]", ""), "no JSON object");
    rejects(one(R"({"x":)" + std::string(100000, '[')), "nested");
    // These stop at their first fault, long before the parser could find the text unfinished.
    rejects(one("[[],[],"), "'t' is a list");
    rejects(one(R"({"shape":[[],[],)"), "shape of 't' holds a list");
    std::string ones;
    for (int i = 0; i < 65; ++i) ones += "1,";
    rejects(one(R"({"shape":[)" + ones), "over 64 values");
    rejects(file_of(R"({"__metadata__":{"k":1}})", ""), "holds 1");
    rejects(one("{}"), "malformed");
    rejects(one(entry("F32", "[-1]", "[0,4]")), "holds -1");
    rejects(one(entry("F32", "[1000000000000]", "[0,4]")), "do not fit");
    rejects(one(entry("F32", "[4611686018427387905]", "[0,4]")), "do not fit");
    rejects(one(entry("F32", "[1000000000000]", "[0,4000000000000]")), "cut short");
    rejects(one(entry("F32", "[1]", "[4,0]")), "no range");
    rejects(one(entry("F16", "[1]", "[2,4]")), "gap");
  }

  TEST_CASE("a tensor of a type that spvox lacks fails only when its values are asked for") {
    const Scratch scratch;
    const auto dict = through_a_file(read_safetensors(scratch.write(
        "a",
        file_of(
            R"({"c":)" + entry("C64", "[1]", "[0,8]") + R"(,"q":)" + entry("F4", "[2]", "[8,9]") +
                R"(,"h":{"extra":[{"shape":[null]}],"dtype":"F16","shape":[],"data_offsets":[9,11]}})",
            "12345678q\x01\x3c"))));
    CHECK((dict.tensors.at("h").values<double>() == std::vector{1 + 0x1p-10}));
    CHECK(dict.tensors.at("q").type_name() == "F4");
    CHECK(dict.tensors.at("c").bytes().size() == 8);
    check_error<spvox::InvalidArgument>([&] { return dict.tensors.at("c").values<float>(); },
                                        {"C64"});
  }

  TEST_CASE("a write spares a read-only file") {
    const Scratch scratch;
    const auto path = scratch.write("kept", two_tensors);
    std::filesystem::permissions(path, std::filesystem::perms::owner_read);
    check_error<spvox::FileError>([&] { write_safetensors(path, {}); },
                                  {"kept", "cannot be written"});
    CHECK(read_safetensors(path).tensors.size() == 2);
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  }

#ifndef _WIN32
  TEST_CASE("a write keeps the mode, and takes the longest name") {
    using std::filesystem::perms;
    const Scratch scratch;
    const auto path = scratch.write(std::string(255, 'n'), two_tensors);
    std::filesystem::permissions(path, perms::owner_read | perms::owner_write);
    write_safetensors(path, {});
    CHECK(read_safetensors(path).tensors.empty());
    CHECK(std::filesystem::status(path).permissions() == (perms::owner_read | perms::owner_write));
  }

  TEST_CASE("a write goes through a link") {
    const Scratch scratch;
    const auto target = scratch.write("target", two_tensors);
    std::filesystem::create_symlink(target, scratch.path() / "latest");
    write_safetensors(scratch.path() / "latest", {{}, {{"a", "\\\"[[[[[[[[[["}}});
    CHECK(std::filesystem::is_symlink(scratch.path() / "latest"));
    CHECK(read_safetensors(target).metadata.contains("a"));
  }
#endif

  TEST_CASE("a failed write leaves what was there, and nothing else") {
    const Scratch scratch;
    const auto path = scratch.write("kept", two_tensors);
    std::filesystem::create_directory(scratch.path() / "folder");
    check_error<spvox::InvalidArgument>([&] { write_safetensors(path, {{}, {{"\xff", ""}}}); },
                                        {"UTF-8"});
    for (const char* name : {"folder", "absent/file"}) {
      check_error<spvox::FileError>([&] { write_safetensors(scratch.path() / name, {}); },
                                    {name, "cannot be written"});
    }
    CHECK(read_safetensors(path).tensors.size() == 2);
    CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 2);
  }

#if __has_include(<sys/resource.h>)
  TEST_CASE("so does a write that runs out of room halfway") {
    const Scratch scratch;
    const auto path = scratch.write("kept", two_tensors);
    const spvox::StateDict large{{{"values", {{100000}, std::vector<float>(100000)}}}};

    // A limit on this process's files stands in for a full disk.
    rlimit before{};
    REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0);
    const rlimit small{200000, before.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &small) == 0);
    check_error<spvox::FileError>([&] { write_safetensors(path, large); },
                                  {"kept", "cannot be written"});
    REQUIRE(setrlimit(RLIMIT_FSIZE, &before) == 0);
    static_cast<void>(std::signal(SIGXFSZ, handler));

    CHECK(read_safetensors(path).tensors.size() == 2);
    CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 1);
  }
#endif
}

}  // namespace test
