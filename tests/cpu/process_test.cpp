// A `Cpu` in a process that forks, is confined, or runs out of memory.
#ifdef __linux__
#include <sys/resource.h>
#include <sys/wait.h>

#include <fstream>
#include <spvox/io/safetensors.hpp>

#include "support/dense_convolution.hpp"
#include "support/device.hpp"
#include "support/files.hpp"

namespace test {
namespace {

enum class Size : std::uint8_t { mapped, resident };

std::int64_t process_bytes(Size size) {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return (size == Size::mapped ? mapped : resident) * sysconf(_SC_PAGESIZE);
}

/// Whether `work` throws `OutOfMemory` when the process may grow by `room` bytes.
template <class Work>
bool runs_out(std::int64_t room, const Work& work) {
  rlimit before{};
  REQUIRE(getrlimit(RLIMIT_AS, &before) == 0);
  const rlimit capped{static_cast<rlim_t>(process_bytes(Size::mapped) + room), before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &capped) == 0);
  bool thrown = false;
  try {
    static_cast<void>(work());
  } catch (const spvox::OutOfMemory&) {
    thrown = true;
  }
  REQUIRE(setrlimit(RLIMIT_AS, &before) == 0);
  return thrown;
}

}  // namespace

// Sanitizers and emulators manage memory and threads themselves, so they leave this suite out.
TEST_SUITE("process") {
  using spvox::Cpu;

  TEST_CASE("a forked child uses and destroys its parent's Cpu") {
    for (const bool child_works : {true, false}) {
      pid_t child = 0;
      bool right = true;
      {
        const Cpu cpu{4};
        const auto x = block_of_ones(16).on(cpu);
        const auto conv = unit_layer<spvox::SubMConv3d<float, Cpu>>(cpu, {1, 1});
        const auto expected = features_of(conv(x));
        child = fork();
        REQUIRE(child >= 0);
        if (child == 0) alarm(60);  // ends a child that hangs
        if (child != 0 || child_works) right = features_of(conv(x)) == expected;
      }
      if (child == 0) _exit(right ? 0 : 1);
      int status = -1;
      REQUIRE(waitpid(child, &status, 0) == child);
      CHECK(status == 0);
      CHECK(right);
    }
  }

  TEST_CASE("the default threads follow the affinity mask") {
    cpu_set_t before;
    REQUIRE(sched_getaffinity(0, sizeof before, &before) == 0);
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(Cpu{}.threads() == 1);
    REQUIRE(sched_setaffinity(0, sizeof before, &before) == 0);
  }

  TEST_CASE("and the lowest quota on the way up the control groups") {
    const auto threads = [](std::initializer_list<std::pair<std::string, std::string>> files) {
      const Scratch root;
      for (const auto& [name, text] : files) {
        std::filesystem::create_directories((root.path() / name).parent_path());
        static_cast<void>(root.write(name, text + "\n"));
      }
      return spvox::detail::within_cpu_quota(64, root.path());
    };
    CHECK(threads({}) == 64);
    CHECK(threads({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}) == 64);
    CHECK(threads({{"proc/self/cgroup", "0::/pod/box"},
                   {"sys/fs/cgroup/pod/box/cpu.max", "800000 100000"},
                   {"sys/fs/cgroup/pod/cpu.max", "250000 100000"}}) == 3);
    // Under version 1, a container sees its own group at the top of the mount.
    CHECK(threads({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1"},
                   {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000"},
                   {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}) == 1);
  }

  TEST_CASE("released memory goes back to the system") {
    constexpr std::int64_t block = 1 << 16;
    constexpr int blocks = 1000;
    const Cpu cpu{1};
    cpu.release_cached_memory();
    const std::int64_t before = process_bytes(Size::resident);
    std::vector<spvox::Tensor<char, 1, Cpu>> tensors;
    tensors.reserve(blocks);
    for (int i = 0; i < blocks; ++i)
      tensors.push_back(spvox::Tensor<char, 1, Cpu>::zeros(cpu, {block}));
    const auto kept = tensors.back();
    tensors.clear();
    CHECK(process_bytes(Size::resident) - before > blocks * block / 2);
    cpu.release_cached_memory();
    CHECK(process_bytes(Size::resident) - before < blocks * block / 4);
    CHECK(kept(block - 1) == 0);
  }

  TEST_CASE("under a cap on memory, the error is ours") {
    constexpr std::int64_t room = 4 << 20;
    const Cpu cpu{1};
    const spvox::Tensor<float, 1, Cpu> large(cpu, {1 << 26});
    CHECK(runs_out(room, [&] { return spvox::SubMConv3d<float, Cpu>(cpu, {512, 512, 31}); }));
    CHECK(runs_out(room, [&] { return spvox::Embedding<float, Cpu>(cpu, {1'000'000'000, 8}); }));
    CHECK(runs_out(room, [&] { return large.to_vector(); }));
    CHECK(runs_out(room, [&] { return spvox::StoredTensor(large); }));

    std::string header = "{";
    for (int i = 0; i < 400'000; ++i) {
      header += '"' + std::to_string(i) + R"(":{"dtype":"U8","shape":[0],"data_offsets":[0,0]},)";
    }
    header.back() = '}';
    const std::uint64_t length = header.size();
    const Scratch scratch;
    const auto path =
        scratch.write("many", std::string(reinterpret_cast<const char*>(&length), 8) + header);
    // There is room for the text, so it is the small allocations that fail.
    CHECK(runs_out(std::ssize(header) + room, [&] { return spvox::io::read_safetensors(path); }));
  }
}

}  // namespace test
#endif
